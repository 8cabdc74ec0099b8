// The fastest model over lanes: plain counts of symbols, with no network.
//
// A symbol's context is the symbol before it and, for quality scores, the running average of those before
// that, in one of eight levels. Each context has a row of counts, which is turned into the range coder's
// intervals only now and then. Once warm it counts one step in 16, so a symbol costs two look-ups. Symbols of
// an alphabet of up to four are coded three at a time, and of up to eight two at a time.
#pragma once

#include "adaptive.h"
#include "lanes.h"
#include "schedule.h"

enum { TALLY_SYMBOLS = 96, TALLY_LEVELS = 8, TALLY_BITS = 15 };

typedef struct __attribute__((aligned(64))) {
  uint16_t starts[TALLY_SYMBOLS];  // past the alphabet: the total
  uint16_t counts[TALLY_SYMBOLS - 1];
  int16_t due;  // counts left before the intervals are made anew
} TallyRow;

// Holds no pointers, so that it can be copied.
typedef struct {
  int group, group_bits;  // how many symbols make one, and the bits of each
  int symbols;            // of groups; below TALLY_SYMBOLS
  int levels;
  Schedule schedule;
  TallyRow rows[TALLY_SYMBOLS * TALLY_LEVELS];
} Tally;

OUTLINE void tally_refresh(TallyRow *row, int symbols) {
  uint32_t seen = 0, below = 0;
  FOR_EACH (k, symbols) seen += row->counts[k];
  uint32_t scale = ((uint32_t)(INT16_MAX - symbols) << 17) / (8 * seen + symbols);
  FOR_EACH (k, symbols) {
    row->starts[k] = (below * scale >> 17) + k;
    below += 8 * row->counts[k] + 1;
  }
  for (int k = symbols; k < TALLY_SYMBOLS; k++) row->starts[k] = INT16_MAX;
  if (seen > 12000)
    FOR_EACH (k, symbols) row->counts[k] -= row->counts[k] / 4;
  row->due = MIN(seen / 2 + 8, 2000);
}

// Scores are ordered and skewed. Other symbols have no level, and are taken to be about equally likely.
OUTLINE void tally_set_alphabet(Tally *tally, int size, bool scores) {
  int levels = scores ? TALLY_LEVELS : 1;
  int group = size <= 4 ? 3 : size <= 8 ? 2 : 1;
  if (tally->group && group != tally->group) memset(tally, 0, sizeof *tally);
  tally->levels = levels;
  tally->group = group;
  tally->group_bits = 6 / group;
  tally->symbols = group > 1 ? 64 : size;
  FOR_EACH (row, tally->symbols * levels) {
    if (!scores)
      FOR_EACH (k, tally->symbols) tally->rows[row].counts[k] = 12;
    tally_refresh(&tally->rows[row], tally->symbols);
  }
}

// `rows` has each lane's offset into the tally's rows, in bytes.
INLINE void code_tally_step(Tally *tally, LaneCoders *lanes, int count, const Lanes *rows, Lanes *symbols,
                            bool decoding) {
  int alphabet = tally->symbols;
  uint8_t *first_row = (uint8_t *)tally->rows;
  Lanes points;
  if (decoding)
    FOR_EACH (lane, count) points.lane[lane] = coder_peek(&lanes->coders[lane], TALLY_BITS);
  if (decoding)
    FOR_EACH (lane, count) {
      symbols->lane[lane] =
          find_interval(((TallyRow *)(first_row + rows->word[lane]))->starts, alphabet, points.lane[lane]);
    }
  _Pragma("GCC unroll 16") FOR_EACH (lane, count) {
    Coder *coder = &lanes->coders[lane];
    const uint16_t *starts = ((TallyRow *)(first_row + rows->word[lane]))->starts;
    uint32_t symbol = symbols->word[lane], start = starts[symbol];
    code_interval(coder, start, starts[symbol + 1] - start, TALLY_BITS, decoding);
  }
  if (!schedule_step(&tally->schedule, 8192, 16)) return;
  FOR_EACH (lane, count) {
    TallyRow *row = (TallyRow *)(first_row + rows->word[lane]);
    row->counts[symbols->word[lane]]++;
    if (UNLIKELY(--row->due < 0)) tally_refresh(row, alphabet);
  }
}

