// The elementwise functions. T is the type of the result, and each operand is a plain variable.

#define SCALAR(name) a->name

#define any_Cast(T, x) ((T)(x))
// The rounding of a sum to its tensor's type. Unlike a cast, the passes may leave it out.
#define any_Narrow any_Cast
#define any_CheckedIndex(T, index, len) (INDEX_IS_VALID(index, len) ? (T)index : (T)-1)
#define saturate(T, x, lowest, highest) (IS_NAN(x) ? (T)0 : x <= lowest ? lowest : x >= highest ? highest : (T)x)
#define any_Select(T, x, mask, value) (mask ? (T)value : (T)x)

#define any_Equal(T, x, y) (x == y)
#define any_NotEqual(T, x, y) (x != y)
#define any_Greater(T, x, y) (x > y)
#define any_GreaterEqual(T, x, y) (x >= y)
#define any_Lower(T, x, y) (x < y)
#define any_LowerEqual(T, x, y) (x <= y)
#define any_IsNan(T, x) IS_NAN(x)
#define any_IsInf(T, x) (MATH(fabs, x) == INFINITE)

// A NaN on either side comes through.
#define any_AtLeast(T, x, bound) (IS_NAN(x) || x > bound ? x : (T)bound)
#define any_AtMost(T, x, bound) (IS_NAN(x) || x < bound ? x : (T)bound)
#define any_Sign(T, x) ((T)((x > 0) - (x < 0)))

#define float_Add(T, x, y) (x + y)
#define float_Sub(T, x, y) (x - y)
#define float_Mul(T, x, y) (x * y)
#define float_Div(T, x, y) (x / y)
#define float_Pow(T, x, y) MATH(pow, x, (T)y)
#define float_Neg(T, x) (-x)
#define float_Abs(T, x) MATH(fabs, x)

// A remainder takes the sign of the divisor.
#define toward_divisor(rest, y) (rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest)
#define float_Remainder(T, x, y) toward_divisor(MATH(fmod, x, (T)y), y)

// Integers wrap. C promises that only of unsigned ones.
#define int_Add(T, x, y) ((T)((u64)x + (u64)y))
#define int_Sub(T, x, y) ((T)((u64)x - (u64)y))
#define int_Mul(T, x, y) ((T)((u64)x * (u64)y))
#define int_Neg(T, x) ((T)(0 - (u64)x))
#define int_Abs(T, x) (x < 0 ? int_Neg(T, x) : x)

// The lowest value divided by -1 would trap.
#define is_minus_one(y) (y < 0 && y + 1 == 0)
#define int_Div(T, x, y) (y == 0 ? (T)RAISE(FAULT_DIVISION, 0, 0) : is_minus_one(y) ? int_Neg(T, x) : (T)(x / y))
#define int_Remainder(T, x, y) \
  (y == 0 ? (T)RAISE(FAULT_DIVISION, 0, 0) : is_minus_one(y) ? (T)0 : (T)toward_divisor(x % y, y))

DEVICE u64 wrapping_power(u64 base, u32 exponent) {
  u64 power = 1;
  for (; exponent != 0; exponent /= 2, base *= base) {
    if (exponent & 1) power *= base;
  }
  return power;
}
#define int_Pow(T, x, y) ((T)wrapping_power(x, (u32)y))

#define any_And(T, x, y) (x & y)
#define any_Or(T, x, y) (x | y)
#define any_Xor(T, x, y) (x ^ y)
#define any_Not(T, x) (!x)
#define any_Complement(T, x) (~x)
#define shift_count(T, y) ((u32)y & (8 * sizeof(T) - 1))
#define any_ShiftLeft(T, x, y) ((T)((u64)x << shift_count(T, y)))
#define any_ShiftRight(T, x, y) (x >> shift_count(T, y))

