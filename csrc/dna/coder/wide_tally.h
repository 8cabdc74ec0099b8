// The counts of common/tally.h on the vector coder (ans.h), in four times as many lanes.
//
//   wide_from  The fewest symbols, or groups of them, that pay for the lanes. Fewer are left to the range
//   coders,
//              and with 0 all are.
#pragma once

#include "ans.h"
#include "common/tally.h"

enum { WIDE_SETS = ANS_MOST_SETS, WIDE_LANES = WIDE_SETS * LANES };

// So many groups are coded at a time, which bounds the encoder's buffers.
enum { WIDE_RUN = 1 << 20 };

typedef struct {
  size_t wide_from;
  Buffer packed;
  AnsBuffers buffers;
} WideCoder;

// The symbol whose interval holds a point, which is given in both halves of a word. `reach` is a multiple of
// 16, and no less than the alphabet.
INLINE size_t symbol_at(const uint16_t *starts, int reach, uint32_t point_twice) {
  Shorts point = (Shorts)ints(point_twice);
#if VECTOR_BYTES == 64
  __mmask32 passed[3] = {0};
  FOR_EACH (k, (reach + 31) / 32)
    passed[k] = _mm512_cmpge_epi16_mask((__m512i)point, _mm512_load_si512(starts + 32 * k));
  return __builtin_popcountll(reach > 32 ? _mm512_kunpackd(passed[1], passed[0]) : passed[0]) +
         (size_t)__builtin_popcountll(passed[2]) - 1;
#else
  enum { SHORTS = VECTOR_BYTES / 2 };
  size_t symbol = reach - 1;
  _Pragma("GCC unroll 6") for (int k = 0; k < reach; k += 2 * SHORTS) {
    Shorts even = (Shorts)load_bytes(starts + k) > point, odd = {0};
    if (k + SHORTS < reach) odd = (Shorts)load_bytes(starts + k + SHORTS) > point;
#ifdef X86
    symbol -= __builtin_popcountll(byte_bits(BINARY(packs_epi16, , Bytes, even, odd)));
#else
    symbol += vaddvq_s16(even + odd);
#endif
  }
  return symbol;
#endif
}

// Codes a symbol in each lane of `sets` sets. `rows` has each lane's offset from `first`, in bytes. The
// alphabet has at most `reach` symbols.
INLINE void code_wide_step(AnsCoder *ans, int sets, const TallyRow *first, const Lanes *rows, Lanes *symbols,
                           int reach, bool decoding) {
  Lanes known[WIDE_SETS], found[WIDE_SETS];
  uint32_t *intervals = decoding ? (uint32_t *)found : ans_note(ans, sets);
  FOR_EACH (set, sets)
    FOR_PARTS (p) {
      Ints point = at_most(ans_peek(ans, set, p), INT16_MAX - 1);
      known[set].i[p] = decoding ? pair_up(point, point) : rows[set].i[p] + 2 * symbols[set].i[p];
    }
  // Lanes pass through memory, since moving each in and out of a vector is slower.
  const volatile uint32_t *offsets = (const uint32_t *)(decoding ? rows : known);
  __asm__("" ::"r"(known), "r"(rows) : "memory");
  _Pragma("GCC unroll 16") FOR_EACH (lane, sets * LANES) {
    const uint16_t *starts = (const uint16_t *)((const uint8_t *)first + offsets[lane]);
    if (decoding) {
      size_t symbol = symbol_at(starts, reach, ((const uint32_t *)known)[lane]);
      ((uint32_t *)symbols)[lane] = symbol;
      starts += symbol;
    }
    memcpy(intervals + lane, starts, sizeof(uint32_t));
  }
  if (decoding) _Pragma("GCC unroll 4") FOR_EACH (set, sets) ans_take(ans, set, &found[set]);
}

OUTLINE void count_wide_step(TallyRow *first, int sets, const Lanes *rows, const Lanes *symbols,
                             int alphabet) {
  FOR_EACH (lane, sets * LANES) {
    TallyRow *row = (TallyRow *)((uint8_t *)first + ((const uint32_t *)rows)[lane]);
    row->counts[((const uint32_t *)symbols)[lane]]++;
    if (UNLIKELY(--row->due < 0)) tally_refresh(row, alphabet);
  }
}

INLINE void code_wide_groups(Tally *tally, AnsCoder *coder, uint8_t *groups, uint32_t span, int reach,
                             bool decoding) {
  int level_scale = (tally->levels << 12) / tally->symbols, levels = tally->levels;
  Lanes rows[WIDE_SETS] = {0}, level[WIDE_SETS] = {0};
  LaneCoders shape = {.count = LANES, .steps = span};
  AnsCoder ans = *coder;
  for (uint32_t done = 0; done < span; done += BLOCK_STEPS) {
    Block blocks[WIDE_SETS];
    FOR_EACH (set, WIDE_SETS) {
      if (decoding) {
        blocks[set] = (Block){0};
      } else {
        block_load(&blocks[set], &shape, groups + set * LANES * span + done);
      }
    }
    uint32_t steps = MIN(BLOCK_STEPS, span - done);
    FOR_EACH (step, steps) {
      Lanes symbols[WIDE_SETS];
      if (!decoding)
        FOR_EACH (set, WIDE_SETS)
          FOR_PARTS (p) symbols[set].i[p] = block_get(&blocks[set], step, p);
      code_wide_step(&ans, WIDE_SETS, tally->rows, rows, symbols, reach, decoding);
      if (schedule_step(&tally->schedule, 8192 / WIDE_SETS, 16))
        count_wide_step(tally->rows, WIDE_SETS, rows, symbols, tally->symbols);
      FOR_EACH (set, WIDE_SETS)
        FOR_PARTS (p) {
          Ints symbol = symbols[set].i[p];
          if (decoding) block_put(&blocks[set], step, p, symbol);
          rows[set].i[p] = (symbol * levels + (level[set].i[p] >> 12)) * (int)sizeof(TallyRow);
          level[set].i[p] += (symbol * level_scale - level[set].i[p]) >> 2;
        }
    }
    if (decoding)
      FOR_EACH (set, WIDE_SETS) block_store(&blocks[set], &shape, groups + set * LANES * span + done, steps);
  }
  *coder = ans;
}

// As `code_with_tally`. `wide` belongs to the stream's pool.
OUTLINE void code_with_wide_tally(Tally *tally, LaneCoders *lanes, Stream stream, uint8_t *symbols,
                                  size_t count, WideCoder *wide) {
  size_t groups = tally_groups(tally, count);
  if (!wide->wide_from || groups < wide->wide_from)
    return code_with_tally(tally, lanes, stream, symbols, count, &wide->packed);
  uint8_t *packed = tally_pack(tally, stream, symbols, groups, &wide->packed);
  for (size_t done = 0; done < groups; done += WIDE_RUN) {
    uint32_t span = (MIN(groups - done, WIDE_RUN) + WIDE_LANES - 1) / WIDE_LANES;
    AnsCoder ans;
    ans_open(&ans, &stream, WIDE_SETS, &wide->buffers);
    if (!stream.input) {
      code_wide_groups(tally, &ans, packed + done, span, TALLY_SYMBOLS, false);
    } else if (tally->symbols <= 48) {
      code_wide_groups(tally, &ans, packed + done, span, 48, true);
    } else if (tally->symbols <= 64) {
      code_wide_groups(tally, &ans, packed + done, span, 64, true);
    } else {
      code_wide_groups(tally, &ans, packed + done, span, TALLY_SYMBOLS, true);
    }
    ans_close(&ans, stream);
  }
  if (stream.input) tally_unpack(tally, packed, groups, symbols);
}
