// The gradient of the queries. It also leaves each line's digest for the keys' kernel.

KERNEL {
  SHARED Stage stages[BUFFERS];
  FOR_ITEMS(item) {
    Steps walk;
    Owned queries, output_grads;
    open_steps(a, &walk, item);
    start_steps(a, &walk, 1, 0);
    own(a, &walk, &queries, a->query, a->query_stride, a->depth);
    own(a, &walk, &output_grads, a->output_grad, a->output_grad_stride, a->width);
    Digest lines[TILES][TILE_LINES];
    FOR_OWNED(tile, line) {
      const Stored *output = a->output + OWNED_ROW(&walk, a->output_stride), *grad = a->output_grad + OWNED_ROW(&walk, a->output_grad_stride);
      f32 projection = 0;
#if IN_WORDS
      FOR_FIXED(part, PANEL_COLUMNS / 16) FOR_PAIRS(pair) {
        const u32 outputs = read_word(output, PAIR_COLUMN, a->width), grads = read_word(grad, PAIR_COLUMN, a->width);
        FOR_FIXED(half, 2) projection += query_decode((Stored)(outputs >> 16 * half)) * query_decode((Stored)(grads >> 16 * half));
      }
#else
      for (int part = 0; 16 * part < a->width; part++) FOR_FIXED(place, TILE_RUN) {
        projection += read_element(output, a->output_stride, ALONG, a->width) * read_element(grad, a->output_grad_stride, ALONG, a->width);
      }
#endif
      ALONG_LINE(projection, PLUS)
      const idx number = line_number(a, walk.at, REAL_OWNED(&walk));
      // Weights of NaN become zero, which keeps a hidden score's gradient zero. The projection is NaN too.
      const f32 most = a->statistics[2 * number], exponent = MATH(log, GREATER(a->statistics[2 * number + 1], 0.0f)) * 1.44269504f;
      const Digest digest = {FINITE_MOST(most), exponent, projection, (f32)FILL_COUNTS(most)};
      lines[tile][line] = digest;
      if (OWNED(&walk) < a->lines && walk.column == 0 && PLACE_IN_TILE(0) == 0) ((Digest *)a->digests)[number] = digest;
    }

    Tile sums[TILES * CHUNK_TILES];
    clear_tiles(sums, TILES * CHUNK_TILES);
    while (advance(a, &walk, stages)) if (!walk.is_idle) FOR_SLICES(&walk) {
      Tile scores[TILES * SLICE_TILES], grads[TILES * SLICE_TILES];
      project(a, &walk, &queries, PANEL(&walk, 0), scores);
      project(a, &walk, &output_grads, PANEL(&walk, 1), grads);
      FOR_SCORES OF_SLICE(grads) = (DROPS ? DROPPED(&walk, OF_SLICE(grads)) * a->dropout_gain : OF_SLICE(grads)) - lines[tile][line].projection;
      to_scores(a, &walk, scores, grads, 1);
      FOR_SCORES OF_SLICE(grads) *= FINAL_WEIGHT(OF_SLICE(scores), lines[tile][line]);
      accumulate(&walk, grads, PANEL(&walk, 0), sums);
    }
    STORE_CHUNK(&walk, query_grad, 0, a->depth, sums, a->scale)
  }
}
