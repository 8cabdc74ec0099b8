// The fastest model over lanes: it counts symbols in one context, and now and then turns the counts
// into a table of intervals. A symbol then costs two look-ups and an increment.
#pragma once

#include "lanes.h"

enum { TALLY_SYMBOLS = 96, TALLY_CONTEXTS = 1024, TALLY_BITS = 15 };

typedef struct __attribute__((aligned(64))) {
  int16_t starts[TALLY_SYMBOLS];  // past the alphabet: the total
  uint16_t counts[TALLY_SYMBOLS];
} TallyRow;

typedef struct {
  int symbols;                  // below TALLY_SYMBOLS
  int16_t due[TALLY_CONTEXTS];  // uses left before a row's intervals are made anew
  TallyRow rows[TALLY_CONTEXTS];
} Tally;

static inline void tally_set_symbols(Tally *tally, int symbols) {
  if (symbols != tally->symbols) memset(tally->due, 0, sizeof tally->due);
  tally->symbols = symbols;
}

OUTLINE void tally_refresh(Tally *tally, int context) {
  TallyRow *row = &tally->rows[context];
  int symbols = tally->symbols;
  uint32_t seen = 0, below = 0;
  FOR_EACH (k, symbols) seen += row->counts[k];
  uint32_t scale = ((uint32_t)(INT16_MAX - symbols) << 17) / (4 * seen + symbols);
  FOR_EACH (k, symbols) {
    row->starts[k] = (below * scale >> 17) + k;
    below += 4 * row->counts[k] + 1;
  }
  for (int k = symbols; k < TALLY_SYMBOLS; k++) row->starts[k] = INT16_MAX;
  if (seen > 12000) FOR_EACH (k, TALLY_SYMBOLS) row->counts[k] -= row->counts[k] / 4;
  tally->due[context] = MIN(seen / 2 + symbols / 4 + 2, 2000);
}

INLINE int tally_find(const TallyRow *row, int symbols, int16_t point) {
  int above = 0, k = 0;
  do {
    Shorts starts = (Shorts)load_bytes(row->starts + k);
    above += __builtin_popcountll(byte_bits((Bytes)(point - starts)) & 0xAAAAAAAAAAAAAAAAull);
    k += VECTOR_BYTES / 2;
  } while (k < symbols);
  return k - above - 1;
}

// An encoder passes `symbols` in, and a decoder gets them back.
INLINE void code_tallied(LaneCoders *lanes, Tally *tally, const Lanes *contexts, Lanes *symbols, bool decoding) {
  int count = lanes->count, alphabet = tally->symbols;
  FOR_EACH (lane, count) {
    Coder *coder = &lanes->coders[lane];
    uint32_t context = contexts->word[lane];
    TallyRow *row = &tally->rows[context];
    if (UNLIKELY(--tally->due[context] < 0)) tally_refresh(tally, context);
    if (decoding) {
      uint32_t point = coder_peek(coder, TALLY_BITS);
      symbols->lane[lane] = tally_find(row, alphabet, MIN(point, INT16_MAX - 1));
    }
    uint32_t symbol = symbols->word[lane], start = row->starts[symbol], end = row->starts[symbol + 1];
    row->counts[symbol]++;
    code_interval(coder, start, end - start, TALLY_BITS, decoding);
  }
}
