// The functions of AMD's device libraries that a kernel may declare for itself. The math ends up in the host's library.
#define __EMULATOR_LIBRARY extern "C" __attribute__((device)) inline
#define __EMULATOR_OCML(name, parameters, arguments)                                                       \
  __EMULATOR_LIBRARY float __ocml_##name##_f32 parameters(float) { return __builtin_##name##f arguments; } \
  __EMULATOR_LIBRARY double __ocml_##name##_f64 parameters(double) { return __builtin_##name arguments; }
#define __EMULATOR_X(T) (T x)
#define __EMULATOR_XY(T) (T x, T y)
#define __EMULATOR_OCML_X(name) __EMULATOR_OCML(name, __EMULATOR_X, (x))
#define __EMULATOR_OCML_XY(name) __EMULATOR_OCML(name, __EMULATOR_XY, (x, y))

__EMULATOR_OCML_X(exp) __EMULATOR_OCML_X(log) __EMULATOR_OCML_X(log1p) __EMULATOR_OCML_X(erf)
__EMULATOR_OCML_X(sin) __EMULATOR_OCML_X(cos) __EMULATOR_OCML_X(tan)
__EMULATOR_OCML_X(asin) __EMULATOR_OCML_X(acos) __EMULATOR_OCML_X(atan)
__EMULATOR_OCML_X(sinh) __EMULATOR_OCML_X(cosh) __EMULATOR_OCML_X(tanh)
__EMULATOR_OCML_X(asinh) __EMULATOR_OCML_X(acosh) __EMULATOR_OCML_X(atanh)
__EMULATOR_OCML_XY(pow) __EMULATOR_OCML_XY(fmod) __EMULATOR_OCML_XY(atan2) __EMULATOR_OCML_XY(hypot)

extern "C" __attribute__((device)) unsigned __emulator_group_count[3] asm("emulator_group_count");
__EMULATOR_LIBRARY __attribute__((const)) __SIZE_TYPE__ __ockl_get_num_groups(unsigned axis) {
  return __emulator_group_count[axis];
}
