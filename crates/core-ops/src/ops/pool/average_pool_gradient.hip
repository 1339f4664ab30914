KERNEL {
  FOR_EACH_PLACE(i, at) {
    Span layers = layer_bins_over(a, at.z), rows = bins_over(a, ROW, at.y), columns = bins_over(a, COLUMN, at.x);
    result_sum_t sums[LANES];
    FOR_LANES(lane, LANES) sums[lane] = 0;
    ROLLED for (idx z = layers.first; z < layers.end; z++) {
      idx plane = PLANE(gradient, at.n, at.c) + z * a->gradient_stride[2];
      ROLLED for (idx y = rows.first; y < rows.end; y++) {
        result_t lines = (result_t)layer_bin_of(a, z).divisor * bin_of(a, ROW, y).divisor;
        ROLLED for (idx x = columns.first; x < columns.end; x++) {
          const result_t share = 1 / (lines * bin_of(a, COLUMN, x).divisor);
          LANES_OF(gradient_stored) values;
          LOAD_CHANNELS(values, gradient, plane + PIXEL(gradient, y, x));
          FOR_LANES(lane, LANES) sums[lane] += gradient_decode(values.at[lane]) * share;
        }
      }
    }
    LANES_OF(result_stored) results;
    FOR_LANES(lane, LANES) results.at[lane] = result_encode(sums[lane]);
    STORE_CHANNELS(result, i, at, results);
  }
}
