// Flash attention (Dao and others, 2022): each line's softmax is kept up to date as its keys go by.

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
      while (advance(a, &walk, stages)) if (!walk.is_idle) {
        Tile scores[TILES * STEP_TILES];
        project(a, &walk, &queries, PANEL(&walk, 0), scores);
        to_scores(a, &walk, scores, scores, 0);
        FOR_OWNED(tile, line) {
          f32 greatest = most[tile][line];
          FOR_ALONG(STEP_TILES, part, place) greatest = GREATER(greatest, OF_STEP(scores));
          ALONG_LINE(greatest, GREATER)
          const f32 level = FINITE_MOST(greatest), shrink = WEIGHT(most[tile][line], level);
          f32 added = 0;
          FOR_ALONG(STEP_TILES, part, place) {
            const f32 weight = WEIGHT(OF_STEP(scores), level);
            added += weight;
            OF_STEP(scores) = DROPPED(&walk, weight);
          }
          most[tile][line] = greatest;
          total[tile][line] = MULTIPLY_ADD(total[tile][line], shrink, added);
          FOR_ALONG(CHUNK_TILES, part, place) OF_CHUNK(sums) *= shrink;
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
        statistics[1] = whole == 0 ? 0 : 1 / whole;
      }
    }
    STORE_CHUNK(&walk, output, walk.part * a->part_lines * a->width, a->width, sums, factor[tile][line])
  }
}
