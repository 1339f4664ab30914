// Reads the `a->count` elements of a packed tensor, and runs `mend` with the offset and the six
// coordinates of each for which IS_SUSPECT holds.
#define FOR_EACH_SUSPECT(tensor, offset, element, mend) \
  FOR_EACH(chunk, (a->count - 1) / LANES + 1) { \
    const idx first = chunk * LANES; \
    const int count = MIN(LANES, a->count - first); \
    LANES_OF(tensor##_stored) values; \
    LOAD_LANES(values, a->tensor + first, 1, count); \
    int has_suspect = 0; \
    FOR_LANES(lane, count) has_suspect |= IS_SUSPECT(tensor##_decode(values.at[lane])); \
    if (has_suspect) ROLLED for (idx offset = first; offset < first + count; offset++) if (IS_SUSPECT(LOAD(tensor, offset))) { \
      idx element[6]; \
      FOR_FIXED(axis, 6) element[axis] = offset / MAX(a->tensor##_stride[axis], 1) % a->tensor##_shape[axis]; \
      mend; \
    } \
  }
