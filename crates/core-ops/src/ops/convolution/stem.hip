// Gathers a window of TAP_ROWS by TAP_COLUMNS pixels into the channels of one, channels-last.
// A thread writes the same LANES of those channels in each tile, and zeros past the last tap.

#define CHUNKS (WIDE_CHANNELS / LANES)
#define SLOTS MAX(THREAD_COUNT, CHUNKS)

KERNEL {
  FOR_EACH_THREAD(slot, SLOTS) {
    const u32 first = (u32)slot % CHUNKS * LANES;
    idx down[LANES], across[LANES], offset[LANES];
    FOR_FIXED(lane, LANES) {
      const u32 tap = (first + lane) / CHANNELS, channel = (first + lane) % CHANNELS;
      // A lane without a tap lies below the image, wherever its window starts.
      down[lane] = tap < TAP_ROWS * TAP_COLUMNS ? (idx)(tap / TAP_COLUMNS) * a->dilation[0] : a->image_shape[2] + a->padding[0];
      across[lane] = (idx)(tap % TAP_COLUMNS) * a->dilation[1];
      offset[lane] = (idx)channel * a->image_stride[1] + down[lane] * a->image_stride[2] + across[lane] * a->image_stride[3];
    }
    FOR_EACH_BLOCK(tile, a->tiles) {
      const idx chunk = tile * SLOTS + slot;
      if (chunk >= a->chunks) break;
      idx n = (uidx)chunk / CHUNKS;
      const idx left = split(&n, a->extent[1]) * a->stride[1] - a->padding[1];
      const idx top = split(&n, a->extent[0]) * a->stride[0] - a->padding[0];
      const idx corner = n * a->image_stride[0] + top * a->image_stride[2] + left * a->image_stride[3];
      LANES_OF(wide_stored) values;
      FOR_FIXED(lane, LANES) {
        const int is_inside =
            ((uidx)(top + down[lane]) < (uidx)a->image_shape[2]) & ((uidx)(left + across[lane]) < (uidx)a->image_shape[3]);
        values.at[lane] = is_inside ? a->image[corner + offset[lane]] : 0;
      }
      STORE_WHOLE(a->wide + chunk * LANES, values);
    }
  }
}
