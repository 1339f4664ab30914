// Sharing out the lines of a tensor among blocks, threads and lanes. See mod.rs.

// PACKED lanes are all filled, adjacent and aligned, and a line's steps have at most two axes.
#if PACKED
#define RESIDENT_BLOCKS 4
#define IS_ALONG (PACKED == 1)
#else
#define IS_ALONG a->lanes_along
#endif

// What one thread does of one tile.
typedef struct {
  idx line;        // The position in each operand's walk over the lines.
  idx result;      // The number of the thread's first line.
  idx part;
  idx begin, end;  // The steps of the part.
  int place;       // Which of the `width` threads on the line this is.
  int lanes;       // Lanes that may hold something.
  int lines;       // Lines that the thread works on. Past the last line it only keeps others company.
} Share;

DEVICE Share share_of(const Args *a, idx tile) {
  Share share;
  share.part = a->parts > 1 ? split(&tile, a->parts) : 0;
  share.begin = share.part * a->part_steps;
  share.end = MIN(share.begin + a->part_steps, a->steps);

  const int across = a->across, group = a->across * a->width;
  share.place = THREAD_INDEX % group / across;
  const idx line = tile * a->tile_lines + THREAD_INDEX / group * across + THREAD_INDEX % across;
  share.line = share.result = MIN(line, a->lines - 1);
  share.lanes = PACKED ? LANES : MAX(1, MIN(LANES, a->run));
  share.lines = 1;
  if (!IS_ALONG) {
    const idx first = split(&share.result, a->chunks) * LANES;
    share.result = share.result * a->run + first;
    share.lanes = share.lines = PACKED ? LANES : MIN(LANES, a->run - first);
  }
  if (line >= a->lines) share.lines = 0;
  return share;
}

// How many lanes a step fills.
DEVICE int lanes_at(const Args *a, const Share *share, idx step) {
  if (PACKED || !IS_ALONG) return share->lanes;
  if (a->run % LANES == 0) return LANES;
  const idx chunk = step < a->chunks ? step : split(&step, a->chunks);
  return MIN(LANES, a->run - chunk * LANES);
}

#define FOR_EACH_STEP(step) \
  for (idx step = share.lines > 0 ? share.begin + share.place : share.end; step < share.end; step += a->width)
#define FOR_FILLED(lane, count) FOR_LANES(lane, count) if (lane < (count))

// A walk of at most two axes, with no branch to stand between loads.
DEVICE idx short_walk(const Walk *walk, idx i) {
  const idx inner = split(&i, walk->shape[0]);
  return inner * walk->stride[0] + i * walk->stride[1];
}
#define STEP_OFFSET(name, step) (PACKED ? short_walk(&a->name##_step_of_walk, step) : OFFSET(name##_step_of, step))

// OPEN finds the thread's line in an operand. FETCH and COMMIT move one step of it.
#define OPEN(name) \
  const idx name##_line = OFFSET(name##_line_of, share.line); \
  LANES_OF(name##_stored) name##_lanes
#define FETCH(name, step, count) \
  do { \
    const name##_stored *first_ = a->name + name##_line + STEP_OFFSET(name, step); \
    if (PACKED) { LOAD_WHOLE(name##_lanes, first_); } else { LOAD_LANES(name##_lanes, first_, a->name##_lane_stride[0], count); } \
  } while (0)
#define COMMIT(name, step, count) \
  do { \
    name##_stored *first_ = a->name + name##_line + OFFSET(name##_step_of, step); \
    STORE_LANES(first_, name##_lanes, a->name##_lane_stride[0], count); \
  } while (0)
#define READ_LANE(name, lane) name##_decode(name##_lanes.at[lane])
#define WRITE_LANE(name, lane, value) name##_lanes.at[lane] = name##_encode(value)

// Combines `values[LANES]` over the whole line, and leaves each lane with its line's result.
// Every thread of the block must get here.
#define COMBINE_LINE(T, values, combine) \
  if (PACKED && !IS_ALONG) { \
    REDUCE_EACH(T, values, LANES, combine, a->across, a->across * a->width); \
  } else { \
    if (IS_ALONG) { \
      FOR_FILLED(lane, share.lanes) if (lane > 0) values[0] = combine(values[0], values[lane]); \
    } \
    FOR_LANES(lane, share.lanes) { \
      if (IS_ALONG && lane > 0) { \
        values[lane] = values[0]; \
      } else { \
        REDUCE_THREADS(T, values[lane], combine, a->across, a->across * a->width); \
      } \
    } \
  }
