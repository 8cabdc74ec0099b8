// Turns the letters of sequences into two-bit codes, and runs that restore the letters exactly.
// Lower case and RNA are styles that last until they change, so they cost next to nothing.
#pragma once

#include "common/vector.h"
#include "reads.h"

// A run's kind is a style, or else the one letter that it repeats, such as N.
enum { STYLE_LOWER = 1, STYLE_RNA = 2, STYLES = 4 };

typedef struct {
  uint32_t kind, size;
} LetterRun;

INLINE Bytes codes_of(Bytes letters) { return (letters >> 1 ^ letters >> 2) & BASE_CODE; }

INLINE Bytes letters_of(Bytes codes, uint32_t kind) {
  if (kind >= STYLES) return (Bytes){0} + (uint8_t)kind;
  uint8_t a = kind & STYLE_LOWER ? 'a' : 'A', to_t = (kind & STYLE_RNA ? 'U' : 'T') - 'A';
  return a + ((Bytes)(codes == 1) & ('C' - 'A')) + ((Bytes)(codes == 2) & ('G' - 'A')) +
         ((Bytes)(codes == 3) & to_t);
}

INLINE uint32_t kind_of(uint8_t letter, uint32_t last_style) {
  uint32_t lower = letter & 0x20 ? STYLE_LOWER : 0, upper = letter & ~0x20;
  if (upper == 'A' || upper == 'C' || upper == 'G') return lower | (last_style & STYLE_RNA);
  return upper == 'T' ? lower : upper == 'U' ? lower | STYLE_RNA : letter;
}

// Replaces the letters in `reads->bases` with codes.
static void split_letters(Reads *reads) {
  uint8_t *bases = reads->bases.data;
  size_t total = reads->bases.size;
  uint32_t style = 0;
  for (size_t start = 0, end; start < total; start = end) {
    uint32_t kind = kind_of(bases[start], style);
    if (kind < STYLES) style = kind;
    uint64_t others = 0;
    for (end = start; !others; end += others ? __builtin_ctzll(others) : VECTOR_BYTES) {
      Bytes letters = load_bytes(bases + end);  // the zeros past the end stop any run
      others = byte_bits((Bytes)(letters != letters_of(codes_of(letters), kind)));
    }
    buffer_append(&reads->pool, &reads->letter_runs, &(LetterRun){kind, end - start}, sizeof(LetterRun));
  }
  for (size_t at = 0; at < total; at += VECTOR_BYTES)
    store_bytes(bases + at, codes_of(load_bytes(bases + at)));
}

// `letters` has slack.
static void join_letters(const Reads *reads, uint8_t *letters) {
  const LetterRun *runs = (const LetterRun *)reads->letter_runs.data;
  size_t start = 0;
  FOR_EACH (i, reads->letter_runs.size / sizeof *runs) {
    for (size_t at = start; at < start + runs[i].size; at += VECTOR_BYTES) {
      store_bytes(letters + at, letters_of(load_bytes(reads->bases.data + at) & BASE_CODE, runs[i].kind));
    }
    start += runs[i].size;
  }
}
