// Softmax of each line, or its logarithm. The second and third reading of a line hit the cache.

// A NaN may be lost here, but poisons the sum all the same.
DEVICE x_t larger(x_t one, x_t other) { return MAX(one, other); }

KERNEL {
  FOR_EACH_BLOCK(tile, a->tiles) {
    const Share share = share_of(a, tile);
    OPEN(x);
    OPEN(y);

    x_t peak[LANES];
    FOR_LANES(lane, share.lanes) peak[lane] = x_lowest;
    FOR_EACH_STEP(step) {
      const int count = lanes_at(a, &share, step);
      FETCH(x, step, count);
      FOR_FILLED(lane, count) peak[lane] = larger(READ_LANE(x, lane), peak[lane]);
    }
    COMBINE_LINE(x_t, peak, larger);

    x_sum_t sum[LANES];
    FOR_LANES(lane, share.lanes) sum[lane] = 0;
    FOR_EACH_STEP(step) {
      const int count = lanes_at(a, &share, step);
      FETCH(x, step, count);
      FOR_FILLED(lane, count) sum[lane] += MATH(exp, READ_LANE(x, lane) - peak[lane]);
    }
    COMBINE_LINE(x_sum_t, sum, PLUS);

    x_t norm[LANES];
    FOR_LANES(lane, share.lanes) {
      if (a->lanes_along && lane > 0) norm[lane] = norm[0];
      else norm[lane] = LOGARITHM ? MATH(log, sum[lane]) : 1 / sum[lane];
    }
    FOR_EACH_STEP(step) {
      const int count = lanes_at(a, &share, step);
      FETCH(x, step, count);
      FOR_FILLED(lane, count) {
        const x_t shifted = READ_LANE(x, lane) - peak[lane];
        WRITE_LANE(y, lane, LOGARITHM ? shifted - norm[lane] : MATH(exp, shifted) * norm[lane]);
      }
      COMMIT(y, step, count);
    }
  }
}
