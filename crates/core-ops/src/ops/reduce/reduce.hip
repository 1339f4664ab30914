// Folds each part of each line of `x` into `y`, which is `results` elements for each part.

#define DEPTH 4

DEVICE y_t finish(const Args *a, Fold fold) {
#if !defined(FOLD_SUM)
  return fold;
#elif x_is_float
  return fold / a->divisor;
#else
  return (y_sum_t)fold / (y_sum_t)a->divisor;
#endif
}

KERNEL {
  FOR_EACH_BLOCK(tile, a->tiles) {
    const Share share = share_of(a, tile);
    OPEN(x);
    Fold folds[LANES];
    FOR_LANES(lane, share.lanes) folds[lane] = NEUTRAL;
    FOR_EACH_STEP(step) {
      const int count = lanes_at(a, &share, step);
      // Several loads in flight, while that many steps are left.
      for (; PACKED && step + (DEPTH - 1) * a->width < share.end; step += DEPTH * a->width) {
        FOR_FIXED(turn, DEPTH) {
          FETCH(x, step + turn * a->width, count);
          FOR_FILLED(lane, count) folds[lane] = combine(folds[lane], LIFT(READ_LANE(x, lane)));
        }
      }
      if (step >= share.end) break;
      FETCH(x, step, count);
      FOR_FILLED(lane, count) folds[lane] = combine(folds[lane], LIFT(READ_LANE(x, lane)));
    }
    COMBINE_LINE(Fold, folds, combine);
    if (share.place > 0) continue;
    const idx first = share.part * a->results + share.result;
    FOR_FILLED(lane, share.lines) STORE(y, first + lane, finish(a, folds[lane]));
  }
}
