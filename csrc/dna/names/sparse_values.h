// A sparse column, such as the wells of a patterned flow cell, has few of the values in its range. Each is
// spelled once, and the column is coded as ranks among the values so far.
#pragma once

#include "common/adaptive.h"

enum { SPARSE_RANGE = 1 << 18, SPARSE_WORDS = SPARSE_RANGE / 64, MOST_RANKS = 1 << 14 };

typedef struct {
  uint64_t bits[SPARSE_WORDS];
  uint32_t count, words;  // no bit is set past `words`
} ValueSet;

typedef struct {
  NumberTrust count_trust, gap_trust;
  int32_t value_of[MOST_RANKS];  // by rank, in the set last coded
  ValueSet added;                // the encoder's
} SparseModel;

#define FOR_VALUES(value, set)                                                                             \
  for (uint32_t word = 0; word < (set)->words; word++)                                                     \
    for (uint64_t left = (set)->bits[word], value; left && (value = word * 64 + __builtin_ctzll(left), 1); \
         left &= left - 1)

// Finds the values that `known` lacks. Tells whether values come back far more often than their near
// neighbours turn up. Those after the `firsts` are mates', which come back anyway.
static bool is_sparse(SparseModel *model, const ValueSet *known, const int32_t *values, int count,
                      int firsts) {
  ValueSet *added = &model->added;
  int32_t highest = 0;
  FOR_EACH (i, count) highest = MAX(highest, values[i]);
  if (highest >= SPARSE_RANGE) return false;
  added->words = highest / 64 + 1;
  memset(added->bits, added->count = 0, added->words * sizeof *added->bits);
  FOR_EACH (i, count) added->bits[values[i] >> 6] |= 1ull << (values[i] & 63);
  uint32_t neighbours = 0;
  FOR_EACH (word, added->words) {
    neighbours += __builtin_popcountll(added->bits[word] & added->bits[word] >> 3);
    added->count += __builtin_popcountll(added->bits[word] &= ~known->bits[word]);
  }
  return known->count + added->count <= MOST_RANKS &&
         (uint32_t)firsts > added->count + 4 * neighbours + firsts / 16;
}

// Codes the values that `is_sparse` found, and adds them to `known`.
static void code_added_values(SparseModel *model, Coder *coder, NodeTable nodes, ValueSet *known) {
  uint32_t count = 0, context = hash_pair(SPARSE_RANGE, 0);
  if (!coder->decoding) FOR_VALUES(value, &model->added) model->value_of[count++] = value;
  count = code_up_to(coder, nodes, &model->count_trust, context, count, MOST_RANKS - known->count);
  for (uint32_t i = 0, value = 0; i < count; i++) {
    value += code_up_to(coder, nodes, &model->gap_trust, context + 256, model->value_of[i] - value,
                        SPARSE_RANGE - 1 - value);
    known->bits[value / 64] |= 1ull << value % 64;
    known->words = MAX(known->words, value / 64 + 1);
  }
  known->count = 0;
  FOR_VALUES(value, known) model->value_of[known->count++] = value;
}

static void to_ranks(const ValueSet *known, int32_t *values, int count) {
  uint16_t before[SPARSE_WORDS];
  for (uint32_t word = 0, sum = 0; word < known->words; sum += __builtin_popcountll(known->bits[word++]))
    before[word] = sum;
  FOR_EACH (i, count) {
    uint32_t value = values[i];
    values[i] =
        before[value / 64] + __builtin_popcountll(known->bits[value / 64] & ((1ull << value % 64) - 1));
  }
}

static void from_ranks(const SparseModel *model, int32_t *values, int count) {
  FOR_EACH (i, count) values[i] = model->value_of[values[i] & (MOST_RANKS - 1)];
}
