// Sums again, term by term, each element of a packed result that the solver may have got wrong: a NaN
// if it SPREADS those, and the greatest finite value if it CLAMPS an overflow to that.

#define IS_SUSPECT(value) ((SPREADS && IS_NAN(value)) || (CLAMPS && (value) == a->greatest))

KERNEL {
  FOR_EACH(chunk, (a->count - 1) / LANES + 1) {
    const idx first = chunk * LANES;
    const int count = MIN(LANES, a->count - first);
    LANES_OF(result_stored) values;
    LOAD_LANES(values, a->result + first, 1, count);
    int has_suspect = 0;
    FOR_LANES(lane, count) has_suspect |= IS_SUSPECT(result_decode(values.at[lane]));
    if (has_suspect) for (idx at = first; at < first + count; at++) if (IS_SUSPECT(LOAD(result, at))) {
      idx element[6];
      FOR_FIXED(axis, 6) element[axis] = at / MAX(a->result_stride[axis], 1) % a->result_shape[axis];
      result_sum_t sum = 0;
      for (idx term = 0; term < a->terms && !IS_NAN(sum); term++) sum += term_of(a, element, term);
      STORE(result, at, sum);
    }
  }
}
