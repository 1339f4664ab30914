// What only HIP spells this way. It names nothing from HIP's header, which takes hiprtc four times as
// long to read as the usual kernel takes to compile. It must not clash with that header either.

#define DEVICE static __attribute__((device)) inline __attribute__((always_inline))
#define GLOBAL __attribute__((global))
#define SHARED __attribute__((shared))
#ifdef __GFX9__
#define WAVE_WIDTH 64
#else
#define WAVE_WIDTH 32
#endif
// The second bound counts the waves on one execution unit, and four of those share a block. Zero asks for nothing.
#define LAUNCH_BOUNDS \
  __attribute__((amdgpu_flat_work_group_size(1, THREAD_COUNT), \
                 amdgpu_waves_per_eu(RESIDENT_BLOCKS * (THREAD_COUNT / WAVE_WIDTH) / 4)))
#define PARAMETER

extern "C" __attribute__((device, const)) __SIZE_TYPE__ __ockl_get_num_groups(unsigned axis);
#define THREAD_INDEX ((int)__builtin_amdgcn_workitem_id_x())
#define BLOCK_INDEX __builtin_amdgcn_workgroup_id_x()
#define BLOCK_COUNT ((u32)__ockl_get_num_groups(0))

#define BARRIER() \
  (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), __builtin_amdgcn_s_barrier(), \
   __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#define SHUFFLE_XOR device_shuffle_xor
template <class Word> DEVICE Word device_shuffle_xor(Word word, int mask) {
  const int partners_byte = (THREAD_INDEX % WAVE_WIDTH ^ mask) * 4;
  return __builtin_bit_cast(Word, __builtin_amdgcn_ds_bpermute(partners_byte, __builtin_bit_cast(int, word)));
}

#define ATOMIC_ADD(pointer, value) __hip_atomic_fetch_add(pointer, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define COMPARE_AND_SWAP device_compare_and_swap
DEVICE u32 device_compare_and_swap(u32 *pointer, u32 expected, u32 value) {
  __hip_atomic_compare_exchange_strong(pointer, &expected, value, __ATOMIC_RELAXED, __ATOMIC_RELAXED,
                                       __HIP_MEMORY_SCOPE_AGENT);
  return expected;
}

// A function of the compiler's own, and one of the device's math library.
#define NATIVE_MATH(name, PARAMETERS, arguments) \
  DEVICE f32 math_##name PARAMETERS(f32) { return __builtin_##name##f arguments; } \
  DEVICE f64 math_##name PARAMETERS(f64) { return __builtin_##name arguments; }
#define LIBRARY_MATH(name, PARAMETERS, arguments) \
  extern "C" __attribute__((device)) f32 __ocml_##name##_f32 PARAMETERS(f32); \
  extern "C" __attribute__((device)) f64 __ocml_##name##_f64 PARAMETERS(f64); \
  DEVICE f32 math_##name PARAMETERS(f32) { return __ocml_##name##_f32 arguments; } \
  DEVICE f64 math_##name PARAMETERS(f64) { return __ocml_##name##_f64 arguments; }

DEVICE f32 decode_f16(f16 half) { return (f32)__builtin_bit_cast(_Float16, half); }
DEVICE f16 encode_f16(f32 value) { return __builtin_bit_cast(f16, (_Float16)value); }

#ifdef __gfx950__
#define HAS_ROUND_BF16
// Only this architecture has an instruction for it.
DEVICE f32 round_bf16(f32 value) { return (f32)(__bf16)value; }
#endif

DEVICE f32 quick_exp2(f32 value) { return __builtin_amdgcn_exp2f(value); }

// Keeps arithmetic from moving down to its first use, with all its operands alive till then.
#define COMPUTE_HERE(value) asm volatile("" : "+v"(value))
// Keeps loads from moving up past it, where the RDNA cards would run out of registers.
#ifdef __GFX9__
#define KEEP_ORDER()
#else
#define KEEP_ORDER() __builtin_amdgcn_sched_barrier(0)
#endif
