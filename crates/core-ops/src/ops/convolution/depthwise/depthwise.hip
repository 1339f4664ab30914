// A depthwise convolution or its data gradient. A thread keeps the weights of its channels.

// Returns whether all of them are finite.
DEVICE int load_weights(const Args *a, f32 *weights, idx filter) {
  f32 zero = 0;
  FOR_FIXED(lane, LANES) FOR_FIXED(tap, TAPS) {
    weights[tap * LANES + lane] = WEIGHT(filter + lane, tap);
    zero = MULTIPLY_ADD(weights[tap * LANES + lane], 0.0f, zero);
  }
  return zero == 0;
}

#define ADD_TERMS(window) FOR_EACH_TERM(window, ADD_PRODUCT(sums[y][at], value, weights[tap * LANES + lane]))
#define KEEPS_WEIGHTS (!(DATA_GRADIENT && MULTIPLIED))

#if MARCHES
DEVICE int compute(const Args *a, f32 *weights, Patch patch, idx channel) {
  Cursor source = WINDOW_CURSOR(patch, channel);
  Cursor target = CURSOR_AT(target, patch.n, channel, patch.y - CARRIED, patch.x, X_PLACES);
  f32 sums[OPEN_ROWS][X_PLACES * LANES] = {{0}};
  Window next;
  load_rows(a, &next, &source);
  ROLLED for (const idx end = STRIP_END(patch); target.y < end;) {
    const Window window = next;
    if (target.y + Y_PLACES < end) load_rows(a, &next, &source);
    FOR_FIXED(y, Y_PLACES) FOR_FIXED(at, X_PLACES * LANES) sums[CARRIED + y][at] = 0;
    ADD_TERMS(window);
    FOR_FIXED(y, Y_PLACES) FOR_EACH_COLUMN(target, target, X_PLACES, (target.y >= patch.y) & (target.y < end),
                                           store_values(pointer, sums[y] + column * LANES, LANES, is_present));
    CARRY(sums);
  }
  return 1;
}
#else
// Returns whether the weights that it loaded are finite.
DEVICE int compute(const Args *a, f32 *weights, Patch patch, idx channel) {
  int is_finite = 1;
  f32 sums[Y_PLACES][X_PLACES * LANES] = {{0}};
  FOR_ROLLED(member, FILTERS) {
    const idx filter = channel * FILTERS + member;
    Window window;
    load_window(a, &window, patch, filter);
    if (!KEEPS_WEIGHTS) is_finite &= load_weights(a, weights, filter);
    ADD_TERMS(window);
  }
  FOR_FIXED(y, Y_PLACES) FOR_FIXED(run, X_PLACES / TARGET_RUN) {
    const int x = run * TARGET_RUN;
    if (PLACE_IS_IN(patch, y, x)) store_values(PLACE_POINTER(patch, channel, y, x), sums[y] + x * LANES, TARGET_ACCESS, 1);
  }
  return is_finite;
}
#endif

KERNEL {
  FOR_EACH_BLOCK(tile, a->bands * a->parts) {
    const Stand stand = stand_of(a, tile);
    if (!HAS_CHANNEL(stand.channel)) continue;
    f32 weights[TAPS * LANES];
    int is_finite = !KEEPS_WEIGHTS || load_weights(a, weights, stand.channel);
    FOR_EACH_STEP(step, stand) is_finite &= compute(a, weights, patch_at(a, step), stand.channel);
    if (!DATA_GRADIENT || is_finite) continue;
    // Where a tap meets no element, zero times such a weight is a NaN that the gradient does not have.
    FOR_EACH_STEP(step, stand) {
      const Patch patch = patch_at(a, step);
      FOR_ROLLED(y, HEIGHT) FOR_ROLLED(x, X_PLACES) FOR_ROLLED(lane, LANES) if (PLACE_IS_IN(patch, y, x))
        store_direct_sum(a, patch.n, stand.channel + lane, patch.y + y * Y_DILATION, patch.x + x * X_DILATION);
    }
  }
}
