// Joins the results of blocks that have each taken a part of the keys. A team takes each element.

#define PART (THREAD_INDEX % TEAM + turn * TEAM)
#define FOR_PARTS(turn) FOR_FIXED(turn, TURNS) if (PART < a->parts)

KERNEL {
  FOR_EACH_BLOCK(group, (a->part_lines * a->width - 1) / (THREAD_COUNT / TEAM) + 1) {
    // Past the end, a team repeats the last element.
    idx number = MIN(group * (THREAD_COUNT / TEAM) + THREAD_INDEX / TEAM, a->part_lines * a->width - 1);
    const idx column = split(&number, a->width);
    idx position = number;
    const idx line = split(&position, a->lines);
    Head at;
    at.head = split(&position, a->key_heads);
    at.sample = position;

    const f32 *statistics = a->part_statistics + 2 * number;
    const f32 *means = a->part_outputs + query_row(a, a->part_outputs_stride, at, line) + column;
    // All reads come first, so that they wait together.
    f32 levels[TURNS], inverse_totals[TURNS], own_means[TURNS];
    FOR_FIXED(turn, TURNS) {
      const idx first = MIN(PART, a->parts - 1) * a->part_lines;
      levels[turn] = statistics[2 * first];
      inverse_totals[turn] = statistics[2 * first + 1];
      own_means[turn] = means[first * a->width];
    }
    f32 most = -INFINITE, total = 0, sum = 0;
    FOR_PARTS(turn) most = GREATER(most, levels[turn]);
    REDUCE_THREADS(f32, most, GREATER, 1, TEAM);
    FOR_PARTS(turn) {
      const f32 weight = inverse_totals[turn] == 0 ? 0 : WEIGHT(levels[turn], FINITE_MOST(most)) / inverse_totals[turn];
      total += weight;
      sum += weight * own_means[turn];
    }
    REDUCE_THREADS(f32, total, PLUS, 1, TEAM);
    REDUCE_THREADS(f32, sum, PLUS, 1, TEAM);
    if (THREAD_INDEX % TEAM != 0) continue;
    STORE(output, query_row(a, a->output_stride, at, line) + column, total == 0 ? sum * a->without_keys : sum / total);
    if (column == 0) {
      a->statistics[2 * number] = most;
      a->statistics[2 * number + 1] = total == 0 ? a->without_keys : 1 / total;
    }
  }
}
