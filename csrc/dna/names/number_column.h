// Codes a column of numbers below 2^COLUMN_BITS on the vector coder, many at a step.
//
// A number is a class, which is its sign and its count of bits; its next MANTISSA_BITS bits, given the class;
// and the rest as they are. The class is predicted from the one in the column before, since a jump in one
// coordinate means a jump in others.
#pragma once

#include "dna/coder/wide_tally.h"

enum { COLUMN_BITS = 27, MANTISSA_BITS = 5, CLASSES = 64, MANTISSAS = 1 << MANTISSA_BITS };
enum { COLUMN_SETS = 2, COLUMN_LANES = COLUMN_SETS * LANES, BATCH_NAMES = 8192 };

// Padded with zeros to a whole step.
typedef union {
  Lanes sets[BATCH_NAMES / LANES];
  int32_t of[BATCH_NAMES];
} Numbers;

typedef struct {
  TallyRow classes[CLASSES + 1], mantissas[CLASSES];  // the last of `classes` is for the padding
  Schedule schedule;
  uint32_t purpose;  // which column this is the model of, or 0
} ColumnModel;

static void column_reset(ColumnModel *model, uint32_t purpose) {
  if (model->purpose) memset(model, 0, sizeof *model);
  model->purpose = purpose;
  FOR_EACH (row, CLASSES + 1) tally_refresh(&model->classes[row], CLASSES);
  FOR_EACH (row, CLASSES) tally_refresh(&model->mantissas[row], MANTISSAS);
}

// `classes` has those of the column before, and gets this one's.
INLINE void code_number_step(ColumnModel *model, AnsCoder *ans, Lanes *numbers, Lanes *classes, int left,
                             bool decoding) {
  Lanes rows[COLUMN_SETS], sizes[COLUMN_SETS], mantissas[COLUMN_SETS], rest[COLUMN_SETS],
      rest_bits[COLUMN_SETS];
  bool learns = schedule_step(&model->schedule, 1024, 4);
#define FOR_STEP              \
  FOR_EACH (set, COLUMN_SETS) \
    FOR_PARTS (p)
  FOR_STEP {
    rows[set].i[p] = choose(LANE_INDEX.i[p] < left - set * LANES, classes[set].i[p], ints(CLASSES)) *
                     (int)sizeof(TallyRow);
    if (decoding) continue;
    Ints number = numbers[set].i[p], size = sizes[set].i[p] = ints_max(number, -number);
    // A float's exponent is a count of bits, if rounding cannot carry into it.
    Ints bits = ints_max(((Ints)to_floats(size & ~(size >> 8)) >> 23) - 126, ints(0));
    classes[set].i[p] = 2 * bits - (number >> 31);
  }
  code_wide_step(ans, COLUMN_SETS, model->classes, rows, classes, CLASSES, decoding);
  if (learns) count_wide_step(model->classes, COLUMN_SETS, rows, classes, CLASSES);

  Lanes tops[COLUMN_SETS];
  Ints any_rest = {0};
  FOR_STEP {
    Ints bits = at_most(classes[set].i[p] >> 1, COLUMN_BITS);
    rows[set].i[p] = classes[set].i[p] * (int)sizeof(TallyRow);
    tops[set].i[p] = ints(1) << bits >> 1;
    any_rest |= rest_bits[set].i[p] = ints_max(bits - 1 - MANTISSA_BITS, ints(0));
    if (!decoding) mantissas[set].i[p] = (sizes[set].i[p] - tops[set].i[p]) >> rest_bits[set].i[p];
  }
  code_wide_step(ans, COLUMN_SETS, model->mantissas, rows, mantissas, MANTISSAS, decoding);
  if (learns) count_wide_step(model->mantissas, COLUMN_SETS, rows, mantissas, MANTISSAS);

  if (decoding) FOR_STEP sizes[set].i[p] = tops[set].i[p] + (mantissas[set].i[p] << rest_bits[set].i[p]);
  for (int done = 0; element_bits(any_rest > done); done += ANS_BITS) {
    FOR_EACH (set, COLUMN_SETS) {
      Lanes bits;
      FOR_PARTS (p) {
        bits.i[p] = clamp(rest_bits[set].i[p] - done, 0, ANS_BITS);
        rest[set].i[p] = sizes[set].i[p] >> done & ((ints(1) << bits.i[p]) - 1);
      }
      ans_code_plain(ans, set, &rest[set], &bits, decoding);
      if (decoding)
        FOR_PARTS (p) sizes[set].i[p] |= rest[set].i[p] << done;
    }
  }
  if (decoding)
    FOR_STEP numbers[set].i[p] = choose(-(classes[set].i[p] & 1), -sizes[set].i[p], sizes[set].i[p]);
#undef FOR_STEP
}

OUTLINE void code_numbers(ColumnModel *model, AnsCoder *coder, Numbers *numbers, Numbers *classes, int count,
                          bool decoding) {
  AnsCoder ans = *coder;
  for (int i = count; i % COLUMN_LANES; i++) numbers->of[i] = 0;
  for (int i = 0; i < count; i += COLUMN_LANES) {
    Lanes *step = &numbers->sets[i / LANES], *before = &classes->sets[i / LANES];
    decoding ? code_number_step(model, &ans, step, before, count - i, true)
             : code_number_step(model, &ans, step, before, count - i, false);
  }
  *coder = ans;
}
