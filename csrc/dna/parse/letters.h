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

INLINE bool is_gap(uint32_t kind) { return kind == '-' || kind == '.'; }

// FASTA's gaps and long runs of N would only break the matches around them. A lone N stands for a base.
INLINE bool has_bases(const Reads *reads, LetterRun run) {
  return !reads->fasta || run.kind < STYLES || (!is_gap(run.kind) && run.size < 16);
}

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
  size_t total = reads->bases.size, kept = 0;
  uint32_t style = 0;
  for (size_t start = 0, end; start < total; start = end) {
    uint32_t kind = kind_of(bases[start], style);
    if (kind < STYLES) style = kind;
    uint64_t others = 0;
    for (end = start; !others; end += others ? __builtin_ctzll(others) : VECTOR_BYTES) {
      Bytes letters = load_bytes(bases + end);  // the zeros past the end stop any run
      others = byte_bits((Bytes)(letters != letters_of(codes_of(letters), kind)));
    }
    LetterRun run = {kind, end - start};
    buffer_append(&reads->pool, &reads->letter_runs, &run, sizeof run);
    if (!has_bases(reads, run)) continue;
    if (kept < start) memmove(bases + kept, bases + start, run.size);
    kept += run.size;
  }
  buffer_resize(&reads->pool, &reads->bases, kept);
  for (size_t at = 0; at < kept; at += VECTOR_BYTES)
    store_bytes(bases + at, codes_of(load_bytes(bases + at)));
}

// Sets each read's count of bases, and returns their sum.
static size_t count_bases(Reads *reads) {
  const LetterRun *run = (const LetterRun *)reads->letter_runs.data;
  bool all_have_bases = !reads->fasta || reads->protein;
  size_t total = 0;
  uint32_t used = 0;
  FOR_EACH (i, reads->count) {
    Read *read = read_at(reads, i);
    read->bases = read->length;
    for (uint32_t left = all_have_bases ? 0 : read->length, size; left; left -= size) {
      size = MIN(left, run->size - used);
      if (!has_bases(reads, *run)) read->bases -= size;
      if ((used += size) == run->size) run++, used = 0;
    }
    total += read->bases;
  }
  return total;
}

// `letters` has slack.
static void join_letters(const Reads *reads, uint8_t *letters) {
  const LetterRun *runs = (const LetterRun *)reads->letter_runs.data;
  const uint8_t *bases = reads->bases.data;
  FOR_EACH (i, reads->letter_runs.size / sizeof *runs) {
    LetterRun run = runs[i];
    size_t pace = has_bases(reads, run);
    for (size_t at = 0; at < run.size; at += VECTOR_BYTES)
      store_bytes(letters + at, letters_of(load_bytes(bases + at * pace) & BASE_CODE, run.kind));
    letters += run.size;
    bases += run.size * pace;
  }
}
