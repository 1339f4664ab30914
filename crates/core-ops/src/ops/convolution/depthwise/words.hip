// Elements as they wait in registers: in 32-bit words, two halves to a word if they moved together.
// `count` is the number of elements in one aligned access, and is known at compile time.

typedef struct __attribute__((aligned(8))) { u32 at[2]; } TwoWords;
typedef struct __attribute__((aligned(16))) { u32 at[4]; } FourWords;

#define IS_HALF (sizeof(source_stored) == 2)
#define PER_WORD(count) (IS_HALF && (count) > 1 ? 2 : 1)

// Gives zeros unless the elements are `present`.
DEVICE void load_words(u32 *words, const source_stored *pointer, int count, int present) {
  const int bytes = count * sizeof(source_stored);
  if (bytes == 16) {
    FourWords loaded = {{0, 0, 0, 0}};
    if (present) loaded = *(const FourWords *)pointer;
    FOR_FIXED(i, 4) words[i] = loaded.at[i];
  } else if (bytes == 8) {
    TwoWords loaded = {{0, 0}};
    if (present) loaded = *(const TwoWords *)pointer;
    FOR_FIXED(i, 2) words[i] = loaded.at[i];
  } else {
    words[0] = !present ? 0 : bytes == 4 ? *(const u32 *)pointer : *(const u16 *)pointer;
  }
}

DEVICE f32 element_of(const u32 *words, int i, int count) {
  if (!IS_HALF) return f32_from_bits(words[i]);
  return source_decode((u16)(words[i / PER_WORD(count)] >> i % PER_WORD(count) * 16));
}

DEVICE u32 word_of(const f32 *values, int i) {
  if (!IS_HALF) return f32_to_bits(values[i]);
  return ENCODE_PAIR(values[2 * i], values[2 * i + 1]);
}

DEVICE void store_values(source_stored *pointer, const f32 *values, int count, int present) {
  const int bytes = count * sizeof(source_stored);
  if (bytes == 16) {
    const FourWords words = {{word_of(values, 0), word_of(values, 1), word_of(values, 2), word_of(values, 3)}};
    if (present) *(FourWords *)pointer = words;
  } else if (bytes == 8) {
    const TwoWords words = {{word_of(values, 0), word_of(values, 1)}};
    if (present) *(TwoWords *)pointer = words;
  } else if (count == 2) {
    const u32 word = word_of(values, 0);
    if (present) *(u32 *)pointer = word;
  } else if (present) {
    *pointer = source_encode(values[0]);
  }
}
