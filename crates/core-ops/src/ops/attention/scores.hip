// The products of a slice, and what lies between a product and a weight.

#define SLICE_TILES (SLICE / 16)
#define CHUNK_TILES (CHUNK / 16)
#define FOR_OWNED(tile, line) FOR_FIXED(tile, TILES) FOR_FIXED(line, TILE_LINES)
#define FOR_ALONG(count, part, place) FOR_FIXED(part, count) FOR_FIXED(place, TILE_RUN)
#define FOR_SCORES FOR_OWNED(tile, line) FOR_ALONG(SLICE_TILES, part, place)
// These name the element that those loops are at.
#define OF_SLICE(tiles) tiles[tile * SLICE_TILES + part].at[place][line]
#define OF_CHUNK(tiles) tiles[tile * CHUNK_TILES + part].at[place][line]
#define ALONG (16 * part + PLACE_IN_TILE(place))
#define OWNED(walk) ((walk)->team_first + 16 * tile + LINE_IN_TILE(line))
// Past the end, a thread repeats the last and stores nothing.
#define REAL_OWNED(walk) MIN(OWNED(walk), OWN_COUNT - 1)
#define OWNED_ROW(walk, stride) (OWNS_KEYS ? key_row(a, stride, (walk)->at, REAL_OWNED(walk)) : query_row(a, stride, (walk)->at, REAL_OWNED(walk)))

// An operand's owned rows. Unless they are HELD in registers, each step reads them again.
typedef struct {
  const Stored *tensor;
  const idx *stride;
  idx columns;
  Factor held[HELD ? PANEL_COLUMNS / 16 : 1][TILES];
} Owned;

// Places `2 pair` and the next are adjacent columns. IN_WORDS, the two halves move as one word.
#define FOR_PAIRS(pair) FOR_FIXED(pair, TILE_RUN / 2)
#define PAIR_COLUMN (16 * part + PLACE_IN_TILE(2 * pair))

DEVICE u32 read_word(const Stored *row, idx column, idx columns) {
  const u32 word = *(const u32 *)(row + MIN(column, columns - 2));
  return column < columns ? word : 0;
}

DEVICE f32 read_element(const Stored *row, const idx *stride, idx column, idx columns) {
  const f32 element = query_decode(row[MIN(column, columns - 1) * stride[3]]);
  return column < columns ? element : 0;
}

DEVICE void read_factors(const Args *a, const Steps *walk, const Owned *owned, int part, Factor *factors) {
  FOR_FIXED(tile, TILES) {
#if IN_WORDS
    FOR_FIXED(line, TILE_LINES) FOR_PAIRS(pair) {
      factors[tile].at[pair][line] = read_word(owned->tensor + OWNED_ROW(walk, owned->stride), PAIR_COLUMN, owned->columns);
    }
#else
    Tile elements;
    FOR_TILE(place, line) {
      elements.at[place][line] = read_element(owned->tensor + OWNED_ROW(walk, owned->stride), owned->stride, ALONG, owned->columns);
    }
    factors[tile] = to_factor(&elements);
#endif
  }
}

DEVICE void own(const Args *a, const Steps *walk, Owned *owned, const Stored *tensor, const idx *stride, idx columns) {
  owned->tensor = tensor;
  owned->stride = stride;
  owned->columns = columns;
  if (HELD) FOR_FIXED(part, PANEL_COLUMNS / 16) read_factors(a, walk, owned, part, owned->held[part]);
}

// The products of the owned rows with a panel's.
DEVICE void project(const Args *a, const Steps *walk, const Owned *owned, const Element *panel, Tile *products) {
  clear_tiles(products, TILES * SLICE_TILES);
#if HELD
  FOR_FIXED(part, PANEL_COLUMNS / 16) multiply_tiles(products, SLICE_TILES, owned->held[part], panel + 16 * part, 0);
#else
  for (int part = 0; 16 * part < owned->columns; part++) {
    Factor factors[TILES];
    read_factors(a, walk, owned, part, factors);
    multiply_tiles(products, SLICE_TILES, factors, panel + 16 * part, 0);
  }
#endif
}

