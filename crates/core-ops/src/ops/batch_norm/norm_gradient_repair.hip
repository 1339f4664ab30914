// Redoes the channels in which a vendor's gradient of a norm met a non-finite value.
//
// Fused with a relu, it multiplies by 0 or 1 where Burn selects, and takes NaN for inactive. A non-finite input or
// gradient shows in the channel's two sums, so a sound channel's data is not read again.

#define IS_SOUND(tensor) IS_FINITE(LOAD(tensor, channel))
#if HAS_GATE
#define GATED(at) (LOAD(gate, at) <= 0 ? 0 : LOAD(y_grad, at))
#else
#define GATED(at) LOAD(y_grad, at)
#endif

KERNEL {
  FOR_EACH_BLOCK(channel, a->data_shape[1]) {
    if (IS_SOUND(scale_grad) && IS_SOUND(shift_grad) && IS_SOUND(scale) && IS_SOUND(shift)) continue;
    // Every thread has read the vendor's sums before one overwrites them.
    BARRIER();
    const x_t mean = LOAD(mean, channel), inv_std = LOAD(inv_std, channel);
    x_sum_t total = 0, projection = 0;
    FOR_CHANNEL(at, channel) {
      const x_t grad = GATED(at);
      total += grad;
      projection += grad * ((LOAD(x, at) - mean) * inv_std);
    }
    BLOCK_SUMS(x_sum_t, total, projection);
    const x_t level = total / CHANNEL_SIZE, slope = projection / CHANNEL_SIZE, gain = inv_std * LOAD(scale, channel);
    FOR_CHANNEL(at, channel) STORE(x_grad, at, gain * (GATED(at) - level - (LOAD(x, at) - mean) * inv_std * slope));
    if (THREAD_INDEX == 0) {
      STORE(scale_grad, channel, projection);
      STORE(shift_grad, channel, total);
    }
  }
}
