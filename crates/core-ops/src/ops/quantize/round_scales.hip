// Rounds each scale up to a value that the scales' format holds.

DEVICE f32 round_up(const Args *a, f32 scale) {
  if (scale <= a->least) return a->least;
  if (scale >= a->greatest) return a->greatest;
  if (scale < a->least_normal) return MATH(ceil, scale / a->subnormal_step) * a->subnormal_step;
  return f32_from_bits((f32_to_bits(scale) + a->spare_bits) & ~a->spare_bits);
}

KERNEL {
  FOR_EACH(i, a->len) {
    const f32 asked = GET(given, i), scale = round_up(a, asked);
    STORE(scales, i, !(asked < INFINITE) ? NOT_A_NUMBER : scale > 0 ? scale : round_up(a, 0x1p-126f));
  }
}
