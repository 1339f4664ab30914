// Sets the flag if a norm multiplies a channel by an infinity, or by so much that a weight could become one.

KERNEL {
  FOR_EACH(i, a->count) {
    const f32 gain = (f32)GET(scale, i) / MATH(sqrt, (f32)(GET(variance, i) + a->epsilon));
    if (MATH(fabs, gain) > 1e30f) COMPARE_AND_SWAP(a->flag, 0u, 1u);
  }
}
