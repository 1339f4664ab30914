// The products that an element of a convolution, or of one of its gradients, sums. See terms.rs.

enum { FORWARD, BACKWARD_DATA, BACKWARD_WEIGHT };

#define AT(side, outer, group, inner, place) \
  ((outer) * a->side##_stride[0] + (group) * a->side##_stride[1] + (inner) * a->side##_stride[2] + \
   place[0] * a->side##_stride[3] + place[1] * a->side##_stride[4] + place[2] * a->side##_stride[5])
// From a window's place in the padded input to the element under a tap.
#define REACH(tap, axis) ((tap) * a->dilation[axis] - a->padding[axis])

// Padding is zeros, which are multiplied like any input. The data gradient has no term for it.
DEVICE result_sum_t term_of(const Args *a, const idx *element, idx term) {
  const int is_forward = a->direction == FORWARD, is_weight = a->direction == BACKWARD_WEIGHT;
  const idx group = element[1];
  idx rest = term, pixel[3], tap[3], position[3];
  int is_inside = 1;
  FOR_FIXED(back, 3) {
    const int axis = 2 - back;
    const idx own = element[3 + axis], other = split(&rest, a->summed[1 + axis]);
    tap[axis] = is_weight ? own : other;
    const idx reach = REACH(tap[axis], axis);
    position[axis] = is_forward ? own : is_weight ? other : (own - reach) / a->step[axis];
    pixel[axis] = position[axis] * a->step[axis] + reach;
    is_inside &= (uidx)pixel[axis] < (uidx)a->input_shape[3 + axis];
    is_inside &= (uidx)position[axis] < (uidx)a->output_shape[3 + axis];
    is_inside &= is_forward || is_weight || pixel[axis] == own;
  }
  if (!is_inside && !is_forward && !is_weight) return 0;
  const idx n = is_weight ? rest : element[0], channel = is_forward ? rest : element[2];
  const idx filter = is_forward ? element[2] : is_weight ? element[0] : rest;
  result_sum_t product = 1;
  if (is_forward || is_weight) product *= is_inside ? LOAD(input, AT(input, n, group, channel, pixel)) : 0;
  if (!is_weight) product *= LOAD(weight, AT(weight, filter, group, channel, tap));
  if (!is_forward) product *= LOAD(output, AT(output, n, group, filter, position));
  return product;
}

DEVICE result_sum_t sum_of(const Args *a, const idx *element) {
  result_sum_t sum = 0;
  ROLLED for (idx term = 0; term < a->terms && !IS_NAN(sum); term++) sum += term_of(a, element, term);
  return sum;
}