// Adds the block's chunk of a panel's rows, each times its weight.
DEVICE void accumulate(const Steps *walk, const Tile *weights, const Element *panel, Tile *sums) {
  FOR_FIXED(part, SLICE_TILES) {
    Factor factors[TILES];
    FOR_FIXED(tile, TILES) factors[tile] = to_factor(weights + tile * SLICE_TILES + part);
    multiply_tiles(sums, CHUNK_TILES, factors, panel + 16 * part * PITCH + walk->column, 1);
  }
}

// Stores the owned rows of a result whose columns are adjacent.
#if IN_WORDS
#define STORE_PAIR(tensor, at, low, high, is_whole) \
  if (sizeof(tensor##_stored) == 2) *(u32 *)(a->tensor + (at)) = round_pair(low, high); \
  else STORE(tensor, at, low), STORE(tensor, (at) + 1, high)
#else
#define STORE_PAIR(tensor, at, low, high, is_whole) \
  STORE(tensor, at, low); \
  if (is_whole) STORE(tensor, (at) + 1, high)
#endif
#define STORE_CHUNK(walk, tensor, first, columns, sums, factor) \
  FOR_OWNED(tile, line) if (OWNED(walk) < OWN_COUNT) { \
    const idx row = (first) + OWNED_ROW(walk, a->tensor##_stride); \
    FOR_FIXED(part, CHUNK_TILES) FOR_PAIRS(pair) { \
      const idx column = (walk)->column + PAIR_COLUMN; \
      const Tile *own = sums + tile * CHUNK_TILES + part; \
      const f32 low = own->at[2 * pair][line] * (factor), high = own->at[2 * pair + 1][line] * (factor); \
      if (column < (columns)) { STORE_PAIR(tensor, row + column, low, high, column + 1 < (columns)); } \
    } \
  }

DEVICE int keeps(const Steps *walk, int owned, int met) {
  const int line = OWNS_KEYS ? met : owned, key = OWNS_KEYS ? owned : met;
  return walk->stage->kept[line * KEY_GROUPS + key / 16] >> key % 16 & 1;
}

// A dropped weight is multiplied by zero, as Burn does, so that NaN stays.
#define DROPPED(walk, value) (DROPS ? (value) * keeps(walk, OWNED(walk) - (walk)->first, (walk)->slice + ALONG) : (value))

// Turns products into scores. `grads`, if there are any, go the other way.
DEVICE void to_scores(const Args *a, const Steps *walk, Tile *scores, Tile *grads, int has_grads) {
  if (SCALES_FIRST) FOR_SCORES {
    OF_SLICE(scores) *= a->scale;
    if (CAPPED) {
      const f32 share = MATH(tanh, OF_SLICE(scores) / a->softcap);
      OF_SLICE(scores) = a->softcap * share;
      if (has_grads) OF_SLICE(grads) *= 1 - share * share;
    }
  }
#define LOCATE_SCORE \
  const idx met = walk->step * STEP + walk->slice + ALONG, real = MIN(met, OTHER_COUNT - 1); \
  const idx query_line = OWNS_KEYS ? real : REAL_OWNED(walk), key = OWNS_KEYS ? REAL_OWNED(walk) : real;
#define HIDE_SCORES(is_hidden) \
  FOR_SCORES { \
    LOCATE_SCORE \
    const int is_absent = met != real || key - QUERY_OF(query_line) > a->lead; \
    if (is_absent | (is_hidden)) { \
      OF_SLICE(scores) = is_absent ? -INFINITE : a->fill; \
      if (has_grads) OF_SLICE(grads) = 0; \
    } \
  }
  if (MASKS && walk->reads_masks) {
    HIDE_SCORES(is_masked(a, walk->at, query_line, key))
  } else if (walk->is_edge) {
    HIDE_SCORES(MASKS && walk->is_masked && IS_LATER(query_line, key))
  }
#if BIASED
  FOR_SCORES {
    LOCATE_SCORE
    const f32 bias = OF_SCORE(bias, walk->at, query_line, key);
    // Whatever its bias, a hidden score's gradient stays zero.
    if (!has_grads || OF_SLICE(scores) != -INFINITE) OF_SLICE(scores) += bias;
  }
#endif
}