#define any_Recip(T, x) (1 / x)
#define any_Exp(T, x) MATH(exp, x)
#define any_Log(T, x) MATH(log, x)
#define any_Log1p(T, x) MATH(log1p, x)
#define any_Sqrt(T, x) MATH(sqrt, x)
#define any_Erf(T, x) MATH(erf, x)
#define any_Sin(T, x) MATH(sin, x)
#define any_Cos(T, x) MATH(cos, x)
#define any_Tan(T, x) MATH(tan, x)
#define any_Sinh(T, x) MATH(sinh, x)
#define any_Cosh(T, x) MATH(cosh, x)
#define any_Tanh(T, x) MATH(tanh, x)
#define any_Asin(T, x) MATH(asin, x)
#define any_Acos(T, x) MATH(acos, x)
#define any_Atan(T, x) MATH(atan, x)
#define any_Asinh(T, x) MATH(asinh, x)
#define any_Acosh(T, x) MATH(acosh, x)
#define any_Atanh(T, x) MATH(atanh, x)
#define any_Atan2(T, x, y) MATH(atan2, x, (T)y)
#define any_Hypot(T, x, y) MATH(hypot, x, (T)y)
#define any_Round(T, x) MATH(rint, x)
#define any_Floor(T, x) MATH(floor, x)
#define any_Ceil(T, x) MATH(ceil, x)
#define any_Trunc(T, x) MATH(trunc, x)

#define any_Relu(T, x) (x <= 0 ? (T)0 : x)
#define any_ReluBackward(T, y, grad) (y <= 0 ? (T)0 : (T)grad)
#define any_LeakyRelu(T, x, slope) (x >= 0 ? x : (T)slope * x)
#define normal_cdf(T, x) ((T)0.5 * (1 + MATH(erf, x * (T)0.70710678118654752440)))
#define normal_pdf(T, x) ((T)0.39894228040143267794 * MATH(exp, (T)-0.5 * x * x))
#define any_Gelu(T, x) (x * normal_cdf(T, x))
#define any_GeluBackward(T, x, grad) (grad * (normal_cdf(T, x) + x * normal_pdf(T, x)))
// For a half type, with a third of the arithmetic. The polynomial fits the logarithm of the normal
// distribution's tail to 1.2e-5 of that tail up to 6, and keeps falling beyond.
DEVICE f32 quick_normal_cdf(f32 x) {
  const f32 terms[] = {5.96720558e-5f, -9.16037339e-4f, 8.45375539e-3f, -5.38545621e-2f, -0.458566876f, -1.15120879f, -1};
  f32 exponent = -1.73464843e-6f;
  FOR_FIXED(term, 7) exponent = MULTIPLY_ADD(exponent, MATH(fabs, x), terms[term]);
  const f32 tail = quick_exp2(exponent);
  return x < 0 ? tail : 1 - tail;
}
#define half_Gelu(T, x) (x * quick_normal_cdf(x))
#define half_GeluBackward(T, x, grad) (grad * (quick_normal_cdf(x) + x * 0.39894228f * quick_exp2(-0.72134752f * x * x)))
// The exponential of minus the magnitude never overflows.
#define decay(x) MATH(exp, -MATH(fabs, x))
#define any_Sigmoid(T, x) ((x >= 0 ? 1 : decay(x)) / (1 + decay(x)))
#define any_SigmoidBackward(T, y, grad) (grad * y * (1 - y))
#define unit_clamp(T, x) (x < 0 ? (T)0 : x > 1 ? (T)1 : x)
#define any_HardSigmoid(T, x, alpha, beta) unit_clamp(T, (alpha * x + beta))
#define any_LogSigmoid(T, x) ((x >= 0 ? 0 : x) - MATH(log1p, decay(x)))
#define any_LogSigmoidBackward(T, x, grad) (grad * any_Sigmoid(T, (-x)))

#define any_InverseDeviation(T, variance, epsilon) (1 / MATH(sqrt, (T)variance + epsilon))
#define any_Normalize(T, x, scale, shift, mean, variance, epsilon) \
  ((x - mean) * any_InverseDeviation(T, variance, epsilon) * scale + shift)

// A training norm, and its gradient. The factors in parentheses are the same for a whole channel.
#define any_Standardize(T, x, center, inv_std, scale, shift) ((x - center) * (inv_std * scale) + shift)
#define any_NormProjection(T, grad, x, center, inv_std) (grad * ((x - center) * inv_std))
#define any_NormGradient(T, grad, x, center, inv_std, scale, level, slope) \
  ((inv_std * scale) * (grad - level - (x - center) * (inv_std * slope)))
