// A hidden score has a weight of zero, and zero times a non-finite number is NaN. The flash kernels
// skip tiles that are hidden whole, so this one writes the NaN that they miss.
//
// Each of their results sums rows of a *factor*, and a block looks at a RUN of those. A result's row
// that sees one shows whether it is finite, so with a causal mask no factor has to be read.

typedef query_stored Stored;

DEVICE int is_hidden(const Args *a, Head at, idx line, idx key) {
  return key - QUERY_OF(line) > a->lead || is_masked(a, at, line, key);
}

// `of_keys` says that the result has a row for each key, and the factor one for each line. Unless it
// `has_weights`, the factor meets the scores' gradients.
DEVICE void spread(const Args *a, Head at, idx first, int of_keys, int has_weights, idx columns,
                   const Stored *factor, const idx *factor_stride, Stored *result, const idx *result_stride) {
#define CELL(tensor, is_key, row, column) \
  tensor[((is_key) ? key_row(a, tensor##_stride, at, row) : query_row(a, tensor##_stride, at, row)) + (column) * tensor##_stride[3]]
#define FACTOR(met, column) query_decode(CELL(factor, !of_keys, met, column))
#define RESULT(own, column) CELL(result, of_keys, own, column)
#define HIDES(own, met) is_hidden(a, at, of_keys ? met : own, of_keys ? own : met)
#define STATISTIC(line, which) a->statistics[2 * line_number(a, at, line) + which]
  const idx owned = of_keys ? a->keys : a->lines, run = MIN(RUN, (of_keys ? a->lines : a->keys) - first);
  const idx witness = of_keys ? 0 : owned - 1;
  if (run <= 0) return;

  // A line whose total is NaN has that weight for every key.
  int lost_lines = 0, suspects = 0;
  FOR_EACH_THREAD(row, run) {
    if (of_keys && has_weights) lost_lines |= IS_NAN(STATISTIC(first + row, 1));
    suspects |= HIDES(witness, first + row);
  }
  FOR_EACH_THREAD(column, columns) suspects |= !IS_FINITE(query_decode(RESULT(witness, column)));
  BLOCK_SUMS(int, lost_lines, suspects);
  int non_finite = 0;
  if (suspects) {
    FOR_EACH_THREAD(cell, run * columns) non_finite |= !IS_FINITE(FACTOR(first + cell / columns, cell % columns));
    BLOCK_SUM(int, non_finite);
  }
  if (!lost_lines && !non_finite) return;

  ROLLED FOR_EACH_THREAD(cell, owned * columns) {
    const idx own = cell / columns, column = cell % columns;
    if (IS_NAN(query_decode(RESULT(own, column)))) continue;
    int is_nan = lost_lines;
    ROLLED for (idx met = first; met < first + run && !is_nan; met++) {
      is_nan = !IS_FINITE(FACTOR(met, column)) && HIDES(own, met) && !(has_weights && FILL_COUNTS(STATISTIC(of_keys ? met : own, 0)));
    }
    if (is_nan) RESULT(own, column) = query_encode(NOT_A_NUMBER);
  }
}

#define SPREAD(of_keys, has_weights, columns, factor, result) \
  spread(a, at, first, of_keys, has_weights, a->columns, a->factor, a->factor##_stride, a->result, a->result##_stride)

#if BIASED
// A bias of NaN or ∞ makes NaN of a hidden score too, and so of each line that it is added to.
DEVICE void lose_lines(const Args *a, idx element) {
  idx own[4];
  FOR_FIXED(back, 4) own[3 - back] = split(&element, a->bias_extent[3 - back]);
  if (LOAD(bias, own[0] * a->bias_stride[0] + own[1] * a->bias_stride[1] + own[2] * a->bias_stride[2] + own[3] * a->bias_stride[3]) < INFINITE) return;
  FOR_ROLLED(copy, a->copies[0] * a->copies[1] * a->copies[2]) {
    idx rest = copy, place[3];
    FOR_FIXED(axis, 3) place[axis] = own[axis] + split(&rest, a->copies[axis]);
    const Head at = {place[0], place[1] / a->sharing};
    const idx line = place[2] * a->sharing + place[1] % a->sharing;
    if (IS_NAN(STATISTIC(line, 1))) continue;
    STATISTIC(line, 1) = NOT_A_NUMBER;
    FOR_ROLLED(column, a->width) STORE(output, query_row(a, a->output_stride, at, line) + column, NOT_A_NUMBER);
  }
}
#endif

KERNEL {
  FOR_EACH_BLOCK(item, a->items) {
    idx rest = item;
    const idx result = split(&rest, RESULTS), first = split(&rest, a->runs) * RUN;
    Head at;
    at.head = split(&rest, a->key_heads);
    at.sample = rest;
#if RESULTS == 1
    SPREAD(0, 1, width, value, output);
#else
    if (result == 0) SPREAD(0, 0, depth, key, query_grad);
    if (result == 1) SPREAD(1, 0, depth, query, key_grad);
    if (result == 2) SPREAD(1, 1, width, output_grad, value_grad);
#endif
  }
#if BIASED
  FOR_EACH(element, a->biases) lose_lines(a, element);
#endif
}
