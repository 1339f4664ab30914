// The transpose of unfold_columns: each element of a packed image becomes the sum of the column
// entries that were read from it. `sharers` threads take turns along each innermost row, and each
// element has one owner, so nothing needs an atomic.

// The position whose `tap` reads coordinate `at`, or -1.
DEVICE idx reader(const Args *a, int axis, idx at, idx tap) {
  idx position = at + a->padding[axis] - tap * a->dilation[axis];
  if (position < 0 || split(&position, a->step[axis]) != 0) return -1;
  return position < a->positions[axis] ? position : -1;
}

KERNEL {
  FOR_EACH(thread, a->threads) {
    const idx sharers = ON_HOST ? 1 : a->sharers;
    idx row = thread;
    const idx share = split(&row, sharers);
    idx sample = row;
    const idx y = split(&sample, a->image_shape[3]), z = split(&sample, a->image_shape[2]);
    const idx channel = split(&sample, a->image_shape[1]);
    const idx width = a->image_shape[4], positions = a->positions[2];
    image_stored *image = a->image + row * width;
    for (idx x = share; x < width; x += sharers) image[x] = 0;

    for (idx tap_z = 0; tap_z < a->taps[0]; tap_z++) {
      const idx position_z = reader(a, 0, z, tap_z);
      for (idx tap_y = 0; position_z >= 0 && tap_y < a->taps[1]; tap_y++) {
        const idx position_y = reader(a, 1, y, tap_y);
        for (idx tap_x = 0; position_y >= 0 && tap_x < a->taps[2]; tap_x++) {
          const idx tap = ((channel * a->taps[0] + tap_z) * a->taps[1] + tap_y) * a->taps[2] + tap_x;
          const idx plane = (tap * a->image_shape[0] + sample) * a->positions[0] + position_z;
          const columns_stored *columns = a->columns + (plane * a->positions[1] + position_y) * positions;
#if ON_HOST
          idx x = tap_x * a->dilation[2] - a->padding[2];
          for (idx position = 0; position < positions; position++, x += a->step[2]) {
            if ((uidx)x < (uidx)width) image[x] += columns_decode(columns[position]);
          }
#else
          for (idx x = share; x < width; x += sharers) {
            const idx position = reader(a, 2, x, tap_x);
            if (position >= 0) image[x] += columns_decode(columns[position]);
          }
#endif
        }
      }
    }
  }
}
