// A block's walk over the other side. Each step's two panels are fetched into registers while the
// step before is computed, and then put into shared memory. Rows that are not PACKED go there directly.

#define LANES 4
typedef LANES_OF(u32) Piece;
typedef query_stored Stored;
#define PIECE_COLUMNS (16 / (int)sizeof(Stored))
#define ROW_PIECES (PANEL_COLUMNS / PIECE_COLUMNS)
#define TURNS(count) (((count) + THREAD_COUNT - 1) / THREAD_COUNT)
#define FOR_TURNS(turn, count) FOR_FIXED(turn, TURNS(count)) if ((count) % THREAD_COUNT == 0 || ITEM < (count))
#define ITEM (turn * THREAD_COUNT + THREAD_INDEX)
// Out of a loop over the items, compilers would hoist more indices than there are registers.
#if FITS_GRID
#define FOR_ITEMS(item) const idx item = block_index;
#else
#define FOR_ITEMS(item) FOR_EACH_BLOCK(item, a->items)
#endif
#define KEY_GROUPS ((OWNS_KEYS ? BLOCK_LINES : STEP) / 16)

// What the gradients need of a line: its level, the exponent that its weights get for its total, its
// output times that one's gradient, and whether a masked score counts in it.
typedef struct ALIGNED(16) { f32 level, exponent, projection, counts_fill; } Digest;
#define FINAL_WEIGHT(score, digest) quick_exp2(MULTIPLY_ADD((score) - (digest).level, a->gain, (digest).exponent))

typedef struct {
  // Keys and values, or else queries and the output's gradient.
  Piece panels[2][STEP * PITCH * sizeof(Element) / 16];
  Digest lines[OWNS_KEYS ? STEP : 1];
  // For each line, a bit for each key that dropout keeps.
  u16 kept[DROPS ? BLOCK_LINES * STEP / 16 : 1];
} Stage;

// A step's scores are computed a SLICE of its rows at a time, which takes fewer registers.
#define FOR_SLICES(walk) ROLLED for ((walk)->slice = 0; (walk)->slice < STEP; (walk)->slice += SLICE)
#define PANEL(walk, which) ((const Element *)(walk)->stage->panels[which] + (walk)->slice * PITCH)

typedef struct {
  Head at;
  // Its first line or key, and its team's.
  idx first, team_first;
  // Its first column of the results, and its part of the steps.
  idx column, part, begin, end;
  const u32 *summary;
  // Which steps it takes: those with scores that are seen, and those that are masked whole.
  int takes_seen, takes_masked;

  idx step, next;
  u32 next_word, later_word;
  int buffer, slice, is_idle, is_edge, is_masked, reads_masks;
  const Stage *stage;
  // As plain numbers, since a compiler may copy a struct through scratch memory.
  u32 words[2][TURNS(STEP * ROW_PIECES)][4];
  u32 lines[TURNS(STEP)][4];
} Steps;

DEVICE void open_steps(const Args *a, Steps *walk, idx item) {
  walk->column = split(&item, PANEL_COLUMNS / CHUNK) * CHUNK;
  // With a causal mask, the longest walks start first.
  const idx abreast = split(&item, a->heads_abreast);
  const idx rank = split(&item, a->blocks), block = OWNS_KEYS ? rank : a->blocks - 1 - rank;
  walk->part = split(&item, a->parts);
  item = item * a->heads_abreast + abreast;
  walk->at.head = split(&item, a->key_heads);
  walk->at.sample = item;
  walk->first = block * BLOCK_LINES;
  walk->team_first = walk->first + THREAD_INDEX / TEAM * TEAM_LINES;
  walk->begin = walk->part * a->part_steps;
  walk->end = MIN(walk->begin + a->part_steps, a->steps);
  if (OWNS_KEYS) {
    walk->begin = MAX(walk->first - a->lead, 0) * a->sharing / STEP;
  } else {
    const idx seen = QUERY_OF(MIN(walk->first + BLOCK_LINES, a->lines) - 1) + a->lead + 1;
    walk->end = MIN(walk->end, (MAX(seen, 0) + STEP - 1) / STEP);
  }
#if MASKS
  walk->summary = a->summary + walk->at.sample * a->summary_stride[0] + walk->at.head * a->summary_stride[1] + block * a->steps;
#endif
}

