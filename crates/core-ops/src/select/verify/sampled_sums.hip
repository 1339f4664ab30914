// Computes some elements of a convolution or of one of its gradients term by term, and sets the
// verdict if the plan's are further from them than the tolerance. `sharers` threads share each sum.

enum { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHT };

#define AT(side, outer, group, inner, place) \
  ((outer) * a->side##_stride[0] + (group) * a->side##_stride[1] + (inner) * a->side##_stride[2] + \
   place[0] * a->side##_stride[3] + place[1] * a->side##_stride[4] + place[2] * a->side##_stride[5])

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
    const int is_forward = a->direction == FORWARD, is_weight = a->direction == BACKWARD_WEIGHT;
    const idx group = element[1];

    result_sum_t sum = 0, squares = 0;
    for (idx term = share; term < a->terms; term += a->sharers) {
      idx rest = term, pixel[3], tap[3], position[3];
      int is_inside = 1;
      FOR_FIXED(back, 3) {
        const int axis = 2 - back;
        const idx own = element[3 + axis], other = split(&rest, a->summed[1 + axis]);
        tap[axis] = is_weight ? own : other;
        const idx reach = tap[axis] * a->dilation[axis] - a->padding[axis];
        position[axis] = is_forward ? own : is_weight ? other : (own - reach) / a->step[axis];
        pixel[axis] = position[axis] * a->step[axis] + reach;
        is_inside &= (uidx)pixel[axis] < (uidx)a->input_shape[3 + axis];
        is_inside &= (uidx)position[axis] < (uidx)a->output_shape[3 + axis];
        is_inside &= is_forward || is_weight || pixel[axis] == own;
      }
      if (!is_inside) continue;
      const idx n = is_weight ? rest : element[0], channel = is_forward ? rest : element[2];
      const idx filter = is_forward ? element[2] : is_weight ? element[0] : rest;
      result_sum_t product = 1;
      if (is_forward || is_weight) product *= LOAD(input, AT(input, n, group, channel, pixel));
      if (!is_weight) product *= LOAD(weight, AT(weight, filter, group, channel, tap));
      if (!is_forward) product *= LOAD(output, AT(output, n, group, filter, position));
      sum += product;
      squares += product * product;
    }
    REDUCE_THREADS(result_sum_t, sum, PLUS, 1, a->sharers);
    REDUCE_THREADS(result_sum_t, squares, PLUS, 1, a->sharers);

    // Winograd's and Fourier's errors come from neighbours too, so a short sum counts as a usual one.
    const f32 typical = MATH(sqrt, (f32)MAX(squares, 1));
    const result_sum_t actual = LOAD(result, AT(result, element[0], group, element[2], (element + 3)));
    const f32 error = MATH(fabs, (f32)(actual - sum));
    if (!(error <= a->tolerance * (MATH(fabs, (f32)sum) + typical))) COMPARE_AND_SWAP(a->verdict, 0u, 1u);
  }
}
