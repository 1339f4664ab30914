// The C math functions, which end up in the host's math library.
#define __EMULATOR_MATH(name, parameters, arguments)                                       \
  __EMULATOR_INLINE float name##f parameters(float) { return __builtin_##name##f arguments; } \
  __EMULATOR_INLINE float name parameters(float) { return __builtin_##name##f arguments; }    \
  __EMULATOR_INLINE double name parameters(double) { return __builtin_##name arguments; }
#define __EMULATOR_XYZ(T) (T x, T y, T z)
#define __EMULATOR_XN(T) (T x, int n)
#define __EMULATOR_UNARY(name) __EMULATOR_MATH(name, __EMULATOR_X, (x))
#define __EMULATOR_BINARY(name) __EMULATOR_MATH(name, __EMULATOR_XY, (x, y))

__EMULATOR_UNARY(exp) __EMULATOR_UNARY(exp2) __EMULATOR_UNARY(exp10) __EMULATOR_UNARY(expm1)
__EMULATOR_UNARY(log) __EMULATOR_UNARY(log2) __EMULATOR_UNARY(log10) __EMULATOR_UNARY(log1p)
__EMULATOR_UNARY(sqrt) __EMULATOR_UNARY(cbrt) __EMULATOR_UNARY(fabs)
__EMULATOR_UNARY(erf) __EMULATOR_UNARY(erfc) __EMULATOR_UNARY(tgamma) __EMULATOR_UNARY(lgamma)
__EMULATOR_UNARY(floor) __EMULATOR_UNARY(ceil) __EMULATOR_UNARY(trunc)
__EMULATOR_UNARY(rint) __EMULATOR_UNARY(nearbyint) __EMULATOR_UNARY(round)
__EMULATOR_UNARY(sin) __EMULATOR_UNARY(cos) __EMULATOR_UNARY(tan)
__EMULATOR_UNARY(asin) __EMULATOR_UNARY(acos) __EMULATOR_UNARY(atan)
__EMULATOR_UNARY(sinh) __EMULATOR_UNARY(cosh) __EMULATOR_UNARY(tanh)
__EMULATOR_UNARY(asinh) __EMULATOR_UNARY(acosh) __EMULATOR_UNARY(atanh)
__EMULATOR_BINARY(pow) __EMULATOR_BINARY(atan2) __EMULATOR_BINARY(hypot)
__EMULATOR_BINARY(fmod) __EMULATOR_BINARY(remainder) __EMULATOR_BINARY(copysign)
__EMULATOR_BINARY(fmin) __EMULATOR_BINARY(fmax) __EMULATOR_BINARY(nextafter)
__EMULATOR_MATH(fma, __EMULATOR_XYZ, (x, y, z))
__EMULATOR_MATH(ldexp, __EMULATOR_XN, (x, n))

#define __EMULATOR_FLOAT(T)                                                \
  __EMULATOR_INLINE bool isnan(T x) { return __builtin_isnan(x); }         \
  __EMULATOR_INLINE bool isinf(T x) { return __builtin_isinf(x); }         \
  __EMULATOR_INLINE bool isfinite(T x) { return __builtin_isfinite(x); }   \
  __EMULATOR_INLINE bool signbit(T x) { return __builtin_signbit(x); }     \
  __EMULATOR_INLINE T rsqrt(T x) { return 1 / sqrt(x); }                   \
  __EMULATOR_INLINE T abs(T x) { return fabs(x); }                         \
  __EMULATOR_INLINE T min(T x, T y) { return fmin(x, y); }                 \
  __EMULATOR_INLINE T max(T x, T y) { return fmax(x, y); }
__EMULATOR_FLOAT(float)
__EMULATOR_FLOAT(double)
__EMULATOR_INLINE float rsqrtf(float x) { return rsqrt(x); }
__EMULATOR_INLINE int abs(int x) { return x < 0 ? -x : x; }
__EMULATOR_INLINE long long llabs(long long x) { return x < 0 ? -x : x; }
