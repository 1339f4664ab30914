// Adds up the tiles' sums of each job of `horizontal.hip`.

KERNEL {
  FOR_EACH_BLOCK(job, a->jobs) {
    const idx first = a->first_tile[job], end = job + 1 < a->jobs ? a->first_tile[job + 1] : a->tiles;
    partials_sum_t sum = 0;
    FOR_EACH_THREAD(tile, end - first) sum += LOAD(partials, first + tile);
    BLOCK_SUM(partials_sum_t, sum);
    if (THREAD_INDEX == 0) *a->totals[job] = totals_encode((totals_t)sum);
  }
}
