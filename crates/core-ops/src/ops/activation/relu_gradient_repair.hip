// A vendor's relu gradient multiplies by 0 or 1 where Burn selects. The two differ where the
// gradient is not finite, which shows as NaN, where the relu's value is NaN, and in the sign of zero.

KERNEL {
  FOR_EACH(i, a->count) {
    const kept_t kept = LOAD(kept, i), computed = LOAD(result, i);
    if (kept <= 0) {
      if (f32_to_bits(computed) != 0) STORE(result, i, 0);
    } else if (IS_NAN(computed) || IS_NAN(kept)) {
      STORE(result, i, LOAD(grad, i));
    }
  }
}
