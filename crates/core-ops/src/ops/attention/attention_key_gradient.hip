// The gradients of the keys and the values. One block has all of a key's terms, so no sum is atomic.

KERNEL {
  SHARED Stage stages[BUFFERS];
  FOR_ITEMS(item) {
    Steps walk;
    Owned keys, values;
    open_steps(a, &walk, item);
    int fill_counts = 0;
    if (HAS_FINITE_FILL) {
      FOR_EACH_THREAD(line, a->lines) fill_counts |= ((const Digest *)a->digests)[line_number(a, walk.at, line)].counts_fill != 0;
      BLOCK_SUM(int, fill_counts);
    }
    start_steps(a, &walk, 1, fill_counts);
    own(a, &walk, &keys, a->key, a->key_stride, a->depth);
    own(a, &walk, &values, a->value, a->value_stride, a->width);

    Tile key_sums[TILES * CHUNK_TILES], value_sums[TILES * CHUNK_TILES];
    clear_tiles(key_sums, TILES * CHUNK_TILES);
    clear_tiles(value_sums, TILES * CHUNK_TILES);
    while (advance(a, &walk, stages)) if (!walk.is_idle) FOR_SLICES(&walk) {
      const Digest *lines = walk.stage->lines + walk.slice;
      Tile scores[TILES * SLICE_TILES], grads[TILES * SLICE_TILES];
      project(a, &walk, &keys, PANEL(&walk, 0), scores);
      project(a, &walk, &values, PANEL(&walk, 1), grads);
      FOR_SCORES OF_SLICE(grads) = (DROPS ? DROPPED(&walk, OF_SLICE(grads)) * a->dropout_gain : OF_SLICE(grads)) - lines[ALONG].projection;
      to_scores(a, &walk, scores, grads, 1);
      FOR_SCORES {
        const f32 weight = FINAL_WEIGHT(OF_SLICE(scores), lines[ALONG]);
        OF_SLICE(grads) *= weight;
        OF_SLICE(scores) = DROPPED(&walk, weight);
      }
      accumulate(&walk, scores, PANEL(&walk, 1), value_sums);
      accumulate(&walk, grads, PANEL(&walk, 0), key_sums);
    }
    STORE_CHUNK(&walk, key_grad, 0, a->depth, key_sums, a->scale)
    STORE_CHUNK(&walk, value_grad, 0, a->width, value_sums, a->dropout_gain)
  }
}
