// Flash attention (Dao and others, 2022): each line's softmax is kept up to date as its keys go by.

// A line's `most` follows its greatest score only when that would weigh over 2⁴, so most steps rescale nothing.
#define HAS_RISEN ((greatest[tile][line] - most[tile][line]) * a->gain > 4)

KERNEL {
  SHARED Stage stages[BUFFERS];
  FOR_ITEMS(item) {
    Steps walk;
    Owned queries;
    open_steps(a, &walk, item);
    start_steps(a, &walk, 1, 0);
    own(a, &walk, &queries, a->query, a->query_stride, a->depth);
    Tile sums[TILES * CHUNK_TILES];
    f32 most[TILES][TILE_LINES], total[TILES][TILE_LINES];
    clear_tiles(sums, TILES * CHUNK_TILES);
    FOR_OWNED(tile, line) most[tile][line] = -INFINITE, total[tile][line] = 0;

    for (;;) {
      while (advance(a, &walk, stages)) if (!walk.is_idle) FOR_SLICES(&walk) {
        Tile scores[TILES * SLICE_TILES];
        project(a, &walk, &queries, PANEL(&walk, 0), scores);
        to_scores(a, &walk, scores, scores, 0);
        f32 greatest[TILES][TILE_LINES];
        int has_risen = 0;
        FOR_OWNED(tile, line) {
          greatest[tile][line] = most[tile][line];
          FOR_ALONG(SLICE_TILES, part, place) greatest[tile][line] = GREATER(greatest[tile][line], OF_SLICE(scores));
          ALONG_LINE(greatest[tile][line], GREATER)
          has_risen |= HAS_RISEN;
        }
        if (has_risen) FOR_OWNED(tile, line) {
          const f32 level = HAS_RISEN ? greatest[tile][line] : most[tile][line];
          const f32 shrink = WEIGHT(most[tile][line], FINITE_MOST(level));
          most[tile][line] = level;
          total[tile][line] *= shrink;
          FOR_ALONG(CHUNK_TILES, part, place) OF_CHUNK(sums) *= shrink;
        }
        FOR_SCORES {
          const f32 weight = WEIGHT(OF_SLICE(scores), FINITE_MOST(most[tile][line]));
          total[tile][line] += weight;
          OF_SLICE(scores) = DROPPED(&walk, weight);
        }
        accumulate(&walk, scores, PANEL(&walk, 1), sums);
      }
      if (!HAS_FINITE_FILL || walk.takes_masked) break;
      // A line that has seen no key shares its weight among the masked ones.
      int counts = 0;
      FOR_OWNED(tile, line) counts |= OWNED(&walk) < a->lines && FILL_COUNTS(most[tile][line]);
      BLOCK_SUM(int, counts);
      if (!counts) break;
      start_steps(a, &walk, 0, 1);
    }

    f32 factor[TILES][TILE_LINES];
    FOR_OWNED(tile, line) {
      f32 whole = total[tile][line];
      ALONG_LINE(whole, PLUS)
      factor[tile][line] = whole == 0 ? a->without_keys : a->dropout_gain / whole;
      if (OWNED(&walk) < a->lines && walk.column == 0 && PLACE_IN_TILE(0) == 0) {
        f32 *statistics = a->statistics + 2 * (walk.part * a->part_lines + line_number(a, walk.at, OWNED(&walk)));
        statistics[0] = most[tile][line];
        statistics[1] = whole == 0 ? a->without_keys : 1 / whole;
      }
    }
    STORE_CHUNK(&walk, output, walk.part * a->part_lines * a->width, a->width, sums, factor[tile][line])
  }
}
