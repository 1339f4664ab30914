// Runs PROGRAM on up to JOBS sets of flat tensors and scalars. A block takes one tile of one set.
// With SUMS, it leaves the sum of its tile in `partials`.

#undef SCALAR
#define SCALAR(name) a->name[job]
#define IS_SINGLE(name) (SINGLE_INPUTS >> name##_number & 1)
#define DECLARE(name) LANES_OF(name##_stored) name##_lanes;
#define FETCH(name) \
  if (IS_SINGLE(name)) { \
    name##_lanes.at[0] = *a->name[job]; \
  } else { \
    LOAD_LANES(name##_lanes, a->name[job] + first, 1, count); \
  }
#define COMMIT(name) STORE_LANES(a->name[job] + first, name##_lanes, 1, count);
#define READ_LANE(name) name##_decode(name##_lanes.at[IS_SINGLE(name) ? 0 : lane])
#define WRITE_LANE(name, value) name##_lanes.at[lane] = name##_encode(value)
#define ACCUMULATE(term, same) if (lane < count) sum += term

KERNEL {
  FOR_EACH_BLOCK(tile, a->tiles) {
    int job = 0;
    UNROLL for (int half = JOBS / 2; half > 0; half /= 2) {
      if (tile >= a->first_tile[job + half]) job += half;
    }
    const idx first = ((tile - a->first_tile[job]) * THREAD_COUNT + THREAD_INDEX) * LANES;
    const int count = MIN(LANES, a->len[job] - first);
#if SUMS
    partials_sum_t sum = 0;
#endif
    if (count > 0) {
      INPUTS(DECLARE)
      OUTPUTS(DECLARE)
      INPUTS(FETCH)
      FOR_LANES(lane, count) { PROGRAM(READ_LANE, WRITE_LANE) }
      OUTPUTS(COMMIT)
    }
#if SUMS
    BLOCK_SUM(partials_sum_t, sum);
    if (THREAD_INDEX == 0) STORE(partials, tile, sum);
#endif
  }
}
