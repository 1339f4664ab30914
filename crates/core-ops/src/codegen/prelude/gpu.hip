// The dialect that HIP and CUDA share. Nothing here assumes a wave width.

#define ON_HOST 0
#define UNROLL _Pragma("unroll")
#define ALIGNED alignas

#define ENTRY(name) \
  extern "C" GLOBAL void LAUNCH_BOUNDS name(const PARAMETER Args a) { \
    body(&a, BLOCK_INDEX, BLOCK_COUNT); \
  }

#define FOR_EACH_BLOCK(i, count) for (idx i = block_index; i < (count); i += block_count)
#define FOR_EACH(i, count) \
  for (idx i = block_index * THREAD_COUNT + THREAD_INDEX; i < (count); i += block_count * THREAD_COUNT)

typedef f32 sum_f32;

#define MATH(name, ...) math_##name(__VA_ARGS__)
#define ONE_OF(T) (T x)
#define TWO_OF(T) (T x, T y)
#define THREE_OF(T) (T x, T y, T z)
#define NATIVE_OF_ONE(name) NATIVE_MATH(name, ONE_OF, (x))
#define MATH_OF_ONE(name) LIBRARY_MATH(name, ONE_OF, (x))
#define MATH_OF_TWO(name) LIBRARY_MATH(name, TWO_OF, (x, y))
NATIVE_OF_ONE(sqrt) NATIVE_OF_ONE(rint) NATIVE_OF_ONE(floor) NATIVE_OF_ONE(ceil) NATIVE_OF_ONE(trunc)
NATIVE_OF_ONE(fabs) NATIVE_MATH(fmax, TWO_OF, (x, y)) NATIVE_MATH(fma, THREE_OF, (x, y, z))
MATH_OF_ONE(exp) MATH_OF_ONE(log) MATH_OF_ONE(log1p) MATH_OF_ONE(erf)
MATH_OF_ONE(sin) MATH_OF_ONE(cos) MATH_OF_ONE(tan) MATH_OF_ONE(sinh) MATH_OF_ONE(cosh) MATH_OF_ONE(tanh)
MATH_OF_ONE(asin) MATH_OF_ONE(acos) MATH_OF_ONE(atan) MATH_OF_ONE(asinh) MATH_OF_ONE(acosh) MATH_OF_ONE(atanh)
MATH_OF_TWO(pow) MATH_OF_TWO(fmod) MATH_OF_TWO(atan2) MATH_OF_TWO(hypot)
#define MULTIPLY_ADD math_fma

// Atomic among the threads of one block, for floats too.
#define BLOCK_ATOMIC_ADD ATOMIC_ADD

#define BIT_CAST(To, From, name) \
  DEVICE To name(From from) { union { From from; To to; } bits = {from}; return bits.to; }
BIT_CAST(f32, u32, f32_from_bits)
BIT_CAST(u32, f32, f32_to_bits)
BIT_CAST(f64, u64, f64_from_bits)
BIT_CAST(u64, f64, f64_to_bits)

template <class T> DEVICE T shuffle_xor(T value, int mask) {
  union { T value; int words[(sizeof(T) + 3) / 4]; } bits = {value};
  UNROLL for (int i = 0; i < (int)(sizeof(T) + 3) / 4; i++) bits.words[i] = SHUFFLE_XOR(bits.words[i], mask);
  return bits.value;
}

// One array serves all of a kernel's reductions of that size.
template <class T, int N> DEVICE T *shared_parts() {
  SHARED T parts[N * THREAD_COUNT];
  return parts;
}

// Combines each of `count` values over the threads whose indices differ only in the bits from `first`
// up to, but without, `last`, and leaves the results in each of them. Both are powers of two, so 1 and
// THREAD_COUNT span the block. `combine` commutes, and every thread of the block must get here.
#define REDUCE_EACH(T, values, count, combine, first, last) \
  do { \
    int step_ = (first); \
    for (; step_ < (last) && step_ < WAVE_WIDTH; step_ *= 2) FOR_FIXED(at_, count) { \
      T other_ = shuffle_xor<T>((values)[at_], step_); \
      (values)[at_] = combine((values)[at_], other_); \
    } \
    if (step_ < (last)) { \
      T *parts_ = shared_parts<T, count>(); \
      FOR_FIXED(at_, count) parts_[at_ * THREAD_COUNT + THREAD_INDEX] = (values)[at_]; \
      BARRIER(); \
      parts_ += THREAD_INDEX & ~((last) - step_); \
      FOR_FIXED(at_, count) (values)[at_] = parts_[at_ * THREAD_COUNT]; \
      for (int part_ = step_; part_ < (last); part_ += step_) FOR_FIXED(at_, count) { \
        T other_ = parts_[at_ * THREAD_COUNT + part_]; \
        (values)[at_] = combine((values)[at_], other_); \
      } \
      BARRIER(); \
    } \
  } while (0)

// N elements that move as one access where they are adjacent and aligned.
template <class T, int N> struct alignas(MIN(16, sizeof(T) * N)) Lanes { T at[N]; };

template <class T, int N> DEVICE bool moves_whole(const T *pointer, idx step, int count) {
  return step == 1 && count == N && (u64)pointer % alignof(Lanes<T, N>) == 0;
}

// Lanes past `count` repeat the last element, so that they compute nothing new.
template <class T, int N> DEVICE void load_lanes(Lanes<T, N> &lanes, const T *pointer, idx step, int count) {
  if (moves_whole<T, N>(pointer, step, count)) {
    lanes = *(const Lanes<T, N> *)pointer;
  } else if (step == 0) {
    T element = *pointer;
    UNROLL for (int lane = 0; lane < N; lane++) lanes.at[lane] = element;
  } else {
    UNROLL for (int lane = 0; lane < N; lane++) lanes.at[lane] = pointer[MIN(lane, count - 1) * step];
  }
}

template <class T, int N> DEVICE void store_lanes(T *pointer, const Lanes<T, N> &lanes, idx step, int count) {
  if (moves_whole<T, N>(pointer, step, count)) {
    *(Lanes<T, N> *)pointer = lanes;
  } else {
    UNROLL for (int lane = 0; lane < N; lane++) if (lane < count) pointer[lane * step] = lanes.at[lane];
  }
}

#define LANES_OF(Stored) Lanes<Stored, LANES>
#define FOR_LANES(lane, count) UNROLL for (int lane = 0; lane < LANES; lane++)
#define LOAD_LANES load_lanes
#define STORE_LANES store_lanes

// For lanes that are known to be adjacent and aligned. They move as words, which compilers keep whole.
template <int BYTES> struct Words { typedef Lanes<u32, BYTES / 4> type; };
template <> struct Words<2> { typedef u16 type; };
template <> struct Words<1> { typedef u8 type; };

template <class L> DEVICE void load_whole(L &lanes, const void *pointer) {
  union { typename Words<sizeof(L)>::type words; L lanes; } bits = {*(const typename Words<sizeof(L)>::type *)pointer};
  lanes = bits.lanes;
}

#define LOAD_WHOLE load_whole
#define STORE_WHOLE(pointer, lanes) (*(decltype(lanes) *)(pointer) = lanes)
