// Sets the verdict if an element is further from the expected one than the tolerance, or if only one
// of the two is NaN or a given infinity.

KERNEL {
  FOR_EACH(i, a->count) {
    const f32 want = GET(expected, i), got = GET(actual, i), size = MATH(fabs, want);
    const int is_close = size < INFINITE && MATH(fabs, (f32)(got - want)) <= a->tolerance * (size + a->typical);
    if (!(is_close || got == want || (IS_NAN(got) && IS_NAN(want)))) COMPARE_AND_SWAP(a->verdict, 0u, 1u);
  }
}
