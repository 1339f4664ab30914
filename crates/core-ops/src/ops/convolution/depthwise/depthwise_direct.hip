// A data gradient that no patch fits. One element to a thread.

KERNEL {
  FOR_EACH(i, a->elements) {
    idx n = i, channel = 0;
    if (CHANNELS_LAST) channel = split(&n, a->target_shape[1]);
    const idx x = split(&n, a->target_shape[3]), y = split(&n, a->target_shape[2]);
    if (!CHANNELS_LAST) channel = split(&n, a->target_shape[1]);
    store_direct_sum(a, n, channel, y, x);
  }
}
