// Runs STAGES: sweeps over each line, with the values that a whole line shares computed in between.
//
// A thread moves LANES neighbours in memory at a step, and has DEPTH steps in flight. The lanes lie
// ALONG one line, or else on as many lines. A HELD line is loaded once for all its sweeps.
//
// Parts that go BACKWARD take turns from the end of their line to its start. So they begin with what
// was written last and end with what is read next, which caches hold.

#define OWN (ALONG ? 1 : LANES)
#define FOR_OWN FOR_FIXED(own, OWN)
#define HAS(mask, name) (mask >> name##_number & 1)

DEVICE idx dot(const idx *coordinate, const idx *stride, int rank) {
  idx offset = 0;
  FOR_FIXED(axis, rank) offset += coordinate[axis] * stride[axis];
  return offset;
}

// The innermost axis comes first.
DEVICE void unravel(idx *coordinate, idx position, const idx *extent, int rank) {
  FOR_FIXED(axis, rank) coordinate[axis] = axis + 1 < rank ? split(&position, extent[axis]) : position;
}

// The last kept coordinate is the part of the line.
#define OPEN(name) const idx name##_first = dot(kept, a->name##_kept, KEPT_RANK + 1);
#define AT_TURN(name) (a->name + name##_first + dot(along[turn], a->name##_along, LINE_RANK))

// A turn past the end loads the last step again, so that no branch stands between the loads.
#define LOCATE(step) \
  idx along[DEPTH][LINE_RANK]; \
  int is_real[DEPTH]; \
  FOR_FIXED(turn, DEPTH) { \
    is_real[turn] = (step) + turn * width < end; \
    const idx position = MIN((step) + turn * width, a->steps - 1); \
    unravel(along[turn], BACKWARD ? a->steps - 1 - position : position, a->along, LINE_RANK); \
  }
#define LOAD_TURNS(name) \
  LANES_OF(name##_stored) name##_lanes[DEPTH]; \
  FOR_FIXED(turn, DEPTH) { \
    const name##_stored *first = AT_TURN(name); \
    if (HAS(PACKED_INPUTS, name)) { \
      LOAD_WHOLE(name##_lanes[turn], first); \
    } else { \
      FOR_FIXED(lane, LANES) name##_lanes[turn].at[lane] = first[HAS(UNIFORM_INPUTS, name) ? 0 : lane * a->name##_lane[0]]; \
    } \
  }

#if HELD
#define BEGIN_SWEEP {
#define FETCH(name)
#else
#define BEGIN_SWEEP for (idx step = begin; step < end; step += DEPTH * width * (BACKWARD ? a->parts : 1)) { LOCATE(step)
#define FETCH LOAD_TURNS
#endif
#define BEGIN_TURN FOR_FIXED(turn, DEPTH) if (is_real[turn]) {
#define BEGIN_LANE FOR_FIXED(lane, LANES) { const int own = ALONG ? 0 : lane;

#define READ_LANE(name) name##_decode(name##_lanes[turn].at[lane])
#define DECLARE(name) LANES_OF(name##_stored) name##_lanes;
#define WRITE_LANE(name, value) name##_lanes.at[lane] = name##_encode(value);
#define COMMIT(name) \
  if (HAS(PACKED_OUTPUTS, name)) { \
    STORE_WHOLE(AT_TURN(name), name##_lanes); \
  } else { \
    FOR_FIXED(lane, LANES) AT_TURN(name)[lane * a->name##_lane[0]] = name##_lanes.at[lane]; \
  }

#define PER_LINE(T, value, expression) T value[OWN]; FOR_OWN value[own] = expression;
#define READ_LINE(name) LOAD(name, name##_first + (HAS(UNIFORM_INPUTS, name) ? 0 : own * a->name##_lane[0]))
#define WRITE_LINE(name, value) \
  if (line < a->lines && place == 0) FOR_OWN STORE(name, name##_first + own * a->name##_lane[0], value);

#define NEUTRAL_Sum 0
#define NEUTRAL_Max (-INFINITE)
#define NEUTRAL_Min INFINITE
#define COMBINE_Sum PLUS
#define COMBINE_Max(one, other) ((other) > (one) || IS_NAN(other) ? (other) : (one))
#define COMBINE_Min(one, other) ((other) < (one) || IS_NAN(other) ? (other) : (one))
#define BEGIN_FOLD(fold, Kept, T, value) Kept value##_kept[OWN]; FOR_OWN value##_kept[own] = NEUTRAL_##fold;
#define FOLD(fold, Kept, T, value, term) value##_kept[own] = COMBINE_##fold(value##_kept[own], term);
#define END_FOLD(fold, Kept, T, value) \
  REDUCE_EACH(Kept, value##_kept, OWN, COMBINE_##fold, across, across * width); \
  PER_LINE(T, value, value##_kept[own])

KERNEL {
  // `across` adjacent threads take different lines, and `width` threads share one.
  const int across = ALONG ? 1 : a->across, width = a->width;
  const int place = THREAD_INDEX / across & (width - 1);
  FOR_EACH_BLOCK(block, a->tiles * a->parts) {
    idx part = block, kept[KEPT_RANK + 1];
    const idx tile = split(&part, a->tiles);
    const idx line = tile * (THREAD_COUNT / width) + (THREAD_INDEX & -(across * width)) / width + (THREAD_INDEX & (across - 1));
    // Past the last line, a thread only keeps others company.
    unravel(kept, MIN(line, a->lines - 1), a->kept, KEPT_RANK);
    kept[KEPT_RANK] = part;
    const idx begin = part * (BACKWARD ? DEPTH * width : a->part_steps) + place;
    const idx end = line >= a->lines ? 0 : BACKWARD ? a->steps : MIN((part + 1) * a->part_steps, a->steps);
    INPUTS(OPEN)
    OUTPUTS(OPEN)
#if HELD
    LOCATE(begin)
    INPUTS(LOAD_TURNS)
#endif
    STAGES
  }
}
