// Softmax, its logarithm or layer norm of packed rows that are short enough to stay in registers.
// `width` neighbouring threads share a row, and each holds up to DEPTH steps of it.

#define RESIDENT_BLOCKS 3
#define FOR_HELD(turn, lane) FOR_FIXED(turn, DEPTH) if (is_held[turn]) FOR_FIXED(lane, LANES)
#define OVER_ROW(value, combine) REDUCE_THREADS(x_t, value, combine, 1, a->width)

// A NaN may be lost here, but poisons the sum all the same.
DEVICE x_t larger(x_t one, x_t other) { return MAX(one, other); }

KERNEL {
  FOR_EACH_BLOCK(tile, a->tiles) {
    idx row = THREAD_INDEX;
    const idx place = split(&row, a->width);
    row += tile * a->tile_rows;
    idx at[DEPTH];
    int is_held[DEPTH];
    x_t values[DEPTH][LANES];
    FOR_FIXED(turn, DEPTH) {
      const idx first = (place + turn * a->width) * LANES;
      is_held[turn] = first < a->len && row < a->rows;
      at[turn] = is_held[turn] ? first : 0;
      LANES_OF(x_stored) stored;
      LOAD_WHOLE(stored, a->x + MIN(row, a->rows - 1) * a->len + at[turn]);
      FOR_FIXED(lane, LANES) values[turn][lane] = x_decode(stored.at[lane]);
    }

    x_t center = LAYER_NORM ? 0 : x_lowest, sum = 0;
    FOR_HELD(turn, lane) center = LAYER_NORM ? center + values[turn][lane] : larger(values[turn][lane], center);
#if LAYER_NORM
    OVER_ROW(center, PLUS);
    center /= a->len;
#else
    OVER_ROW(center, larger);
#endif
    FOR_HELD(turn, lane) {
      const x_t centered = values[turn][lane] - center, term = LAYER_NORM ? centered * centered : MATH(exp, centered);
      values[turn][lane] = LAYER_NORM || LOGARITHM ? centered : term;
      sum += term;
    }
    OVER_ROW(sum, PLUS);
#if LAYER_NORM
    const x_t norm = 1 / MATH(sqrt, sum / a->len + a->epsilon);
#else
    const x_t norm = LOGARITHM ? MATH(log, sum) : 1 / sum;
#endif

    FOR_FIXED(turn, DEPTH) if (is_held[turn]) {
      LANES_OF(y_stored) results;
#if LAYER_NORM
      LANES_OF(x_stored) scale, shift;
      LOAD_WHOLE(scale, a->scale + at[turn]);
      if (SHIFTED) LOAD_WHOLE(shift, a->shift + at[turn]);
#endif
      FOR_FIXED(lane, LANES) {
        x_t result = LOGARITHM ? values[turn][lane] - norm : values[turn][lane] * norm;
#if LAYER_NORM
        result *= x_decode(scale.at[lane]);
        if (SHIFTED) result += x_decode(shift.at[lane]);
#endif
        results.at[lane] = y_encode(result);
      }
      STORE_WHOLE(a->y + row * a->len + at[turn], results);
    }
  }
}
