// The direct sum, term by term. See axis.rs for the constants of Y and X.
//
// `source` is the tensor that the filter slides over. `target` has an element for each position.

#define TAPS (Y_TAPS * X_TAPS)
#define MULTIPLIER (MULTIPLIED ? a->multiplier : 1)
#define Y_DILATION (Y_DILATED ? a->dilation[0] : 1)
#define X_DILATION (X_DILATED ? a->dilation[1] : 1)

// A channel of the data gradient adds up several filters. Otherwise several filters read one channel.
#define FILTERS (DATA_GRADIENT ? MULTIPLIER : 1)
#define SOURCE_CHANNEL(filter) (DATA_GRADIENT ? (filter) : (filter) / MULTIPLIER)
#define WEIGHT(filter, tap) LOAD(weight, (filter) * TAPS + (DATA_GRADIENT ? TAPS - 1 - (tap) : (tap)))

#define X_STRIDE_OF(tensor) (CHANNELS_LAST ? a->tensor##_stride[3] : 1)
#define OFFSET_IN(tensor, n, channel, y, x) \
  ((n) * a->tensor##_stride[0] + (channel) * a->tensor##_stride[1] + (y) * a->tensor##_stride[2] + \
   (x) * X_STRIDE_OF(tensor))
#define IS_IN(tensor, axis, position) ((uidx)(position) < (uidx)a->tensor##_shape[axis])

// Where in `source` a tap lands from a position in `target`, or -1 if it meets no element.
DEVICE idx tap_offset(const Args *a, idx n, idx filter, idx y, idx x, int tap) {
  y = y * Y_STEP + tap / X_TAPS * Y_DILATION - a->source_padding[0];
  x = x * X_STEP + tap % X_TAPS * X_DILATION - a->source_padding[1];
  if (y % Y_SPREAD || x % X_SPREAD || !IS_IN(source, 2, y / Y_SPREAD) || !IS_IN(source, 3, x / X_SPREAD)) return -1;
  return OFFSET_IN(source, n, SOURCE_CHANNEL(filter), y / Y_SPREAD, x / X_SPREAD);
}

#if !WEIGHT_GRADIENT
// Of the data gradient.
DEVICE void store_direct_sum(const Args *a, idx n, idx channel, idx y, idx x) {
  f32 sum = 0;
  FOR_ROLLED(member, FILTERS) FOR_ROLLED(tap, TAPS) {
    const idx filter = channel * FILTERS + member, offset = tap_offset(a, n, filter, y, x, tap);
    if (offset >= 0) sum = MULTIPLY_ADD(LOAD(source, offset), WEIGHT(filter, tap), sum);
  }
  STORE(target, OFFSET_IN(target, n, channel, y, x), sum);
}
#endif
