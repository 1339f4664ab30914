// Computes some elements of a convolution or of one of its gradients term by term, and sets the
// verdict if the plan's are further from them than the tolerance. `sharers` threads share each sum.

DEVICE idx coordinate(u32 sample, int axis, idx extent) {
  if (sample < 64) return sample >> axis & 1 ? extent - 1 : 0;
  u64 bits = (sample * 6ull + axis) * 0x9e3779b97f4a7c15ull;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
  return (idx)((bits >> 32) * (u64)extent >> 32);
}

KERNEL {
  FOR_EACH(thread, a->threads) {
    idx sample = thread, element[6];
    const idx share = split(&sample, a->sharers);
    FOR_FIXED(axis, 6) element[axis] = coordinate(sample, axis, a->result_shape[axis]);

    result_sum_t sums[2] = {0, 0};
    ROLLED for (idx term = share; term < a->terms; term += a->sharers) {
      const result_sum_t product = term_of(a, element, term);
      sums[0] += product;
      sums[1] += product * product;
    }
    REDUCE_EACH(result_sum_t, sums, 2, PLUS, 1, a->sharers);
    const result_sum_t sum = sums[0], squares = sums[1];

    // Winograd's and Fourier's errors come from neighbours too, so a short sum counts as a usual one.
    const f32 typical = MATH(sqrt, (f32)MAX(squares, 1));
    const result_sum_t actual = LOAD(result, AT(result, element[0], element[1], element[2], (element + 3)));
    const f32 error = MATH(fabs, (f32)(actual - sum));
    // Where such a solver makes NaN of an infinity, a repair follows it.
    const int agrees = !IS_FINITE(sum) ? IS_NAN(actual) || actual == sum : error <= a->tolerance * (MATH(fabs, (f32)sum) + typical);
    if (!agrees) COMPARE_AND_SWAP(a->verdict, 0u, 1u);
  }
}
