// Finishes a training norm's statistics, one block per channel.
//
// They were taken in one pass: by the vendor around zero, or by a sweep around a pivot. A channel
// whose mean lies too far from there is redone in two passes. With AFTER_VENDOR, so is its output.

// The one-pass variance is off by about 4e-8 times the squared distance.
#define IS_TRUSTED(distance, variance) ((distance) * (distance) <= 256 * (variance) && (variance) < INFINITE)

KERNEL {
  FOR_EACH_BLOCK(channel, a->data_shape[1]) {
    const x_t scale = LOAD(scale, channel), shift = LOAD(shift, channel);
    // The mean is `origin + drift`.
#if AFTER_VENDOR
    const x_t inverse = LOAD(vendor_inv_std, channel);
    x_t origin = LOAD(vendor_mean, channel), drift = 0, variance = 1 / (inverse * inverse) - a->epsilon;
    // Taking epsilon off again leaves few digits of a variance that is far smaller.
    // A vendor that folds the mean into the shift makes NaN of an infinite scale.
    const int is_trusted = IS_TRUSTED(origin, variance) && a->epsilon <= 16 * variance && MATH(fabs, scale) < INFINITE;
#else
    x_t origin = LOAD(pivot, channel * a->pivot_step);
    const Totals totals = totals_of(a, channel);
    x_t drift = totals.first / CHANNEL_SIZE, variance = totals.second / CHANNEL_SIZE - drift * drift;
    const int is_trusted = IS_TRUSTED(drift, variance);
#endif
    if (!is_trusted) {
      x_sum_t sum = 0, distances = 0, squares = 0;
      FOR_CHANNEL(at, channel) sum += LOAD(x, at);
      BLOCK_SUM(x_sum_t, sum);
      origin = sum / CHANNEL_SIZE;
      FOR_CHANNEL(at, channel) {
        const x_t distance = LOAD(x, at) - origin;
        distances += distance;
        squares += distance * distance;
      }
      BLOCK_SUMS(x_sum_t, distances, squares);
      drift = distances / CHANNEL_SIZE;
      variance = squares / CHANNEL_SIZE - drift * drift;
      if (variance < 0) variance = 0;
      // Distances from an infinite mean are NaN, and the mean must not become that.
      if (IS_NAN(drift)) drift = 0;
    }
    const x_t center = origin + drift, inv_std = 1 / MATH(sqrt, (x_t)(variance + a->epsilon));
    // What rounding took from the mean goes into the shift, unless an infinite gain would make NaN of it.
    const x_t gain = inv_std * scale;
    const x_t offset = MATH(fabs, gain) < INFINITE ? shift - (origin - center + drift) * gain : shift;
#if AFTER_VENDOR
    if (!is_trusted) FOR_CHANNEL(at, channel) {
      const x_t y = (LOAD(x, at) - center) * gain + offset;
      STORE(y, at, a->rectifies && y <= 0 ? 0 : y);
    }
#endif
    if (THREAD_INDEX == 0) {
      STORE(mean, channel, center);
      STORE(variance, channel, variance);
      STORE(center, channel, center);
      STORE(inv_std, channel, inv_std);
      STORE(wide_scale, channel, scale);
      STORE(offset, channel, offset);
    }
  }
}
