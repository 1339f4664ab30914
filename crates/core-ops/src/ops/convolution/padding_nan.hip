// Writes the NaN that a zero of padding gives with a non-finite `factor`: the weight, or for the
// weight's gradient the output's.

DEVICE void write_nan(const Args *a, const idx *own) {
  const int is_forward = a->direction == FORWARD;
  FOR_ROLLED(cell, a->result_shape[3] * a->result_shape[4] * a->result_shape[5]) {
    idx rest = cell, place[3];
    int is_inside = 1;
    FOR_FIXED(axis, 3) {
      place[axis] = split(&rest, a->result_shape[3 + axis]);
      const idx tap = is_forward ? own[3 + axis] : place[axis], position = is_forward ? place[axis] : own[3 + axis];
      is_inside &= (uidx)(position * a->step[axis] + REACH(tap, axis)) < (uidx)a->input_shape[3 + axis];
    }
    // In each sample, or for each channel.
    if (!is_inside) FOR_ROLLED(other, is_forward ? a->result_shape[0] : a->result_shape[2]) {
      STORE(result, is_forward ? AT(result, other, own[1], own[0], place) : AT(result, own[2], own[1], other, place), NOT_A_NUMBER);
    }
  }
}

#define IS_SUSPECT(value) (!IS_FINITE(value))

KERNEL {
  FOR_EACH_SUSPECT(factor, at, element, write_nan(a, element))
}
