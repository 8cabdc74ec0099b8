// Counts reads for users' statistics. Each read gets a row, from which any part of a chunk can be summed up.
#pragma once

#include "bam.h"

enum { PHRED_OFFSET = 33, HIGH_SCORE = 30, SCORES_PER_SUM = 256 };

// Of the scores from `scores` on, as letters. Short sums stay in 16 bits, which doubles a vector's lanes.
INLINE void add_scores(ReadRow *row, const uint8_t *scores, uint32_t count) {
  row->scores += count;
  for (uint32_t start = 0; start < count; start += SCORES_PER_SUM) {
    const uint8_t *block = scores + start;
    int size = MIN(count - start, SCORES_PER_SUM);
    uint16_t sum = 0, high = 0;
    for (int i = 0; i < size; i++) sum += block[i], high += block[i] >= PHRED_OFFSET + HIGH_SCORE;
    row->score_sum += sum - PHRED_OFFSET * size;
    row->high_scores += high;
  }
}

// The rows are in `scratch`, so this comes between parsing and coding.
static Span list_reads(Reads *reads) {
  enum { SECONDARY_OR_SUPPLEMENTARY = 0x900 };  // further alignments of a read that has its own record
  ReadRow *rows = buffer_reserve(&reads->pool, &reads->scratch, reads->count * sizeof *rows), *row = rows;
  const uint8_t *scores = reads->scores.data;
  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    *row = (ReadRow){.at = read->name_at - 1, .length = read->length};
    if (!(read->form & FORM_NO_SCORES)) add_scores(row, scores, read->length);
    row += !reads->bam || !(alignment_at(reads, i)->fields.flag & SECONDARY_OR_SUPPLEMENTARY);
    scores += read->length;
  }
  reads->scratch.size = (row - rows) * sizeof *row;
  return span_of(&reads->scratch);
}

// Long reads' lengths are told apart by their top 7 bits, so that there are few to keep.
INLINE int dropped_bits(uint32_t length) { return 32 - __builtin_clz(length) - 7; }

INLINE uint32_t rounded_length(uint32_t length) {
  if (length < EXACT_LENGTHS) return length;
  return (2 * (length >> dropped_bits(length)) + 1) << (dropped_bits(length) - 1);
}

INLINE uint32_t length_bucket(uint32_t length) {
  if (length < EXACT_LENGTHS) return length;
  return EXACT_LENGTHS + 64 * (dropped_bits(length) - dropped_bits(EXACT_LENGTHS)) +
         (length >> dropped_bits(length)) % 64;
}

static void sum_rows(Span rows, size_t start, size_t end, ReadTotals *totals) {
  uint16_t places[LENGTH_BUCKETS] = {0};  // in `totals`, from 1
  FOR_EACH (i, rows.size / sizeof(ReadRow)) {
    ReadRow row;
    memcpy(&row, rows.data + i * sizeof row, sizeof row);
    if (row.at < start || row.at >= end) continue;
    uint16_t *place = &places[length_bucket(row.length)];
    if (!*place) totals->lengths[(*place = ++totals->length_count) - 1] = rounded_length(row.length);
    totals->reads[*place - 1]++;
    totals->bases += row.length;
    totals->scores += row.scores;
    totals->score_sum += row.score_sum;
    totals->high_scores += row.high_scores;
  }
}
