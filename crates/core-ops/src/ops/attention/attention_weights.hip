// A team of adjacent threads takes each row. A query sees the keys up to `lead` past its own position.

#define ELEMENT(tensor, key) \
  LOAD(tensor, n * a->tensor##_stride[0] + head * a->tensor##_stride[1] + query * a->tensor##_stride[2] + \
                   (key) * a->tensor##_stride[3])

KERNEL {
  int team = ON_HOST ? 1 : a->team, teams = THREAD_COUNT / team, member = THREAD_INDEX % team;
  FOR_EACH_BLOCK(group, (a->rows + teams - 1) / teams) {
    // A team past the last row has no keys, and still takes part in the reductions.
    idx row = group * teams + THREAD_INDEX / team, keys = row < a->rows ? a->keys : 0;
    idx n = row, query = a->first_query + split(&n, a->queries), head = split(&n, a->heads);
    scores_t *scores = a->scores + MIN(row, a->rows) * a->keys;

    scores_t most = scores_lowest;
    for (idx key = member; key < keys; key += team) {
      scores_t score = scores[key] * a->scale;
      if (a->softcap > 0) score = a->softcap * MATH(tanh, score / a->softcap);
      if (key - query > a->lead) score = scores_lowest;
#if MASKED
      if (ELEMENT(mask, key)) score = scores_lowest;
#endif
#if BIASED
      score += ELEMENT(bias, key);
#endif
      scores[key] = score;
      most = MAX(score, most);
    }
    REDUCE_THREADS(scores_t, most, MAX, 1, team);

    scores_sum_t total = 0;
    for (idx key = member; key < keys; key += team) {
      scores[key] = scores[key] == scores_lowest ? 0 : MATH(exp, scores[key] - most);
      total += scores[key];
    }
    REDUCE_THREADS(scores_sum_t, total, PLUS, 1, team);

    scores_t factor = total == 0 ? 0 : 1 / total;
    for (idx key = member; key < keys; key += team) scores[key] *= factor;
  }
}
