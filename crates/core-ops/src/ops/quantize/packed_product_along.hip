// A line is a column of the weights. A team takes LINES_AT_ONCE of them whole.

KERNEL {
  FOR_EACH_BLOCK(item, a->items) {
    idx turn = item;
    const idx first_row = split(&turn, a->groups) * ROWS, first_line = (turn * TEAMS + THREAD_INDEX / TEAM) * LINES_AT_ONCE;
    f32 sums[LINES_AT_ONCE][ROWS];
    FOR_FIXED(line, LINES_AT_ONCE) FOR_FIXED(row, ROWS) sums[line][row] = 0;

    for (idx first = MEMBER * PIECE; first < a->len; first += TEAM * PIECE) {
      Piece pieces[LINES_AT_ONCE];
      f32 dots[LINES_AT_ONCE][ROWS];
      FOR_FIXED(line, LINES_AT_ONCE) {
        pieces[line] = read_piece(a, MIN(first_line + line, a->lines - 1), first);
        FOR_FIXED(row, ROWS) dots[line][row] = 0;
      }
      FOR_FIXED(place, PIECE) if (PIECE_BYTES > 1 || first + place < a->len) FOR_FIXED(row, ROWS) {
        const f32 factor = X(first_row + row, first + place);
        FOR_FIXED(line, LINES_AT_ONCE) dots[line][row] = MULTIPLY_ADD(factor, value_of(a, &pieces[line], first, place), dots[line][row]);
        if (place % 4 == 3) KEEP_ORDER();
      }
      FOR_FIXED(line, LINES_AT_ONCE) FOR_FIXED(row, ROWS) sums[line][row] = MULTIPLY_ADD(dots[line][row], pieces[line].scale, sums[line][row]);
    }

    FOR_FIXED(line, LINES_AT_ONCE) FOR_FIXED(row, ROWS) {
      f32 total = sums[line][row];
      REDUCE_THREADS(f32, total, PLUS, 1, TEAM);
      if (MEMBER == 0 && first_line + line < a->lines && first_row + row < a->x_shape[0]) {
        STORE(out, (first_row + row) * a->lines + first_line + line, total);
      }
    }
  }
}