DEVICE u32 busy_teams(const Steps *walk, u32 word) {
  if (!MASKS) return 0xff;
  const u32 seeing = SEEING_TEAMS(word);
  return (walk->takes_seen ? seeing : 0) | (walk->takes_masked ? MASKED_TEAMS(word) & ~seeing : 0);
}

DEVICE f32 element_of(const Piece *piece, int column) {
#if IS_HALF
  return query_decode((Stored)(piece->at[column / 2] >> column % 2 * 16));
#else
  return f32_from_bits(piece->at[column]);
#endif
}

// The operand that fills a panel. Zeros stand beyond its last row and column.
#if OWNS_KEYS
#define MET(which) ((which) ? a->output_grad : a->query)
#define MET_STRIDE(which) ((which) ? a->output_grad_stride : a->query_stride)
#define MET_ROW(which, at, row) query_row(a, MET_STRIDE(which), at, row)
#else
#define MET(which) ((which) ? a->value : a->key)
#define MET_STRIDE(which) ((which) ? a->value_stride : a->key_stride)
#define MET_ROW(which, at, row) key_row(a, MET_STRIDE(which), at, row)
#endif
#define IS_MET(which, row, column) ((row) < OTHER_COUNT && (column) < ((which) ? a->width : a->depth))

// Fetches the first step from `step` on in which some team has work.
DEVICE void fetch(const Args *a, Steps *walk, idx step) {
  // Each word of the summary is read a step early, so that no fetch waits for it.
  if (MASKS) for (; step < walk->end; step++) {
    walk->next_word = walk->later_word;
    walk->later_word = walk->summary[MIN(step + 1, walk->end - 1)];
    if (busy_teams(walk, walk->next_word)) break;
  }
  walk->next = step;
  if (step >= walk->end) return;
  if (PACKED) FOR_FIXED(which, 2) FOR_TURNS(turn, STEP * ROW_PIECES) {
    const idx row = step * STEP + ITEM / ROW_PIECES, column = ITEM % ROW_PIECES * PIECE_COLUMNS;
    Piece piece = {{0, 0, 0, 0}};
    if (IS_MET(which, row, column)) LOAD_WHOLE(piece, MET(which) + MET_ROW(which, walk->at, row) + column);
    FOR_FIXED(word, 4) walk->words[which][turn][word] = piece.at[word];
  }
#if OWNS_KEYS
  FOR_TURNS(turn, STEP) {
    Piece digest;
    LOAD_WHOLE(digest, a->digests + 4 * line_number(a, walk->at, MIN(step * STEP + ITEM, a->lines - 1)));
    FOR_FIXED(word, 4) walk->lines[turn][word] = digest.at[word];
  }
#endif
}

// The draws of Burn's random tensor, which has the shape of the scores, for 16 keys.
DEVICE u32 draw_kept(const Args *a, Head at, idx line, idx key) {
  const idx head = at.head * a->sharing + split(&line, a->sharing);
  const u64 element = (((u64)at.sample * a->key_heads * a->sharing + head) * (a->lines / a->sharing) + line) * a->keys + key;
  const int skipped = element % 4;
  u32 kept = 0;
  for (int counter = 0; 4 * counter < 16 + skipped; counter++) {
    const Bits bits = philox(a, element / 4 + counter);
    FOR_FIXED(word, 4) kept |= (u32)(bits.word[word] < a->threshold) << (4 * counter + word);
  }
  return kept >> skipped;
}

