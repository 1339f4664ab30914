// What every kernel can use, on top of its platform's dialect.

#define KERNEL DEVICE void body(const Args *a, idx block_index, idx block_count)

// The threads of one block share out `count` items.
#define FOR_EACH_THREAD(i, count) for (idx i = THREAD_INDEX; i < (count); i += THREAD_COUNT)

#define FOR_FIXED(i, count) UNROLL for (int i = 0; i < (count); i++)
// Keeps a loop that seldom runs from being unrolled, which takes time to compile.
#define ROLLED _Pragma("unroll 1")
#define FOR_ROLLED(i, count) ROLLED for (idx i = 0; i < (count); i++)

#define PLUS(x, y) ((x) + (y))
#define REDUCE_THREADS(T, value, combine, first, last) REDUCE_EACH(T, &(value), 1, combine, first, last)
#define BLOCK_SUM(T, value) REDUCE_THREADS(T, value, PLUS, 1, THREAD_COUNT)
#define BLOCK_SUMS(T, first, second) \
  do { \
    T pair_[2] = {first, second}; \
    REDUCE_EACH(T, pair_, 2, PLUS, 1, THREAD_COUNT); \
    first = pair_[0], second = pair_[1]; \
  } while (0)

#define INFINITE f32_from_bits(0x7f800000u)
#define NOT_A_NUMBER f32_from_bits(0x7fc00000u)
#define IS_NAN(x) ((x) != (x))
#define IS_FINITE(x) (MATH(fabs, x) < INFINITE)

DEVICE f32 decode_bf16(bf16 half) { return f32_from_bits((u32)half << 16); }

#ifndef HAS_ROUND_BF16
DEVICE f32 round_bf16(f32 value) {
  u32 bits = f32_to_bits(value);
  return f32_from_bits(IS_NAN(value) ? 0x7fc00000u : (bits + 0x7fffu + (bits >> 16 & 1)) & 0xffff0000u);
}
#endif

DEVICE bf16 encode_bf16(f32 value) { return f32_to_bits(round_bf16(value)) >> 16; }
DEVICE f32 round_f16(f32 value) { return decode_f16(encode_f16(value)); }

// Two halves in a word, the first in its low bits.
#ifndef HAS_ENCODE_PAIR
DEVICE u32 encode_bf16_pair(f32 first, f32 second) { return encode_bf16(first) | (u32)encode_bf16(second) << 16; }
DEVICE u32 encode_f16_pair(f32 first, f32 second) { return encode_f16(first) | (u32)encode_f16(second) << 16; }
#endif

// `offset` counts elements from the tensor's first. `i` is a position in row-major order.
#define LOAD(tensor, offset) tensor##_decode(a->tensor[offset])
#define STORE(tensor, offset, value) (a->tensor[offset] = tensor##_encode(value))
#define OFFSET(tensor, i) walk_offset(&a->tensor##_walk, i)
#define GET(tensor, i) LOAD(tensor, OFFSET(tensor, i))

// Removes the fastest coordinate from a row-major position, and returns it.
DEVICE idx split(idx *position, idx extent) {
  idx outer = (uidx)*position / (uidx)extent, inner = *position - outer * extent;
  *position = outer;
  return inner;
}

// A layout with its axes merged as far as possible, the innermost first.
typedef struct { idx rank, shape[WALK_RANK], stride[WALK_RANK]; } Walk;

DEVICE idx walk_offset(const Walk *walk, idx i) {
  idx offset = 0;
  UNROLL for (int axis = 0; axis < WALK_RANK; axis++) {
    if (axis + 1 == walk->rank) return offset + i * walk->stride[axis];
    offset += split(&i, walk->shape[axis]) * walk->stride[axis];
  }
  return offset;
}

// One bad datum of each launch that met any. A site holds a ticket, a log and an operation in 32,
// 16 and 16 bits. See fault/mod.rs.
enum { FAULT_INDEX, FAULT_DIVISION, FAULT_LENGTH, FAULT_WINDOW, MOST_FAULTS = 63 };
typedef struct { u32 ticket, kind; u64 site; i64 value, limit; } Fault;
typedef struct { u64 replay, unused[3]; Fault met[MOST_FAULTS]; } Faults;

DEVICE int raise_fault(Faults *faults, u64 site, u32 kind, i64 value, i64 limit) {
  if (site >> 32 == 0) site |= faults->replay;
  const u32 ticket = site >> 32;
  Fault *fault = faults->met;
  u32 holder;
  ROLLED do holder = COMPARE_AND_SWAP(&fault->ticket, 0u, ticket);
  while (holder != 0 && holder != ticket && ++fault < faults->met + MOST_FAULTS);
  if (holder == 0) {
    fault->kind = kind;
    fault->site = site;
    fault->value = value;
    fault->limit = limit;
  }
  return 0;
}

// Notes a fault, and is 0.
#define RAISE(kind, value, limit) raise_fault(a->faults, a->fault_site, kind, value, limit)
#define INDEX_IS_VALID(index, size) ((u64)(index) < (u64)(size) || RAISE(FAULT_INDEX, index, size))
