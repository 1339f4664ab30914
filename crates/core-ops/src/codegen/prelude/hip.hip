// What only HIP spells this way.

#define DEVICE static __device__ inline __attribute__((always_inline))
#ifdef __GFX9__
#define WAVES_PER_BLOCK (THREAD_COUNT / 64)
#else
#define WAVES_PER_BLOCK (THREAD_COUNT / 32)
#endif
// HIP counts the waves on one execution unit, and four of those share a block. Zero asks for nothing.
#define LAUNCH_BOUNDS __launch_bounds__(THREAD_COUNT, RESIDENT_BLOCKS * WAVES_PER_BLOCK / 4)
#define PARAMETER
#define SHUFFLE_XOR(word, mask) __shfl_xor(word, mask)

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
