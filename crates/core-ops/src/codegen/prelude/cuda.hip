// What only CUDA spells this way.

#define DEVICE static __device__ __forceinline__
#define GLOBAL __global__
#define SHARED __shared__
#define WAVE_WIDTH warpSize
// A kernel that asks for few RESIDENT_BLOCKS gets the registers to keep all its loads in flight.
#define LAUNCH_BOUNDS __launch_bounds__(THREAD_COUNT, RESIDENT_BLOCKS)
// Lets the kernel point at its parameter without making a copy of it for each thread.
#define PARAMETER __grid_constant__
#define COMPUTE_HERE(value)
#define KEEP_ORDER()

#define THREAD_INDEX ((int)threadIdx.x)
#define BLOCK_INDEX blockIdx.x
#define BLOCK_COUNT gridDim.x

#define BARRIER() __syncthreads()
#define SHUFFLE_XOR(word, mask) __shfl_xor_sync(0xffffffffu, word, mask)
#define ATOMIC_ADD atomicAdd
#define COMPARE_AND_SWAP atomicCAS

#define NATIVE_MATH(name, PARAMETERS, arguments) \
  DEVICE f32 math_##name PARAMETERS(f32) { return name##f arguments; } \
  DEVICE f64 math_##name PARAMETERS(f64) { return name arguments; }
#define LIBRARY_MATH NATIVE_MATH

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
#define HAS_ENCODE_PAIR
#define DEFINE_ENCODE_PAIR(type) \
  DEVICE u32 encode_##type##_pair(f32 first, f32 second) { \
    u32 pair; \
    asm("cvt.rn." #type "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first)); \
    return pair; \
  }
DEFINE_ENCODE_PAIR(bf16)
DEFINE_ENCODE_PAIR(f16)

#define HAS_ROUND_BF16
// A pair whose lower half is zero reads as the upper half's f32.
DEVICE f32 round_bf16(f32 value) { return __uint_as_float(encode_bf16_pair(0, value)); }
#endif

DEVICE f32 quick_exp2(f32 value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}
