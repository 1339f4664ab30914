// Joins the results of blocks that have each taken a part of the keys. A team takes each element.

#define FOR_PARTS(part) for (idx part = THREAD_INDEX % TEAM; part < a->parts; part += TEAM)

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
    f32 most = -INFINITE, total = 0, sum = 0;
    FOR_PARTS(part) most = GREATER(most, statistics[2 * part * a->part_lines]);
    REDUCE_THREADS(f32, most, GREATER, 1, TEAM);
    FOR_PARTS(part) {
      const f32 *own = statistics + 2 * part * a->part_lines;
      const f32 weight = own[1] == 0 ? 0 : WEIGHT(own[0], FINITE_MOST(most)) / own[1];
      total += weight;
      sum += weight * means[part * a->part_lines * a->width];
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
