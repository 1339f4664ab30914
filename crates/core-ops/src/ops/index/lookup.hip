// Turning indices into an offset.

// How far the indices at `at` lead into the indexed tensor. False if one is out of range, which it
// reports if it `raises`.
DEVICE int find_offset(const Args *a, idx at, idx *offset, int raises) {
  *offset = 0;
  UNROLL for (int axis = 0; axis < COORDINATES; axis++) {
    indices_t index = LOAD(indices, at + axis * a->tuple_step);
    if (!(raises ? INDEX_IS_VALID(index, a->indexed_shape[axis]) : (u64)index < (u64)a->indexed_shape[axis])) return 0;
    *offset += (idx)index * a->indexed_stride[axis];
  }
  return 1;
}

DEVICE int look_up(const Args *a, idx at, idx *offset) { return find_offset(a, at, offset, 1); }