INLINE void code_tally_groups(Tally *tally, LaneCoders *lanes, int count, uint8_t *groups, bool decoding) {
  int level_scale = (tally->levels << 12) / tally->symbols, levels = tally->levels;
  Lanes rows = {0}, level = {0};
  for (uint32_t done = 0; done < lanes->steps; done += BLOCK_STEPS) {
    Block block = {0};
    if (!decoding) block_load(&block, lanes, groups + done);
    uint32_t steps = MIN(BLOCK_STEPS, lanes->steps - done);
    FOR_EACH (step, steps) {
      Lanes symbols;
      FOR_PARTS (p) symbols.i[p] = block_get(&block, step, p);
      code_tally_step(tally, lanes, count, &rows, &symbols, decoding);
      FOR_PARTS (p) {
        if (decoding) block_put(&block, step, p, symbols.i[p]);
        rows.i[p] = (symbols.i[p] * levels + (level.i[p] >> 12)) * (int)sizeof(TallyRow);
        level.i[p] += (symbols.i[p] * level_scale - level.i[p]) >> 2;
      }
    }
    if (decoding) block_store(&block, lanes, groups + done, steps);
  }
}

INLINE size_t tally_groups(const Tally *tally, size_t count) {
  return (count + tally->group - 1) / tally->group;
}

// Returns a byte for each group, which an encoder gets filled.
INLINE uint8_t *tally_pack(const Tally *tally, Stream stream, uint8_t *symbols, size_t groups,
                           Buffer *scratch) {
  size_t group = tally->group;
  if (group == 1) return symbols;
  uint8_t *packed = buffer_resize(stream.pool, scratch, groups);
  // Multiplying gathers a group's bytes into the bits of one, the last at the top.
  uint32_t mask = group == 3 ? 0x030303 : 0x0707, gatherer = group == 3 ? 0x10410 : 0x10800;
  for (size_t i = 0; !stream.input && i < groups; i++)
    packed[i] = ((uint32_t)load64(symbols + i * group) & mask) * gatherer >> 16 & 63;
  return packed;
}

INLINE void tally_unpack(const Tally *tally, const uint8_t *packed, size_t groups, uint8_t *symbols) {
  size_t group = tally->group;
  if (group == 1) return;
  uint32_t spread[64], bits = tally->group_bits, mask = (1 << bits) - 1;
  FOR_EACH (k, 64) spread[k] = (k & mask) | (k >> bits & mask) << 8 | k >> 2 * bits << 16;
  _Pragma("GCC unroll 4") for (size_t i = 0; i < groups; i++)
      memcpy(symbols + i * group, &spread[packed[i]], 4);
}

// Codes `count` symbols, in a buffer with slack that an encoder has zeroed. `scratch` belongs to the stream's
// pool.
OUTLINE void code_with_tally(Tally *tally, LaneCoders *lanes, Stream stream, uint8_t *symbols, size_t count,
                             Buffer *scratch) {
  size_t groups = tally_groups(tally, count);
  uint8_t *packed = tally_pack(tally, stream, symbols, groups, scratch);
  lanes_open(lanes, stream.pool, stream, groups);
  if (lanes->decoding) {
    lanes->count == LANES ? code_tally_groups(tally, lanes, LANES, packed, true)
                          : code_tally_groups(tally, lanes, lanes->count, packed, true);
    tally_unpack(tally, packed, groups, symbols);
  } else {
    lanes->count == LANES ? code_tally_groups(tally, lanes, LANES, packed, false)
                          : code_tally_groups(tally, lanes, lanes->count, packed, false);
  }
  lanes_close(lanes, stream);
}
