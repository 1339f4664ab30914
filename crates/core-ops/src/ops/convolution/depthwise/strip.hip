// A patch that marches down a *strip* of `a->strip` places, with channels last and no dilation.
//
// Each move brings only the rows of the window that are new, and the next move's are on their way
// meanwhile: a branch around those loads keeps compilers from moving them down among the arithmetic.
// The last CARRIED rows of places still lack terms, and stay open.

#if MARCHES
// Where a thread is in a tensor. A bit of `columns` is set for each that is not padding.
typedef struct { source_stored *row; idx y; u32 columns; } Cursor;

DEVICE Cursor cursor_at(const source_stored *corner, idx y, idx x, idx width, int columns) {
  Cursor cursor = {(source_stored *)corner, y, 0};
  FOR_FIXED(column, columns) cursor.columns |= (u32)((uidx)(x + column) < (uidx)width) << column;
  return cursor;
}

#define CURSOR_AT(tensor, n, channel, y, x, columns) \
  cursor_at(a->tensor + OFFSET_IN(tensor, n, channel, y, x), y, x, a->tensor##_shape[3], columns)
#define WINDOW_CURSOR(patch, filter) \
  CURSOR_AT(source, (patch).n, SOURCE_CHANNEL(filter), WINDOW_TOP(patch), WINDOW_LEFT(patch), SLOTS(X))

// Runs `access` with a `pointer` to each `column` of the cursor's row, and goes on to the next row.
#define FOR_EACH_COLUMN(tensor, cursor, count, has_row, access) { \
    const u32 present = (has_row) ? (cursor).columns : 0; \
    FOR_FIXED(column, count) { \
      source_stored *pointer = (cursor).row + tensor##_PITCH * column; \
      const int is_present = present >> column & 1; \
      access; \
    } \
    (cursor).row += a->tensor##_stride[2]; \
    (cursor).y++; \
  }
#define WORDS_AT(row) ((row) + column * LANES / PER_WORD(LANES))

DEVICE void load_rows(const Args *a, Window *window, Cursor *cursor) {
  FOR_FIXED(row, ROWS) FOR_EACH_COLUMN(source, *cursor, SLOTS(X), IS_IN(source, 2, cursor->y),
                                       load_words(WORDS_AT(window->rows[row]), pointer, LANES, is_present));
}

#define STRIP_END(patch) MIN((patch).y + a->strip, a->target_shape[2])
#define CARRY(rows) FOR_FIXED(y, CARRIED) FOR_FIXED(at, X_PLACES * LANES) rows[y][at] = rows[y + Y_PLACES][at]
#endif
