// A packed product of floats, in square tiles through shared memory. Each element adds its terms in
// the order of k, so its bits depend neither on where it lies nor on how many rows there are.

// A cell is two rows by two columns.
#define LANES 2
#define CELLS (SIDE * SIDE / 4)
#define OWN(count) (((count) + THREAD_COUNT - 1) / THREAD_COUNT)
#define FOR_OWN(i, at, count) \
  FOR_FIXED(i, OWN(count)) for (int at = i * THREAD_COUNT + THREAD_INDEX, once_ = at < (count); once_; once_ = 0)

// Neighbouring threads take neighbouring memory, which runs along k or across it.
#define K_OF(operand, at) (operand##_RUNS_ALONG_K ? (at) % SIDE : (at) / SIDE)
#define LINE_OF(operand, at) (operand##_RUNS_ALONG_K ? (at) / SIDE : (at) % SIDE)
#define FETCH(operand, first_line, lines, first_k) FOR_OWN(i, at, SIDE * SIDE) { \
    const idx line = first_line + LINE_OF(operand, at), k = first_k + K_OF(operand, at); \
    const idx offset = operand##_RUNS_ALONG_K ? line * a->operand##_leading + k : k * a->operand##_leading + line; \
    next_##operand[i] = line < lines && k < a->depth ? LOAD(operand, batch * a->operand##_batch_stride + offset) : 0; \
  }
#define SHARE(operand) FOR_OWN(i, place, SIDE * SIDE) \
  operand##_tile[K_OF(operand, place)][LINE_OF(operand, place) / 2].at[LINE_OF(operand, place) % 2] = next_##operand[i]

typedef LANES_OF(out_sum_t) Pair;

KERNEL {
  // One more pair spreads a column over the banks.
  SHARED Pair lhs_tile[SIDE][SIDE / 2 + 1], rhs_tile[SIDE][SIDE / 2 + 1];
  FOR_EACH_BLOCK(tile, a->tiles) {
    idx batch = tile;
    const idx left = split(&batch, (a->columns - 1) / SIDE + 1) * SIDE, top = split(&batch, (a->rows - 1) / SIDE + 1) * SIDE;
    out_sum_t sums[OWN(CELLS)][4] = {{0}}, next_lhs[OWN(SIDE * SIDE)], next_rhs[OWN(SIDE * SIDE)];
    // The next terms are on their way while these are added.
    ROLLED for (idx first = 0; first < a->depth + SIDE; first += SIDE) {
      FETCH(lhs, top, a->rows, first);
      FETCH(rhs, left, a->columns, first);
      if (first > 0) FOR_OWN(i, cell, CELLS) FOR_FIXED(k, SIDE) {
        const Pair rows = lhs_tile[k][cell / (SIDE / 2)], columns = rhs_tile[k][cell % (SIDE / 2)];
        FOR_FIXED(at, 4) sums[i][at] = MULTIPLY_ADD(rows.at[at / 2], columns.at[at % 2], sums[i][at]);
      }
      BARRIER();
      SHARE(lhs);
      SHARE(rhs);
      BARRIER();
    }
    FOR_OWN(i, cell, CELLS) FOR_FIXED(at, 4) {
      const idx row = top + cell / (SIDE / 2) * 2 + at / 2, column = left + cell % (SIDE / 2) * 2 + at % 2;
      if (row < a->rows && column < a->columns) STORE(out, (batch * a->rows + row) * a->columns + column, sums[i][at]);
    }
  }
}
