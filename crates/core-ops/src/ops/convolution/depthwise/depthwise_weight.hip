// The weight gradient of a depthwise convolution, where `target` is the output's gradient. A thread
// keeps a sum for each tap of its channels. Several parts go to `partials`, [parts, filters, taps].

#define SUMS (TAPS * LANES)
// A team adds up its sums through shared memory, at most 25 KiB of them in one pass.
#define PASSES ((SUMS + 24) / 25)
#define LINES ((SUMS + PASSES - 1) / PASSES)

// One of a thread's sums, with all of the source's padding and no place past the gradient's end.
DEVICE source_sum_t direct_sum(const Args *a, Stand stand, idx filter, int tap) {
  source_sum_t sum = 0;
  FOR_EACH_STEP(step, stand) {
    const Patch patch = patch_at(a, step);
    FOR_ROLLED(y, HEIGHT) FOR_ROLLED(x, X_PLACES) if (PLACE_IS_IN(patch, y, x)) {
      const idx offset = tap_offset(a, patch.n, filter, patch.y + y * Y_DILATION, patch.x + x * X_DILATION, tap);
      sum = MULTIPLY_ADD(offset < 0 ? 0.0f : LOAD(source, offset), target_decode(*PLACE_POINTER(patch, filter, y, x)), sum);
    }
  }
  return sum;
}

#define ADD_TERMS(window) FOR_EACH_TERM(window, ADD_PRODUCT(sums[lane * TAPS + tap], value, gradients[y][at]))

#if MARCHES
typedef struct { u32 gradients[Y_PLACES][X_PLACES * LANES / PER_WORD(LANES)]; Window window; } Move;

DEVICE void load_move(const Args *a, Move *move, Cursor *source, Cursor *target, idx end) {
  FOR_FIXED(y, Y_PLACES) FOR_EACH_COLUMN(target, *target, X_PLACES, target->y < end,
                                         load_words(WORDS_AT(move->gradients[y]), pointer, LANES, is_present));
  load_rows(a, &move->window, source);
}

DEVICE void add_patch(const Args *a, source_sum_t *sums, Patch patch, idx filter) {
  Cursor source = WINDOW_CURSOR(patch, filter), target = CURSOR_AT(target, patch.n, filter, patch.y, patch.x, X_PLACES);
  const idx end = STRIP_END(patch);
  f32 gradients[OPEN_ROWS][X_PLACES * LANES] = {{0}};
  Move next;
  load_move(a, &next, &source, &target, end);
  ROLLED for (idx top = patch.y - CARRIED; top < end; top += Y_PLACES) {
    const Move move = next;
    const int is_in_source = source.y - ROWS < a->source_end;
    if (top + Y_PLACES < end) load_move(a, &next, &source, &target, end);
    // All later rows are padding too. Without this branch, the arithmetic would move up before the loads.
    if (!is_in_source) continue;
    FOR_FIXED(y, Y_PLACES) FOR_FIXED(at, X_PLACES * LANES) gradients[CARRIED + y][at] = element_of(move.gradients[y], at, LANES);
    ADD_TERMS(move.window);
    CARRY(gradients);
  }
}
#else
DEVICE void add_patch(const Args *a, source_sum_t *sums, Patch patch, idx filter) {
  u32 words[Y_PLACES][X_PLACES * LANES / PER_WORD(TARGET_ACCESS)];
  FOR_FIXED(y, Y_PLACES) FOR_FIXED(run, X_PLACES / TARGET_RUN) {
    const int x = run * TARGET_RUN;
    load_words(words[y] + x * LANES / PER_WORD(TARGET_ACCESS), PLACE_POINTER(patch, filter, y, x), TARGET_ACCESS,
               PLACE_IS_IN(patch, y, x));
  }
  Window window;
  load_window(a, &window, patch, filter);
  f32 gradients[Y_PLACES][X_PLACES * LANES];
  FOR_FIXED(y, Y_PLACES) FOR_FIXED(at, X_PLACES * LANES) gradients[y][at] = element_of(words[y], at, TARGET_ACCESS);
  ADD_TERMS(window);
}
#endif

KERNEL {
  SHARED source_sum_t table[LINES][THREAD_COUNT + 1];
  FOR_EACH_BLOCK(tile, a->bands * a->parts) {
    const Stand stand = stand_of(a, tile);
    source_sum_t sums[PASSES * LINES];
    FOR_FIXED(i, PASSES * LINES) sums[i] = 0;
    if (HAS_CHANNEL(stand.channel)) FOR_EACH_STEP(step, stand) add_patch(a, sums, patch_at(a, step), stand.channel);
    source_sum_t zero = 0;
    FOR_FIXED(i, SUMS) zero = MULTIPLY_ADD(sums[i], 0.0f, zero);

    FOR_FIXED(pass, PASSES) {
      FOR_FIXED(line, LINES) table[line][THREAD_INDEX] = sums[pass * LINES + line];
      // A patch multiplies zeros past the gradient's end, and a strip skips the last padding.
      if (zero != 0) FOR_ROLLED(line, MIN(LINES, SUMS - pass * LINES)) {
        const int i = pass * LINES + line;
        table[line][THREAD_INDEX] = direct_sum(a, stand, stand.channel + i / TAPS, i % TAPS);
      }
      BARRIER();
      FOR_EACH_THREAD(entry, LINES * a->teams) {
        const idx team = entry / LINES, line = entry % LINES, channel = stand.first_channel + team * LANES;
        if (!HAS_CHANNEL(channel) || pass * LINES + line >= SUMS) continue;
        source_sum_t total = 0;
        for (idx member = 0; member < a->members; member++)
          total += table[line][team * TEAM_PITCH + member * MEMBER_PITCH];
        const idx at = (stand.part * a->target_shape[1] + channel) * TAPS + pass * LINES + line;
        if (a->parts > 1) STORE(partials, at, total);
        else STORE(result, at, total);
      }
      BARRIER();
    }
  }
}
