// Sums again each element of a result that the solver may have got wrong: a NaN if it SPREADS those,
// the greatest finite value if it CLAMPS an overflow to that, and any non-finite one if a partial sum OVERFLOWS.

#define IS_SUSPECT(value) \
  ((SPREADS && IS_NAN(value)) || (CLAMPS && (value) == a->greatest) || (OVERFLOWS && !IS_FINITE(value)))

KERNEL {
  FOR_EACH_SUSPECT(result, at, element, STORE(result, at, sum_of(a, element)))
}
