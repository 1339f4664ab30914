KERNEL {
  FOR_EACH(i, a->count) {
    idx line = i;
    const idx first = split(&line, a->line_bytes) * (8 / BITS);
    u32 byte = 0;
    FOR_FIXED(place, 8 / BITS) if (first + place < a->line_values) {
      byte |= ((u32)GET(values, line * a->line_values + first + place) & ((1 << BITS) - 1)) << place * BITS;
    }
    STORE(bytes, i, (i8)byte);
  }
}
