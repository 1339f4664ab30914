// A thread's patch of `target`, and the window of `source` that it reaches. See patch.rs.
//
// A patch has places and a window has slots, both a dilation apart. A row of either holds LANES
// channels for each column.

// For CDNA the compiler takes up to twice the registers, and a bound would make it spill.
#ifdef __GFX9__
#define RESIDENT_BLOCKS 1
#else
#define RESIDENT_BLOCKS FITTING_BLOCKS
#endif

#define SLOT(A, place, tap) (((place) * A##_STEP + (tap) + A##_LEAD) / A##_SPREAD)
#define FIRST_SLOT(A) ((A##_LEAD + A##_SPREAD - 1) / A##_SPREAD)
#define SLOTS(A) (SLOT(A, A##_PLACES - 1, A##_TAPS - 1) + 1)

// See strip.hip for a patch that MARCHES.
#if MARCHES
#define HEIGHT a->strip
#define CARRIED ((Y_TAPS - 1 + Y_LEAD) / Y_STEP)
#define FIRST_ROW 0
#define ROWS (Y_PLACES * Y_STEP / Y_SPREAD)
#else
#define HEIGHT Y_PLACES
#define CARRIED 0
#define FIRST_ROW FIRST_SLOT(Y)
#define ROWS SLOTS(Y)
#endif
#define OPEN_ROWS (CARRIED + Y_PLACES)

// For CDNA the compiler pairs up products, and copies their operands side by side. A strip would then
// overflow into the accumulation registers, on which LLVM 21 can crash.
#if MARCHES && defined(__GFX9__)
#define KEEP_UNPAIRED COMPUTE_HERE
#else
#define KEEP_UNPAIRED(sum)
#endif
#define ADD_PRODUCT(sum, x, y) { sum = MULTIPLY_ADD(x, y, sum); KEEP_UNPAIRED(sum); }

#define SOURCE_ACCESS (SOURCE_RUN * LANES)
#define TARGET_ACCESS (TARGET_RUN * LANES)
// A run that the window only partly covers is loaded in pieces, which saves registers.
#define PIECE MIN(SOURCE_RUN, 2)
#define PIECES ((SLOTS(X) + PIECE - 1) / PIECE)

// A constant distance goes into the instruction. Any other is cheaper to add to an index than to a pointer.
#define IS_ADJACENT (!CHANNELS_LAST && !X_DILATED)
#define POINTER_IN(tensor, corner, row, column) \
  (a->tensor + ((corner) + (row) * Y_DILATION * a->tensor##_stride[2] + \
                (IS_ADJACENT ? 0 : (column) * X_DILATION * X_STRIDE_OF(tensor))) + (IS_ADJACENT ? (column) : 0))

typedef struct { idx n, y, x; } Patch;
typedef struct { u32 rows[ROWS][PIECES * PIECE * LANES / PER_WORD(SOURCE_ACCESS)]; } Window;

// Dilated patches interleave, in as many phases as the dilation.
DEVICE idx first_place(idx patch, idx places, idx dilation, idx phases) {
  const idx phase = split(&patch, phases);
  return patch * places * dilation + phase;
}

DEVICE Patch patch_at(const Args *a, idx step) {
  const idx x = split(&step, a->patches[1]), y = split(&step, a->patches[0]);
  const Patch patch = {step, first_place(y, HEIGHT, Y_DILATION, Y_DILATED ? a->phases[0] : 1),
                       first_place(x, X_PLACES, X_DILATION, X_DILATED ? a->phases[1] : 1)};
  return patch;
}

#define WINDOW_TOP(patch) (((patch).y * Y_STEP - a->source_padding[0] - Y_LEAD) / Y_SPREAD)
#define WINDOW_LEFT(patch) (((patch).x * X_STEP - a->source_padding[1] - X_LEAD) / X_SPREAD)

// Every load is issued before the first is used. Padding reads as zero.
DEVICE void load_window(const Args *a, Window *window, Patch patch, idx filter) {
  const idx top = WINDOW_TOP(patch), left = WINDOW_LEFT(patch);
  const idx corner = OFFSET_IN(source, patch.n, SOURCE_CHANNEL(filter), top, left);
  FOR_FIXED(row, ROWS) if (row >= FIRST_ROW) {
    FOR_FIXED(piece, PIECES) {
      const int column = piece * PIECE, run = column / SOURCE_RUN * SOURCE_RUN;
      const int is_whole = run >= FIRST_SLOT(X) && run + SOURCE_RUN <= SLOTS(X);
      if (is_whole ? column != run : column + PIECE <= FIRST_SLOT(X)) continue;
      load_words(window->rows[row] + column * LANES / PER_WORD(SOURCE_ACCESS),
                 POINTER_IN(source, corner, row, column), is_whole ? SOURCE_ACCESS : PIECE * LANES,
                 IS_IN(source, 2, top + row * Y_DILATION) & IS_IN(source, 3, left + run * X_DILATION));
    }
  }
}

// Runs `term` for each product of a `value` in the window: that of `tap` and `lane`, at the element
// `at` of the open row `y`. The window is used up row by row, in the order in which it arrives.
#define FOR_EACH_TERM(window, term) \
  FOR_FIXED(row_, ROWS) if (row_ >= FIRST_ROW) { \
    f32 values_[SLOTS(X) * LANES]; \
    FOR_FIXED(i_, SLOTS(X) * LANES) if (i_ >= FIRST_SLOT(X) * LANES) \
      values_[i_] = element_of((window).rows[row_], i_, SOURCE_ACCESS); \
    FOR_FIXED(y, OPEN_ROWS) { \
      const int y_tap_ = row_ * Y_SPREAD - Y_LEAD - (y - CARRIED) * Y_STEP; \
      if (y_tap_ < 0 || y_tap_ >= Y_TAPS) continue; \
      FOR_FIXED(x_tap_, X_TAPS) FOR_FIXED(i_, X_PLACES / X_SPREAD) FOR_FIXED(lane, LANES) { \
        const int x_ = i_ * X_SPREAD + (x_tap_ + X_LEAD) % X_SPREAD; \
        const int tap = y_tap_ * X_TAPS + x_tap_, at = x_ * LANES + lane; \
        const f32 value = values_[SLOT(X, x_, x_tap_) * LANES + lane]; \
        term; \
      } \
    } \
  }

#define PLACE_IS_IN(patch, row, column) \
  (IS_IN(target, 2, (patch).y + (row) * Y_DILATION) & IS_IN(target, 3, (patch).x + (column) * X_DILATION))
#define PLACE_POINTER(patch, channel, row, column) \
  POINTER_IN(target, OFFSET_IN(target, (patch).n, channel, (patch).y, (patch).x), row, column)
