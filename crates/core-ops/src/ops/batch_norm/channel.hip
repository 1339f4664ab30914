// One channel of packed [samples, channels, plane] tensors that share a format.

// The threads of a block share out the channel's elements, and get each one's offset as `at`.
#if ON_HOST
#define FOR_CHANNEL(at, channel) \
  for (idx sample = 0; sample < a->data_shape[0]; sample++) \
    for (idx at = sample * a->data_stride[0] + (channel) * a->data_stride[1], step = a->data_stride[2], \
             left = a->data_shape[2]; left > 0; left--, at += step)
#else
DEVICE idx channel_offset(const Args *a, idx channel, idx i) {
  const idx position = split(&i, a->data_shape[2]);
  return i * a->data_stride[0] + channel * a->data_stride[1] + position * a->data_stride[2];
}
#define FOR_CHANNEL(at, channel) \
  ROLLED for (idx i = THREAD_INDEX, at; i < CHANNEL_SIZE && (at = channel_offset(a, channel, i), true); i += THREAD_COUNT)
#endif

#define CHANNEL_SIZE (a->data_shape[0] * a->data_shape[2])
