// The gradients of the keys and the values. One block has all of a key's terms, so no sum is atomic.

KERNEL {
  SHARED Stage stages[BUFFERS];
  FOR_ITEMS(item) {
    Steps walk;
    Owned keys, values;
    open_steps(a, &walk, item);
    int fill_counts = 0;
    if (HAS_FINITE_FILL) {
      FOR_EACH_THREAD(line, a->lines) fill_counts |= FILL_COUNTS(a->statistics[2 * line_number(a, walk.at, line)]);
      BLOCK_SUM(int, fill_counts);
    }
    start_steps(a, &walk, 1, fill_counts);
    own(a, &walk, &keys, a->key, a->key_stride, a->depth);
    own(a, &walk, &values, a->value, a->value_stride, a->width);

    Tile key_sums[TILES * CHUNK_TILES], value_sums[TILES * CHUNK_TILES];
    clear_tiles(key_sums, TILES * CHUNK_TILES);
    clear_tiles(value_sums, TILES * CHUNK_TILES);
    while (advance(a, &walk, stages)) if (!walk.is_idle) {
      const Statistics *lines = walk.stage->lines;
      Tile scores[TILES * STEP_TILES], grads[TILES * STEP_TILES];
      project(a, &walk, &keys, PANEL(&walk, 0), scores);
      project(a, &walk, &values, PANEL(&walk, 1), grads);
      FOR_SCORES OF_STEP(grads) = (DROPS ? DROPPED(&walk, OF_STEP(grads)) * a->dropout_gain : OF_STEP(grads)) - lines[ALONG].projection;
      to_scores(a, &walk, scores, grads, 1);
      FOR_SCORES {
        const f32 weight = WEIGHT(OF_STEP(scores), lines[ALONG].most) * lines[ALONG].factor;
        OF_STEP(grads) *= weight;
        OF_STEP(scores) = DROPPED(&walk, weight);
      }
      accumulate(&walk, scores, PANEL(&walk, 1), value_sums);
      accumulate(&walk, grads, PANEL(&walk, 0), key_sums);
    }
    STORE_CHUNK(&walk, key_grad, 0, a->depth, key_sums, a->scale)
    STORE_CHUNK(&walk, value_grad, 0, a->width, value_sums, a->dropout_gain)
  }
}
