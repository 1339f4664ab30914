// Products of 16×16 tiles, on matrix cores if MATRIX_F16 or MATRIX_BF16 is set.
//
// A TEAM of threads *owns* 16 lines of a tile in registers. Each thread has TILE_LINES of those lines,
// and TILE_RUN places along each. The other operand is a *panel* in shared memory, with PITCH
// elements from one row to the next. A result has the layout of an owned operand, so it feeds the
// next product without leaving the registers. A team takes TILES tiles at once, which share the panel.

#define MATRIX (MATRIX_F16 || MATRIX_BF16)
#define LANE (THREAD_INDEX % TEAM)

#if ON_HOST
#define TEAM 1
#define TILE_LINES 16
#define TILE_RUN 16
#define LINE_IN_TILE(line) (line)
#define PLACE_IN_TILE(place) (place)
#define ALONG_LINE(value, combine)
#elif MATRIX && defined(__AMDGCN__)
#ifdef __GFX9__
#define TEAM 64
#else
#define TEAM 32
#endif
#define TILE_LINES 1
#define TILE_RUN (256 / TEAM)
#define LINE_IN_TILE(line) (LANE % 16)
#define PLACE_IN_TILE(place) (LANE / 16 * TILE_RUN + (place))
#define ALONG_LINE(value, combine) \
  UNROLL for (int mask_ = 16; mask_ < TEAM; mask_ *= 2) { const f32 other_ = SHUFFLE_XOR(value, mask_); value = combine(value, other_); }
#else
#define TEAM 32
#define TILE_LINES 2
#define TILE_RUN 4
#define LINE_IN_TILE(line) (LANE / 4 + 8 * (line))
#define PLACE_IN_TILE(place) (MATRIX ? LANE % 4 * 2 + (place) % 2 + (place) / 2 * 8 : LANE % 4 * 4 + (place))
#define ALONG_LINE(value, combine) \
  UNROLL for (int mask_ = 1; mask_ < 4; mask_ *= 2) { const f32 other_ = SHUFFLE_XOR(value, mask_); value = combine(value, other_); }
#endif

typedef struct { f32 at[TILE_RUN][TILE_LINES]; } Tile;
#define FOR_TILE(place, line) FOR_FIXED(place, TILE_RUN) FOR_FIXED(line, TILE_LINES)

// What a panel holds, and a tile that is rounded to that.
#if MATRIX
typedef u16 Element;
#define TO_ELEMENT(value) (MATRIX_F16 ? encode_f16(value) : encode_bf16(value))
typedef struct { u32 at[TILE_RUN / 2][TILE_LINES]; } Factor;
#else
typedef f32 Element;
#define TO_ELEMENT(value) (value)
typedef Tile Factor;
#endif

// A row's padding keeps the rows of a tile in different banks.
#define PITCH (PANEL_COLUMNS + 16 / (int)sizeof(Element))

DEVICE void clear_tiles(Tile *tiles, int count) {
  FOR_FIXED(tile, count) FOR_TILE(place, line) tiles[tile].at[place][line] = 0;
}

#if MATRIX
DEVICE u32 round_pair(f32 low, f32 high) {
#if defined(__AMDGCN__)
  return MATRIX_F16 ? encode_f16(low) | (u32)encode_f16(high) << 16 : encode_bf16(low) | (u32)encode_bf16(high) << 16;
#else
  u32 pair;
#if MATRIX_F16
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#endif
  return pair;
#endif
}

DEVICE Factor to_factor(const Tile *tile) {
  Factor factor;
  FOR_FIXED(pair, TILE_RUN / 2) FOR_FIXED(line, TILE_LINES) {
    factor.at[pair][line] = round_pair(tile->at[2 * pair][line], tile->at[2 * pair + 1][line]);
  }
  return factor;
}
#else
DEVICE Factor to_factor(const Tile *tile) { return *tile; }
#endif

// For each of TILES factors, adds to `count` adjacent sums. Place `p` of sum `s` gains the product of
// its line with row `16 s + p` of the panel, or with that column if `is_turned`.
#define MULTIPLY_TILES DEVICE void multiply_tiles(Tile *sums, int count, const Factor *factors, const Element *panel, int is_turned)

#if ON_HOST
MULTIPLY_TILES {
  FOR_FIXED(tile, TILES) FOR_FIXED(sum, count) FOR_FIXED(place, 16) {
    const Element *first = panel + (16 * sum + place) * (is_turned ? 1 : PITCH);
    f32 totals[16] = {0};
    FOR_FIXED(k, 16) {
      _Pragma("GCC unroll 16") FOR_FIXED(line, 16) totals[line] += factors[tile].at[k][line] * first[k * (is_turned ? PITCH : 1)];
    }
    FOR_FIXED(line, 16) sums[tile * count + sum].at[place][line] += totals[line];
  }
}

