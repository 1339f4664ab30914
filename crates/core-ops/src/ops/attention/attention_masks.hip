// Sums the masks up, so that the other kernels skip what they hide and read them only at their edges.

#define AT_ONCE MIN(16, BLOCK_LINES * STEP / THREAD_COUNT)
#define EITHER(one, other) ((one) | (other))

KERNEL {
  FOR_EACH_BLOCK(word, a->words) {
    idx position = word;
    const idx step = split(&position, a->steps), block = split(&position, a->blocks);
    Head at;
    at.head = split(&position, a->summed_heads);
    at.sample = position;
    u32 teams = 0;
    // Past the end a thread repeats the last, so that no branch stands between its loads.
    for (int first = 0; first < BLOCK_LINES * STEP; first += AT_ONCE * THREAD_COUNT) FOR_FIXED(turn, AT_ONCE) {
      const int score = first + turn * THREAD_COUNT + THREAD_INDEX;
      const int own = OWNS_KEYS ? score % BLOCK_LINES : score / STEP, other = OWNS_KEYS ? score / BLOCK_LINES : score % STEP;
      const idx owned = MIN(block * BLOCK_LINES + own, OWN_COUNT - 1), met = MIN(step * STEP + other, OTHER_COUNT - 1);
      const idx line = OWNS_KEYS ? met : owned, key = OWNS_KEYS ? owned : met;
      const int is_hidden = is_masked(a, at, line, key) != 0;
      teams |= ((is_hidden ? 0x100 : 1) | (is_hidden != IS_LATER(line, key)) << 16) << (owned - block * BLOCK_LINES) / TEAM_LINES;
    }
    REDUCE_THREADS(u32, teams, EITHER, 1, THREAD_COUNT);
    if (THREAD_INDEX == 0) a->summary[word] = teams;
  }
}
