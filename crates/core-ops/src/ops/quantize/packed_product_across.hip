// A line is a row of the weights. A block takes a strip of columns over a part of the lines.

KERNEL {
  SHARED f32 totals[ON_HOST ? 1 : TEAMS / 2][TEAM * PIECE + 1];
  FOR_EACH_BLOCK(item, a->items) {
    idx part = item;
    const idx first_row = split(&part, a->groups) * ROWS, strip = split(&part, a->strips) * TEAM * PIECE;
    const idx first = strip + MEMBER * PIECE, end = MIN((part + 1) * a->part_lines, a->lines);
    const int team = THREAD_INDEX / TEAM;
    f32 sums[ROWS][PIECE];
    FOR_FIXED(row, ROWS) FOR_FIXED(place, PIECE) sums[row][place] = 0;

    if (first < a->len) for (idx line = part * a->part_lines + team; line < end; line += TEAMS * LINES_AT_ONCE) {
      Piece pieces[LINES_AT_ONCE];
      f32 factors[LINES_AT_ONCE][ROWS];
      FOR_FIXED(turn, LINES_AT_ONCE) {
        const idx own = MIN(line + turn * TEAMS, end - 1);
        pieces[turn] = read_piece(a, own, first);
        FOR_FIXED(row, ROWS) factors[turn][row] = X(first_row + row, own);
      }
      FOR_FIXED(turn, LINES_AT_ONCE) if (line + turn * TEAMS < end) FOR_FIXED(place, PIECE) {
        const f32 value = value_of(a, &pieces[turn], first, place);
        FOR_FIXED(row, ROWS) sums[row][place] = MULTIPLY_ADD(factors[turn][row] * pieces[turn].scale, value, sums[row][place]);
      }
    }

    FOR_FIXED(row, ROWS) {
#if ON_HOST
      FOR_FIXED(place, PIECE) totals[0][place] = sums[row][place];
#else
      // Pairs of teams share a wave, which halves the shared memory.
      FOR_FIXED(place, PIECE) {
        const f32 sum = sums[row][place] + SHUFFLE_XOR(sums[row][place], TEAM);
        if (team % 2 == 0) totals[team / 2][place * TEAM + MEMBER] = sum;
      }
#endif
      BARRIER();
      FOR_EACH_THREAD(slot, TEAM * PIECE) {
        f32 total = 0;
        FOR_FIXED(pair, (TEAMS + 1) / 2) total += totals[pair][slot];
        const idx column = strip + slot % TEAM * PIECE + slot / TEAM;
        if (column < a->len && first_row + row < a->x_shape[0]) STORE(out, (part * a->x_shape[0] + first_row + row) * a->len + column, total);
      }
      BARRIER();
    }
  }
}
