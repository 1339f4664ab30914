// How attention's kernels share out the scores.
//
// The query heads that share a head of keys are interleaved into its *lines*. A block owns BLOCK_LINES
// lines, or keys if OWNS_KEYS, and meets the other side STEP at a time.

#define TEAM_LINES (16 * TILES)
#define BLOCK_LINES (TEAMS * TEAM_LINES)
#define OWN_COUNT (OWNS_KEYS ? a->keys : a->lines)
#define OTHER_COUNT (OWNS_KEYS ? a->lines : a->keys)
#define QUERY_OF(line) (GROUPED ? (idx)((uidx)(line) / (uidx)a->sharing) : (line))

// Of keys.
typedef struct { idx sample, head; } Head;

DEVICE idx query_row(const Args *a, const idx *stride, Head at, idx line) {
  const idx head = GROUPED ? at.head * a->sharing + split(&line, a->sharing) : at.head;
  return at.sample * stride[0] + head * stride[1] + line * stride[2];
}

DEVICE idx key_row(const Args *a, const idx *stride, Head at, idx key) {
  return at.sample * stride[0] + at.head * stride[1] + key * stride[2];
}

// The position of a line's statistics.
DEVICE idx line_number(const Args *a, Head at, idx line) { return (at.sample * a->key_heads + at.head) * a->lines + line; }

#define OF_SCORE(tensor, at, line, key) LOAD(tensor, query_row(a, a->tensor##_stride, at, line) + (key) * a->tensor##_stride[3])

DEVICE int is_masked(const Args *a, Head at, idx line, idx key) {
  int is_hidden = 0;
#if MASKS > 0
  is_hidden |= OF_SCORE(mask, at, line, key);
#endif
#if MASKS > 1
  is_hidden |= OF_SCORE(second_mask, at, line, key);
#endif
  return is_hidden;
}

// The usual mask hides the keys after a query, and then need not be read.
#define IS_LATER(line, key) ((key) - QUERY_OF(line) > a->diagonal)

// A word for each block and step has three bits for each team: some scores are seen, some are
// masked, and the masked ones are not just the later keys.
#define SEEING_TEAMS(word) ((word) & 0xff)
#define MASKED_TEAMS(word) ((word) >> 8 & 0xff)
#define IRREGULAR_TEAMS(word) ((word) >> 16)
