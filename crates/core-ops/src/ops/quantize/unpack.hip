KERNEL {
  FOR_EACH(i, a->count) {
    idx line = i;
    const idx first = split(&line, a->line_bytes) * (8 / BITS);
    const u32 byte = GET(bytes, i);
    FOR_FIXED(place, 8 / BITS) if (first + place < a->line_values) {
      STORE(values, line * a->line_values + first + place, (i32)(byte << (32 - BITS - place * BITS)) >> (32 - BITS));
    }
  }
}