#elif !MATRIX
MULTIPLY_TILES {
  // The four threads of a line each lend their places in turn.
  FOR_FIXED(partner, 4) {
    const int first_k = (LANE % 4 ^ partner) * 4;
    Tile lent[TILES];
    FOR_FIXED(tile, TILES) FOR_TILE(k, line) {
      lent[tile].at[k][line] = partner ? SHUFFLE_XOR(factors[tile].at[k][line], partner) : factors[tile].at[k][line];
    }
    FOR_FIXED(sum, count) FOR_FIXED(row, 4) {
      const int first_place = 16 * sum + PLACE_IN_TILE(0);
      Lanes<f32, 4> run;
      LOAD_WHOLE(run, panel + (is_turned ? (first_k + row) * PITCH + first_place : (first_place + row) * PITCH + first_k));
      FOR_FIXED(tile, TILES) FOR_TILE(column, line) {
        f32 &total = sums[tile * count + sum].at[is_turned ? column : row][line];
        total = MULTIPLY_ADD(lent[tile].at[is_turned ? row : column][line], run.at[column], total);
      }
    }
    FOR_FIXED(sum, TILES * count) FOR_TILE(place, line) COMPUTE_HERE(sums[sum].at[place][line]);
    KEEP_ORDER();
  }
}

#elif defined(__AMDGCN__)
// The panel is the instruction's first operand, and the owned lines are the columns of its second.
#ifdef __GFX11__
// Both halves of a wave hold whole lines. The rows of its result alternate between them, so the
// panel's rows are dealt out to match.
#define OPERAND_RUN 16
#define PANEL_ROW (LANE % 2 * 8 + LANE % 16 / 2)
#define FIRST_K 0
#else
#define OPERAND_RUN TILE_RUN
#define PANEL_ROW (LANE % 16)
#define FIRST_K PLACE_IN_TILE(0)
#endif

#if MATRIX_F16
typedef _Float16 Operand __attribute__((ext_vector_type(OPERAND_RUN)));
#else
typedef short Operand __attribute__((ext_vector_type(OPERAND_RUN)));
#endif
typedef f32 Sums __attribute__((ext_vector_type(TILE_RUN)));
typedef Lanes<u32, OPERAND_RUN / 2> Pairs;

#if defined(__GFX9__) && MATRIX_F16
#define MATRIX_INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#elif defined(__GFX9__)
#define MATRIX_INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#elif defined(__GFX11__) && MATRIX_F16
#define MATRIX_INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
#elif defined(__GFX11__)
#define MATRIX_INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32
#elif MATRIX_F16
#define MATRIX_INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
#else
#define MATRIX_INSTRUCTION __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12
#endif

MULTIPLY_TILES {
  Pairs owned[TILES];
  FOR_FIXED(tile, TILES) FOR_FIXED(pair, TILE_RUN / 2) {
    const u32 own = factors[tile].at[pair][0];
#ifdef __GFX11__
    const u32 other = SHUFFLE_XOR(own, 16);
    owned[tile].at[pair] = LANE < 16 ? own : other;
    owned[tile].at[4 + pair] = LANE < 16 ? other : own;
#else
    owned[tile].at[pair] = own;
#endif
  }
  FOR_FIXED(sum, count) {
    Pairs row;
    if (is_turned) {
      const Element *first = panel + FIRST_K * PITCH + 16 * sum + PANEL_ROW;
      FOR_FIXED(pair, OPERAND_RUN / 2) row.at[pair] = first[2 * pair * PITCH] | (u32)first[(2 * pair + 1) * PITCH] << 16;
    } else {
      row = *(const Pairs *)(panel + (16 * sum + PANEL_ROW) * PITCH + FIRST_K);
    }
    FOR_FIXED(tile, TILES) {
      Sums totals;
      FOR_FIXED(place, TILE_RUN) totals[place] = sums[tile * count + sum].at[place][0];
      totals = MATRIX_INSTRUCTION(__builtin_bit_cast(Operand, row), __builtin_bit_cast(Operand, owned[tile]), totals);
      FOR_FIXED(place, TILE_RUN) sums[tile * count + sum].at[place][0] = totals[place];
    }
  }
  KEEP_ORDER();
}

#else
#if MATRIX_F16
#define MATRIX_INSTRUCTION "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
#else
#define MATRIX_INSTRUCTION "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
#endif
#define LOAD_MATRICES(suffix, words, address) \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3]) : "r"(address))

MULTIPLY_TILES {
  // Each thread names one row of four 8×8 matrices.
  const int row = is_turned ? LANE % 16 : LANE % 8 + LANE / 16 * 8, column = is_turned ? LANE / 16 * 8 : LANE / 8 % 2 * 8;
  const u32 first = (u32)__cvta_generic_to_shared(panel + row * PITCH + column);
  FOR_FIXED(sum, count) {
    u32 words[4];
    if (is_turned) {
      LOAD_MATRICES(".trans", words, first + 32 * sum);
    } else {
      LOAD_MATRICES("", words, first + 32 * sum * PITCH);
    }
    FOR_FIXED(tile, TILES) FOR_FIXED(half, 2) {
      Tile &totals = sums[tile * count + sum];
      const Factor &own = factors[tile];
      asm volatile(MATRIX_INSTRUCTION " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(totals.at[2 * half][0]), "+f"(totals.at[2 * half + 1][0]), "+f"(totals.at[2 * half][1]), "+f"(totals.at[2 * half + 1][1])
          : "r"(own.at[0][0]), "r"(own.at[0][1]), "r"(own.at[1][0]), "r"(own.at[1][1]), "r"(words[2 * half]), "r"(words[2 * half + 1]));
    }
  }
}
#endif
