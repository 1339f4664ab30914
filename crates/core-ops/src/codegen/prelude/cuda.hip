// What only CUDA spells this way.

#define DEVICE static __device__ __forceinline__
// A kernel that asks for few RESIDENT_BLOCKS gets the registers to keep all its loads in flight.
#define LAUNCH_BOUNDS __launch_bounds__(THREAD_COUNT, RESIDENT_BLOCKS)
// Lets the kernel point at its parameter without making a copy of it for each thread.
#define PARAMETER __grid_constant__
#define COMPUTE_HERE(value)
#define KEEP_ORDER()
#define SHUFFLE_XOR(word, mask) __shfl_xor_sync(0xffffffffu, word, mask)

DEVICE f32 decode_f16(f16 half) {
  f32 value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}

DEVICE f16 encode_f16(f32 value) {
  f16 half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(value));
  return half;
}

#if __CUDA_ARCH__ >= 800
#define HAS_ROUND_BF16
// A pair whose lower half is zero reads as the upper half's f32.
DEVICE f32 round_bf16(f32 value) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(value), "f"(0.0f));
  return __uint_as_float(pair);
}
#endif

DEVICE f32 quick_exp2(f32 value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
