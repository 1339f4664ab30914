// The running fold of each line. `totals` holds the running fold at the end of each part.

// Of the threads on a line: what those before this one hold, and what all of them hold.
typedef struct { Fold before, all; } Scanned;

// Every thread of the block must get here.
DEVICE Scanned scan_threads(const Args *a, Fold own) {
  Scanned scanned = {NEUTRAL, own};
#if !ON_HOST
  const int group = a->across * a->width;
  int step = a->across;
  for (; step < group && step < WAVE_WIDTH; step *= 2) {
    const Fold other = shuffle_xor<Fold>(scanned.all, step);
    if (THREAD_INDEX & step) scanned.before = combine(other, scanned.before);
    scanned.all = combine(scanned.all, other);
  }
  if (step < group) {
    SHARED Fold waves[THREAD_COUNT];
    waves[THREAD_INDEX] = scanned.all;
    BARRIER();
    const int base = THREAD_INDEX & ~(group - step);
    scanned.all = NEUTRAL;
    for (int thread = base; thread < base + group; thread += step) {
      if (thread == THREAD_INDEX) scanned.before = combine(scanned.all, scanned.before);
      scanned.all = combine(scanned.all, waves[thread]);
    }
    BARRIER();
  }
#endif
  return scanned;
}

KERNEL {
  FOR_EACH_BLOCK(tile, a->tiles) {
    const Share share = share_of(a, tile);
    OPEN(x);
    OPEN(y);
    Fold carried[LANES];
    FOR_LANES(lane, share.lanes) {
      carried[lane] = NEUTRAL;
      if (share.part > 0 && lane < share.lines) {
        carried[lane] = LOAD(totals, (share.part - 1) * a->results + share.result + lane);
      }
    }

    for (idx round = share.begin; round < share.end; round += a->width) {
      const idx step = round + share.place;
      const int count = step < share.end && share.lines > 0 ? lanes_at(a, &share, step) : 0;
      if (count > 0) FETCH(x, step, count);
      Fold own[LANES];
      FOR_LANES(lane, count) own[lane] = lane < count ? LIFT(READ_LANE(x, lane)) : NEUTRAL;

      if (a->lanes_along) {
        Fold running = NEUTRAL;
        FOR_LANES(lane, count) own[lane] = running = combine(running, own[lane]);
        const Scanned scanned = scan_threads(a, running);
        const Fold before = combine(carried[0], scanned.before);
        FOR_LANES(lane, count) WRITE_LANE(y, lane, (y_t)combine(before, own[lane]));
        carried[0] = combine(carried[0], scanned.all);
      } else {
        FOR_LANES(lane, count) {
          const Scanned scanned = scan_threads(a, own[lane]);
          WRITE_LANE(y, lane, (y_t)combine(combine(carried[lane], scanned.before), own[lane]));
          carried[lane] = combine(carried[lane], scanned.all);
        }
      }
      if (count > 0) COMMIT(y, step, count);
    }
  }
}
