// Sums again, term by term, each element of a packed data gradient that holds the greatest finite
// value. Only that tells a clamped overflow from a sum that has this value. A group has `filters`.

#define COORDINATE(i, axis) ((i) / a->result_stride[axis] % a->result_shape[axis])

// Adds to `offset` the output position whose `tap` reads coordinate `at`. False if there is none.
DEVICE int add_reader(const Args *a, idx *offset, int axis, idx at, idx tap) {
  idx position = at + a->padding[axis] - tap * a->dilation[axis];
  if (position < 0 || split(&position, a->step[axis]) != 0 || position >= a->output_shape[2 + axis]) return 0;
  *offset += position * a->output_stride[2 + axis];
  return 1;
}

KERNEL {
  FOR_EACH(i, a->count) {
    if (LOAD(result, i) != a->greatest) continue;
    idx group = COORDINATE(i, 1);
    const idx channel = split(&group, a->weight_shape[1]), first = group * a->filters;
    const idx taps = a->weight_shape[2] * a->weight_shape[3] * a->weight_shape[4];
    result_sum_t sum = 0;
    for (idx tap = 0; tap < taps; tap++) {
      idx rest = tap, in_weight = channel * a->weight_stride[1], in_output = COORDINATE(i, 0) * a->output_stride[0];
      int is_read = 1;
      FOR_FIXED(axis, 3) {
        const idx along = split(&rest, a->weight_shape[2 + axis]);
        in_weight += along * a->weight_stride[2 + axis];
        is_read &= add_reader(a, &in_output, axis, COORDINATE(i, 2 + axis), along);
      }
      for (idx filter = first; is_read && filter < first + a->filters; filter++)
        sum += LOAD(weight, in_weight + filter * a->weight_stride[0]) * LOAD(output, in_output + filter * a->output_stride[1]);
    }
    STORE(result, i, sum);
  }
}
