// Codes a decision, or up to four in a step, by adding up what several contexts have learned of it.
//
// A context keeps a weight for each decision: its share of the log-odds, above the sum of the squared errors
// that it has seen. That sum slows its learning, so a noisy context settles and a certain one stays quick. A
// new context adds nothing, and so starts from what the broader ones know.
#pragma once

#include "text/logistic.h"

enum { ERROR_BITS = 12, MOST_ERROR = (1 << ERROR_BITS) - 1, WEIGHT_BITS = 26 };
// An error of 1 adds ERROR_UNIT to the sum, and moves a weight by RATE bits over the sum plus FIRST_ERRORS.
enum { ERROR_UNIT = 64, RATE = 50, FIRST_ERRORS = 48, SETTLED_FLAG = 800, SETTLED_STEP = 2000 };
enum { GRADE_BITS = 6, MOST_GRADE = 16 << GRADE_BITS };  // log-odds, in 64ths of a bit
enum { WEIGHT_RATE = RATE << (WEIGHT_BITS - ERROR_BITS) };
enum { FLAG_CONTEXTS = 4, STEP_CONTEXTS = 3, STEP_BITS = 4, STEPS = 1 << 14, FLAGS = 1 << 15 };

typedef struct {
  Lanes steps[STEPS];  // each has a check of its context, then the weights of its 15 decisions
  int32_t flags[FLAGS];
  uint16_t chances[2 * MOST_GRADE];  // by grade of log-odds
  Lanes paths[2 << STEP_BITS];       // by where a path ends in a step: 1 or -1 at its decisions
} Odds;

static void odds_init(Odds *odds) {
  FOR_EACH (i, 2 * MOST_GRADE)
    odds->chances[i] = (int)(squash((Quad){(i - MOST_GRADE + 0.5f) / (1 << GRADE_BITS)})[0] * 65534.f) + 1;
  FOR_EACH (end, 2 << STEP_BITS)
    for (int spot = end; spot > 1; spot /= 2) odds->paths[end].real[spot / 2] = spot % 2 ? 1 : -1;
}

INLINE bool code_by_odds(Odds *odds, Coder *coder, const uint32_t *contexts, bool bit) {
  int32_t *at[FLAG_CONTEXTS], sum = 0;
  _Pragma("GCC unroll 4") FOR_EACH (i, FLAG_CONTEXTS) {
    at[i] = &odds->flags[contexts[i] % FLAGS];
    sum += *at[i] >> 2;
  }
  IntQuad weights = {*at[0], *at[1], *at[2], *at[3]}, errors = weights & MOST_ERROR;
  int grade = sum >> (WEIGHT_BITS - 2 - GRADE_BITS),
      chance = odds->chances[MAX(MIN(grade, MOST_GRADE - 1), -MOST_GRADE) + MOST_GRADE];
  bit = code_with_chance(coder, chance, bit);
  float error = ((bit << 16) - chance) * (1.f / 65536);
  Quad change = error * (float)WEIGHT_RATE / (__builtin_convertvector(errors, Quad) + (float)FIRST_ERRORS);
  weights += __builtin_convertvector(change, IntQuad) * (1 << ERROR_BITS) +
             ((int)(error * error * ERROR_UNIT + 0.5f) & (errors < SETTLED_FLAG));
  _Pragma("GCC unroll 4") FOR_EACH (i, FLAG_CONTEXTS) { *at[i] = weights[i]; }
  return bit;
}

// A new context takes the less used of two places.
OUTLINE Lanes *claim_step(Odds *odds, uint32_t context) {
  Lanes *first = &odds->steps[context % STEPS], *second = &odds->steps[(context ^ 1) % STEPS];
  if (second->word[0] == context) return second;
  Lanes *step = (first->word[1] & MOST_ERROR) <= (second->word[1] & MOST_ERROR) ? first : second;
  *step = (Lanes){.word = {context}};
  return step;
}

// Codes a symbol of 1 to STEP_BITS bits, in `count` contexts. `salt` sets it apart from others that have
// them.
INLINE uint32_t code_step(Odds *odds, Coder *coder, const uint32_t *contexts, int count, uint32_t salt,
                          int bits, uint32_t symbol) {
  Lanes *steps[STEP_CONTEXTS], chances;
  _Pragma("GCC unroll 4") FOR_EACH (i, count) {
    uint32_t context = hash_pair(contexts[i], salt * 0x2C9277B5);
    steps[i] = &odds->steps[context % STEPS];
    if (UNLIKELY(steps[i]->word[0] != context)) steps[i] = claim_step(odds, context);
  }
  FOR_PARTS (p) {
    Ints sum = ints(0);  // in 2^-22 of a bit
    _Pragma("GCC unroll 4") FOR_EACH (i, count) sum += steps[i]->i[p] >> 4;
    chances.i[p] = to_ints(65534.f / (1.f + rough_exp2(-sum))) | 1;
  }
  uint32_t spot = 1;
  for (int bit = bits - 1; bit >= 0; bit--)
    spot = 2 * spot + code_open_bit(coder, chances.word[spot], symbol >> bit & 1);
  FOR_PARTS (p) {
    Floats path = odds->paths[spot].f[p];
    Floats error = floats_if((Ints)path != 0, path * 0.5f + 0.5f - to_floats(chances.i[p]) * (1.f / 65536));
    Ints squared = to_ints(error * error * (float)ERROR_UNIT + 0.5f);
    _Pragma("GCC unroll 4") FOR_EACH (i, count) {
      Ints errors = steps[i]->i[p] & MOST_ERROR;
      Floats change = error * (float)WEIGHT_RATE / (to_floats(errors) + (float)FIRST_ERRORS);
      steps[i]->i[p] += to_ints(change) * (1 << ERROR_BITS) + (squared & (errors < SETTLED_STEP));
    }
  }
  return spot - (1 << bits);
}

// The bits of `value` below its highest, for a bit length of `length`. Only the first `modelled` are
// predicted.
INLINE uint64_t code_mantissa(Odds *odds, Coder *coder, const uint32_t *contexts, uint32_t salt, int length,
                              int modelled, uint64_t value) {
  if (length < 2) return length;
  uint64_t coded = 1;
  for (int left = length - 1, bits; left; left -= bits) {
    bool is_modelled = length - 1 - left < modelled;
    bits = MIN(left, is_modelled ? STEP_BITS : 16);
    uint32_t part = value >> (left - bits) & ((1 << bits) - 1),
             step_salt = salt + (length << 8) + (coded << 14);
    part = !is_modelled ? code_plain(coder, part, bits)
           : coded == 1 ? code_step(odds, coder, contexts, STEP_CONTEXTS, step_salt, bits, part)
                        : code_step(odds, coder, contexts, 1, step_salt, bits, part);
    coded = coded << bits | part;
  }
  return coded;
}

// Its bit length, in steps of up to 15, and then its mantissa. It takes the salts up to `salt + 4`.
INLINE uint64_t code_magnitude(Odds *odds, Coder *coder, const uint32_t *contexts, uint32_t salt,
                               int modelled, uint64_t value) {
  int length = 0, part;
  do {
    length += part = code_step(odds, coder, contexts, STEP_CONTEXTS, salt + 1 + length / 15, STEP_BITS,
                               MIN(bit_length(value) - length, 15));
  } while (part == 15 && length < 60);
  return code_mantissa(odds, coder, contexts, salt, length, modelled, value);
}
