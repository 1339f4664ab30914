// The C dialect. One thread runs a whole block, so threads have nothing to tell each other.

#define ON_HOST 1
#define DEVICE static inline __attribute__((always_inline))
#define UNROLL
#define KEEP_ORDER()
#define SHARED
#define ALIGNED(bytes) __attribute__((aligned(bytes)))
#define BARRIER()
#define THREAD_INDEX 0
#define THREAD_COUNT 1
#define REDUCE_EACH(T, values, count, combine, first, last)

#define ENTRY(name) \
  void name(const Args *a, u32 block, u32 blocks) { body(a, block, blocks); }

// A block takes adjacent items, which keeps cores off each other's cache lines.
#define FOR_EACH_BLOCK(i, count) \
  for (idx i = (i64)(count) * block_index / block_count, \
           i##_end = (i64)(count) * (block_index + 1) / block_count; i < i##_end; i++)
#define FOR_EACH(i, count) FOR_EACH_BLOCK(i, count)

// One thread adds up what a GPU spreads over hundreds, so it needs more digits.
typedef f64 sum_f32;

#define MATH(name, x, ...) \
  _Generic((x), f32: __builtin_##name##f(x, ##__VA_ARGS__), default: __builtin_##name(x, ##__VA_ARGS__))

// On a GPU it is one instruction, which flushes subnormal results.
#define quick_exp2 __builtin_exp2f

#define MULTIPLY_ADD(x, y, sum) ((x) * (y) + (sum))

#define COMPARE_AND_SWAP(pointer, expected, value) __sync_val_compare_and_swap(pointer, expected, value)
#define BLOCK_ATOMIC_ADD(pointer, value) (*(pointer) += (value))

#define BIT_CAST(To, From, name) \
  DEVICE To name(From from) { union { From from; To to; } bits = {from}; return bits.to; }
BIT_CAST(f32, u32, f32_from_bits)
BIT_CAST(u32, f32, f32_to_bits)
BIT_CAST(f64, u64, f64_from_bits)
BIT_CAST(u64, f64, f64_to_bits)

DEVICE f32 decode_f16(f16 half) {
  u32 magnitude = half & 0x7fffu;
  // Scaling by a power of two moves the exponent's bias, for subnormal values too.
  u32 finite = f32_to_bits(f32_from_bits(magnitude << 13) * 0x1p112f);
  u32 bits = magnitude >= 0x7c00u ? magnitude << 13 | 0x7f800000u : finite;
  return f32_from_bits(bits | (u32)(half & 0x8000u) << 16);
}

DEVICE f16 encode_f16(f32 value) {
  u32 sign = f32_to_bits(value) >> 16 & 0x8000u, magnitude = f32_to_bits(value) & 0x7fffffffu;
  if (magnitude > 0x7f800000u) return sign | 0x7e00u;
  if (magnitude >= 0x47800000u) return sign | 0x7c00u;
  // Beside 0.5, one unit of an f32 is one unit of a subnormal half, so the addition rounds.
  if (magnitude < 0x38800000u) return sign | (f32_to_bits(f32_from_bits(magnitude) + 0.5f) & 0x7ffu);
  return sign | (magnitude - 0x38000000u + 0xfffu + (magnitude >> 13 & 1)) >> 13;
}

#define LANES_OF(Stored) struct { Stored at[LANES]; }
#define FOR_LANES(lane, count) for (int lane = 0; lane < (count); lane++)
#define LOAD_LANES(lanes, pointer, step, count) \
  if ((step) == 1) __builtin_memcpy(lanes.at, pointer, (count) * sizeof lanes.at[0]); \
  else if ((step) == 0) FOR_LANES(lane, count) lanes.at[lane] = *(pointer); \
  else FOR_LANES(lane, count) lanes.at[lane] = (pointer)[lane * (step)]
#define STORE_LANES(pointer, lanes, step, count) \
  if ((step) == 1) __builtin_memcpy(pointer, lanes.at, (count) * sizeof lanes.at[0]); \
  else FOR_LANES(lane, count) (pointer)[lane * (step)] = lanes.at[lane]
#define LOAD_WHOLE(lanes, pointer) __builtin_memcpy((lanes).at, pointer, sizeof(lanes))
#define STORE_WHOLE(pointer, lanes) __builtin_memcpy(pointer, (lanes).at, sizeof(lanes))
