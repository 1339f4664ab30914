// One row times one or two matrices, and then PROGRAM on each column. Its first inputs are the products.
// A block takes a strip of columns whole, so no sum needs a second launch. A team reads a few lines of it at a time.

#define STRIP (TEAM * LANES)
#define WAVES (THREAD_COUNT / WAVE)
#define MATRIX_THREADS (THREAD_COUNT / MATRICES)
#define TEAMS (MATRIX_THREADS / TEAM)

#define PRODUCT_OR_OPERAND(name) \
  (name##_number < MATRICES ? name##_decode(name##_encode(products[name##_number % MATRICES])) : LOAD(name, column))
#define WRITE(name, value) STORE(name, column, value)

typedef Lanes<u32, 4> Piece;

DEVICE f32 element(const Piece &piece, int lane) {
  const u32 word = piece.at[lane * 4 / LANES];
  return LANES == 4 ? f32_from_bits(word) : in0_decode((in0_stored)(word >> lane % 2 * 16));
}

KERNEL {
  SHARED f32 totals[WAVES][STRIP];
  ROLLED FOR_EACH_BLOCK(strip, a->strips) {
    const int member = THREAD_INDEX % TEAM;
    const in0_stored *matrix = a->in0;
#if MATRICES > 1
    if (THREAD_INDEX >= MATRIX_THREADS) matrix = a->in1;
#endif
    matrix += MIN(strip * STRIP + member * LANES, a->columns - LANES);
    f32 sums[LANES];
    FOR_FIXED(lane, LANES) sums[lane] = 0;

    const int team = THREAD_INDEX % MATRIX_THREADS / TEAM;
    ROLLED for (idx line = team * LINES_AT_ONCE; line < a->depth; line += TEAMS * LINES_AT_ONCE) {
      Piece factors[LINES_AT_ONCE / LANES], weights[LINES_AT_ONCE];
      FOR_FIXED(piece, LINES_AT_ONCE / LANES) LOAD_WHOLE(factors[piece], a->row + line + piece * LANES);
      FOR_FIXED(turn, LINES_AT_ONCE) LOAD_WHOLE(weights[turn], matrix + (line + turn) * a->leading);
      FOR_FIXED(turn, LINES_AT_ONCE) FOR_FIXED(lane, LANES) {
        sums[lane] = MULTIPLY_ADD(element(factors[turn / LANES], turn % LANES), element(weights[turn], lane), sums[lane]);
      }
    }

    UNROLL for (int step = TEAM; step < WAVE; step *= 2) FOR_FIXED(lane, LANES) sums[lane] += shuffle_xor(sums[lane], step);
    if (THREAD_INDEX % WAVE < TEAM) FOR_FIXED(lane, LANES) totals[THREAD_INDEX / WAVE][member * LANES + lane] = sums[lane];
    BARRIER();
    const idx column = strip * STRIP + THREAD_INDEX;
    if (THREAD_INDEX < STRIP && column < a->columns) {
      f32 products[MATRICES];
      FOR_FIXED(which, MATRICES) {
        products[which] = 0;
        FOR_FIXED(wave, WAVES / MATRICES) products[which] += totals[which * (WAVES / MATRICES) + wave][THREAD_INDEX];
      }
      PROGRAM(PRODUCT_OR_OPERAND, WRITE)
    }
    BARRIER();
  }
}
