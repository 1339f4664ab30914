// Scattered values whose magnitudes lie between `least` and `most`, the same in every run.

KERNEL {
  ROLLED FOR_EACH(i, a->count) {
    u64 bits = ((u64)i + ((u64)a->seed << 40)) * 0x9e3779b97f4a7c15ull;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ull;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebull;
    const f32 magnitude = a->least + (a->most - a->least) * ((u32)(bits >> 40) / 16777216.0f);
    STORE(out, i, a->is_signed && (bits >> 39 & 1) ? -magnitude : magnitude);
  }
}
