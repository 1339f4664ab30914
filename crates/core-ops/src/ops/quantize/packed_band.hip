// Writes a band of the weights as floats, line by line. It starts where a piece does.

#undef LANES
#define LANES PIECE
typedef LANES_OF(out_stored) Floats;

KERNEL {
  FOR_EACH(item, a->band[0] * a->line_pieces) {
    idx line = item;
    const idx start = split(&line, a->line_pieces) * PIECE, first = a->corner[1] + start;
    const Piece piece = read_piece(a, a->corner[0] + line, first);
    Floats floats;
    FOR_FIXED(place, PIECE) floats.at[place] = out_encode(value_of(a, &piece, first, place) * piece.scale);
    out_stored *target = a->out + line * a->band[1] + start;
    if (PIECE_BYTES > 1) STORE_WHOLE(target, floats);
    else FOR_FIXED(place, PIECE) if (start + place < a->band[1]) target[place] = floats.at[place];
  }
}
