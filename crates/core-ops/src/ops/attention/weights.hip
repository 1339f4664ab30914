// The weight of a score. Scores are compared in their own units, so that a huge one loses nothing to
// rounding, and `a->gain` turns a difference into an exponent of 2.

// With no key seen, every weight is then 0.
#define FINITE_MOST(most) ((most) == -INFINITE ? 0 : (most))
#define WEIGHT(score, finite_most) quick_exp2(((score) - (finite_most)) * a->gain)
#define GREATER(one, other) MATH(fmax, one, other)
// Whether a masked score, which is `a->fill`, has any weight beside a line's greatest.
#define FILL_COUNTS(most) (HAS_FINITE_FILL && (a->fill - (most)) * a->gain > -150)
