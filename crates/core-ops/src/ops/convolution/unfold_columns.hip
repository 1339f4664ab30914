// columns[channel, taps.., sample, positions..] = the image element under that tap, or 0 in the
// padding. `sharers` threads take turns along each innermost row.

#define SOURCE(axis, position, tap) ((position) * a->step[axis] + (tap) * a->dilation[axis] - a->padding[axis])
#define INSIDE(axis, at) ((uidx)(at) < (uidx)a->image_shape[2 + axis])

KERNEL {
  FOR_EACH(thread, a->threads) {
    const idx sharers = ON_HOST ? 1 : a->sharers;
    idx row = thread;
    const idx share = split(&row, sharers);
    idx rest = row;
    const idx position_y = split(&rest, a->positions[1]), position_z = split(&rest, a->positions[0]);
    const idx sample = split(&rest, a->image_shape[0]);
    const idx tap_x = split(&rest, a->taps[2]), tap_y = split(&rest, a->taps[1]), tap_z = split(&rest, a->taps[0]);
    const idx z = SOURCE(0, position_z, tap_z), y = SOURCE(1, position_y, tap_y);
    const int row_is_inside = INSIDE(0, z) && INSIDE(1, y);
    const idx first = !row_is_inside ? 0 : sample * a->image_stride[0] + rest * a->image_stride[1] +
                                           z * a->image_stride[2] + y * a->image_stride[3];
    const idx width = a->positions[2], step = a->step[2], stride = a->image_stride[4];
    const uidx image_width = row_is_inside ? a->image_shape[4] : 0;
    const image_stored *image = a->image + first;
    columns_stored *columns = a->columns + row * width;
    for (idx position = share, x = SOURCE(2, share, tap_x); position < width; position += sharers, x += sharers * step) {
      columns[position] = (uidx)x < image_width ? columns_encode(image_decode(image[x * stride])) : 0;
    }
  }
}