DEVICE void commit(const Args *a, const Steps *walk, Stage *stage) {
  if (!PACKED) FOR_FIXED(which, 2) FOR_EACH_THREAD(cell, STEP * PANEL_COLUMNS) {
    const idx row = walk->step * STEP + cell / PANEL_COLUMNS, column = cell % PANEL_COLUMNS;
    f32 element = 0;
    if (IS_MET(which, row, column)) element = query_decode(MET(which)[MET_ROW(which, walk->at, row) + column * MET_STRIDE(which)[3]]);
    ((Element *)stage->panels[which])[cell / PANEL_COLUMNS * PITCH + column] = TO_ELEMENT(element);
  }
  if (PACKED) FOR_FIXED(which, 2) FOR_TURNS(turn, STEP * ROW_PIECES) {
    Element *first = (Element *)stage->panels[which] + ITEM / ROW_PIECES * PITCH + ITEM % ROW_PIECES * PIECE_COLUMNS;
    Piece piece;
    FOR_FIXED(word, 4) piece.at[word] = walk->words[which][turn][word];
#if MATRIX && CONVERTS
    FOR_FIXED(pair, 4) piece.at[pair] = round_pair(element_of(&piece, 2 * pair), element_of(&piece, 2 * pair + 1));
#elif CONVERTS
    Piece wide;
    FOR_FIXED(column, 4) wide.at[column] = f32_to_bits(element_of(&piece, 4 + column));
    STORE_WHOLE(first + 4, wide);
    FOR_FIXED(column, 4) wide.at[column] = f32_to_bits(element_of(&piece, column));
    FOR_FIXED(word, 4) piece.at[word] = wide.at[word];
#endif
    STORE_WHOLE(first, piece);
  }
  if (OWNS_KEYS) FOR_TURNS(turn, STEP) {
    const u32 *words = walk->lines[turn];
    const Digest digest = {f32_from_bits(words[0]), f32_from_bits(words[1]), f32_from_bits(words[2]), f32_from_bits(words[3])};
    stage->lines[ITEM] = digest;
  }
  if (DROPS) FOR_EACH_THREAD(group, BLOCK_LINES * STEP / 16) {
    const idx met = walk->step * STEP, line = (OWNS_KEYS ? met : walk->first) + group / KEY_GROUPS;
    if (line < a->lines) stage->kept[group] = draw_kept(a, walk->at, line, (OWNS_KEYS ? walk->first : met) + group % KEY_GROUPS * 16);
  }
}

DEVICE void start_steps(const Args *a, Steps *walk, int takes_seen, int takes_masked) {
  walk->takes_seen = takes_seen;
  walk->takes_masked = takes_masked;
  walk->buffer = 0;
  if (MASKS && walk->begin < walk->end) walk->later_word = walk->summary[walk->begin];
  fetch(a, walk, walk->begin);
}

// Moves the whole block to its next step, if there is one. A team that `is_idle` sees no score there,
// and one that is not at an edge sees them all.
DEVICE int advance(const Args *a, Steps *walk, Stage *stages) {
  if (BUFFERS == 1 || walk->next >= walk->end) BARRIER();
  if (walk->next >= walk->end) return 0;
  walk->step = walk->next;
  walk->buffer = (walk->buffer + 1) % BUFFERS;
  walk->stage = stages + walk->buffer;
  commit(a, walk, stages + walk->buffer);
  BARRIER();
  const u32 word = MASKS ? walk->next_word : 0;
  fetch(a, walk, walk->step + 1);

  const idx own = walk->team_first, met = walk->step * STEP, team = THREAD_INDEX / TEAM;
  const idx first_line = OWNS_KEYS ? met : own, last_line = first_line + (OWNS_KEYS ? STEP : TEAM_LINES) - 1;
  const idx first_key = OWNS_KEYS ? own : met, last_key = first_key + (OWNS_KEYS ? TEAM_LINES : STEP) - 1;
  walk->is_idle = own >= OWN_COUNT || first_key - QUERY_OF(last_line) > a->lead || !(busy_teams(walk, word) >> team & 1);
  walk->is_masked = MASKED_TEAMS(word) >> team & 1;
  walk->reads_masks = (MASKED_TEAMS(word) & IRREGULAR_TEAMS(word)) >> team & 1;
  walk->is_edge = met + STEP > OTHER_COUNT || last_key - QUERY_OF(first_line) > a->lead || walk->is_masked;
  return 1;
}
