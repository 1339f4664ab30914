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

KERNEL {
  FOR_EACH_BLOCK(tile, a->bands * a->parts) {
    const Stand stand = stand_of(a, tile);
    if (!HAS_CHANNEL(stand.channel)) continue;
    const int keeps_weights = !(DATA_GRADIENT && MULTIPLIED);
    f32 weights[TAPS * LANES];
    int is_finite = !keeps_weights || load_weights(a, weights, stand.channel);
    FOR_EACH_STEP(step, stand) {
      const Patch patch = patch_at(a, step);
      f32 sums[Y_PLACES][X_PLACES * LANES];
      FOR_FIXED(y, Y_PLACES) FOR_FIXED(at, X_PLACES * LANES) sums[y][at] = 0;
      FOR_ROLLED(member, FILTERS) {
        const idx filter = stand.channel * FILTERS + member;
        Window window;
        load_window(a, &window, patch, filter);
        if (!keeps_weights) is_finite &= load_weights(a, weights, filter);
        FOR_EACH_TERM(window, sums[y][at] = MULTIPLY_ADD(value, weights[tap * LANES + lane], sums[y][at]));
      }
      FOR_FIXED(y, Y_PLACES) FOR_FIXED(run, X_PLACES / TARGET_RUN) {
        const int x = run * TARGET_RUN;
        if (PLACE_IS_IN(patch, y, x))
          store_values(PLACE_POINTER(patch, stand.channel, y, x), sums[y] + x * LANES, TARGET_ACCESS);
      }
    }
    if (is_finite) continue;
    // A zero of padding times such a weight is a NaN that the direct sum does not have.
    FOR_EACH_STEP(step, stand) {
      const Patch patch = patch_at(a, step);
      FOR_ROLLED(y, Y_PLACES) FOR_ROLLED(x, X_PLACES) FOR_ROLLED(lane, LANES) if (PLACE_IS_IN(patch, y, x))
        store_direct_sum(a, patch.n, stand.channel + lane, patch.y + y * Y_DILATION, patch.x + x * X_DILATION);
    }
  }
}
