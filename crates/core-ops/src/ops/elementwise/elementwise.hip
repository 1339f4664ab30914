// Runs PROGRAM on every element. A thread takes LANES neighbours along the innermost axis, which is
// axis 0 here. It reads all inputs before it writes, so an output may replace an input.

DEVICE idx position(const idx *coordinate, const idx *stride) {
  idx offset = 0;
  UNROLL for (int axis = 0; axis < RANK; axis++) offset += coordinate[axis] * stride[axis];
  return offset;
}

#define DECLARE(name) LANES_OF(name##_stored) name##_lanes;
#define FIRST_OF(name) (a->name + position(coordinate, a->name##_stride))
// PACKED lanes are all filled, adjacent and aligned, which leaves half as much to compile.
#if PACKED
#define FETCH(name) LOAD_WHOLE(name##_lanes, a->name + coordinate[0]);
#define COMMIT(name) STORE_WHOLE(a->name + coordinate[0], name##_lanes);
#else
#define FETCH(name) \
  const name##_stored *name##_first = FIRST_OF(name); \
  LOAD_LANES(name##_lanes, name##_first, a->name##_stride[0], count);
#define COMMIT(name) \
  name##_stored *name##_first = FIRST_OF(name); \
  STORE_LANES(name##_first, name##_lanes, a->name##_stride[0], count);
#endif
#define READ_LANE(name) name##_decode(name##_lanes.at[lane])
#define WRITE_LANE(name, value) name##_lanes.at[lane] = name##_encode(value)

KERNEL {
  ROLLED FOR_EACH(chunk, a->chunks) {
    idx coordinate[RANK], rest = chunk;
    UNROLL for (int axis = 0; axis < RANK; axis++) {
      if (!PACKED && axis + 1 < a->rank) {
        coordinate[axis] = split(&rest, a->extent[axis]);
      } else {
        coordinate[axis] = rest;
        rest = 0;
      }
    }
    coordinate[0] *= LANES;
    const int count = MIN(LANES, a->row - coordinate[0]);

    INPUTS(DECLARE)
    OUTPUTS(DECLARE)
    INPUTS(FETCH)
    FOR_LANES(lane, count) { PROGRAM(READ_LANE, WRITE_LANE) }
    OUTPUTS(COMMIT)
  }
}
