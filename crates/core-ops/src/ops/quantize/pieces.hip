// A thread reads a PIECE of adjacent values of a packed line, and multiplies it with ROWS rows.

#define TEAMS (THREAD_COUNT / TEAM)
#define MEMBER (THREAD_INDEX % TEAM)
#define PIECE_BYTES (PIECE * BITS / 8)
#define LANES ((PIECE_BYTES + 3) / 4)
// Rows past the last repeat it, and are not stored.
#define X(row, k) LOAD(x, MIN(row, a->x_shape[0] - 1) * a->x_stride[0] + (k) * a->x_stride[1])

typedef LANES_OF(u32) PieceWords;
typedef struct { PieceWords words; f32 scale; const f32 *scales; } Piece;

DEVICE f32 scale_at(const Args *a, const f32 *scales, idx position) {
  const f32 scale = scales[(idx)((uidx)position / (uidx)a->block[1]) * a->scales_stride[1]];
#if HAS_GLOBAL
  return LOAD(global_scale, 0) * scale;
#else
  return scale;
#endif
}

DEVICE Piece read_piece(const Args *a, idx line, idx first) {
  Piece piece;
  const i8 *bytes = a->bytes + line * a->line_bytes + first / (8 / BITS);
#if PIECE_BYTES == 1
  piece.words.at[0] = (u8)*bytes;
#else
  LOAD_WHOLE(piece.words, bytes);
#endif
  piece.scales = a->scales + (BLOCKS_SPAN_LINES ? (idx)((uidx)line / (uidx)a->block[0]) : line) * a->scales_stride[0];
  piece.scale = SHARES_SCALE ? scale_at(a, piece.scales, first) : 1;
  return piece;
}

// A value, over the scale that its piece shares. Its bits are laid into the fraction of a power of
// two, since GPUs convert integers slowly.
DEVICE f32 value_of(const Args *a, const Piece *piece, idx first, int place) {
  const int bit = place * BITS % 16;
  const u32 half = piece->words.at[place * BITS / 32] >> (place * BITS & 16);
  // The bits of that power plus the sign bit's worth. As a constant, it would take an instruction of its own.
  const u32 zero = a->zeros[bit / BITS];
  const f32 value = f32_from_bits((half & ((1u << BITS) - 1) << bit) ^ zero) - f32_from_bits(zero);
  return SHARES_SCALE ? value : value * scale_at(a, piece->scales, MIN(first + place, a->len - 1));
}
