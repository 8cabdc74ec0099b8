// The fast model. The encoder fits a short linear predictor to each block and sends it. An error is a token,
// coded by counts in the context of the errors before it, and then plain bits.
#pragma once

#include "common/tally.h"
#include "least_squares.h"
#include "series.h"

enum { QUICK_TAPS = 8, QUICK_REFERENCES = 2, QUICK_CONTEXTS = 28, QUICK_LANES = 4 };
enum { SMALL_TOKENS = 16, QUICK_TOKENS = TALLY_SYMBOLS - 1, WEIGHT_BITS = 12, LONG_SERIES = 64 };

typedef struct {
  TallyRow rows[QUICK_CONTEXTS];
} QuickTable;

// Starts zeroed.
typedef struct {
  int64_t last_change;
  int32_t steadiness;  // above 0 if the last change has been a better guess than none
  uint32_t level;      // of recent tokens, in 16ths
  Flag still, fitted;
} Quick;

static void quick_table_init(QuickTable *table) {
  FOR_EACH (context, QUICK_CONTEXTS) {
    TallyRow *row = &table->rows[context];
    int usual = context < 4 ? context / 2 : 2 * context - 5;
    FOR_EACH (token, QUICK_TOKENS) row->counts[token] = 8 / (2 + abs(token - usual));
    tally_refresh(row, QUICK_TOKENS);
    row->due = 4;
  }
}

INLINE uint64_t code_token(Coder *coder, QuickTable *table, uint32_t *level, uint64_t value, bool decoding) {
  TallyRow *row = &table->rows[*level < 32 ? *level / 8 : MIN(3 + *level / 32, QUICK_CONTEXTS - 1)];
  int bits = 0, token;
  if (decoding) {
    token = find_interval(row->starts, TALLY_SYMBOLS, coder_peek(coder, TALLY_BITS));
  } else {
    bits = value < SMALL_TOKENS ? 0 : bit_length(value) - 2;
    token = MIN((value >> bits) + (bits ? 2 * bits + 8 : 0), QUICK_TOKENS - 1);
  }
  code_interval(coder, row->starts[token], row->starts[token + 1] - row->starts[token], TALLY_BITS, decoding);
  row->counts[token]++;
  if (UNLIKELY(--row->due < 0)) tally_refresh(row, QUICK_TOKENS);
  *level += (16 * token - (int)*level) >> 2;
  if (token < SMALL_TOKENS) return token;
  if (UNLIKELY(token == QUICK_TOKENS - 1)) return code_bits(coder, value, 64);
  bits = token / 2 - 5;
  uint64_t high = (uint64_t)(2 + token % 2) << bits;
  if (UNLIKELY(bits > 20)) return high | code_bits(coder, value, bits);
  uint32_t low = decoding ? coder_peek(coder, bits) : value & ((1 << bits) - 1);
  code_interval(coder, low, 1, bits, decoding);
  return high | low;
}

// Spans of a long series take turns, each with its own range coder, so that none waits for its last symbol.
INLINE void code_errors(Coding *coding, QuickTable *table, Quick *quick, int64_t *errors, uint32_t count,
                        bool decoding) {
  uint32_t span = coding->lanes.count == QUICK_LANES && count >= 1024 ? count / QUICK_LANES : 0;
  uint32_t levels[QUICK_LANES];
  FOR_EACH (lane, QUICK_LANES) levels[lane] = quick->level;
  FOR_EACH (step, span) _Pragma("GCC unroll 4") FOR_EACH (lane, QUICK_LANES) {
      int64_t *error = &errors[lane * span + step];
      uint64_t coded = code_token(&coding->lanes.coders[lane], table, &levels[lane],
                                  decoding ? 0 : zigzag(*error), decoding);
      if (decoding) *error = unzigzag(coded);
    }
  quick->level = levels[QUICK_LANES - 1];
  for (uint32_t i = QUICK_LANES * span; i < count; i++)
    errors[i] =
        unzigzag(code_token(coding->coder, table, &quick->level, decoding ? 0 : zigzag(errors[i]), decoding));
}

// The inputs: the last changes, the sum of all before them, one, and the changes of other channels.
enum { QUICK_SUM = QUICK_TAPS, QUICK_ONE, QUICK_OTHERS, QUICK_TERMS = QUICK_OTHERS + QUICK_REFERENCES };

typedef struct {
  int64_t weights[QUICK_TERMS];
} QuickFit;

// Turns changes into errors, or back. Both have QUICK_TAPS zeros ahead of them.
INLINE void apply_fit(QuickFit fit, const Trace *others, int other_count, int64_t *restrict changes,
                      int64_t *restrict errors, uint32_t count, int64_t *restrict outside, bool decoding) {
  FOR_EACH (i, count) outside[i] = fit.weights[QUICK_ONE] + (1 << (WEIGHT_BITS - 1));
  FOR_EACH (other, other_count) {
    int64_t weight = fit.weights[QUICK_OTHERS + other];
    FOR_EACH (i, weight ? count : 0)
      outside[i] += weight * (int32_t)within(others[other].changes[i], -2e9f, 2e9f);
  }
  int64_t sum = 0;
  if (!decoding)
    FOR_EACH (i, count) outside[i] += fit.weights[QUICK_SUM] * sum, sum += changes[i];
  FOR_EACH (i, count) {
    int64_t guess = outside[i];
    if (decoding) guess += fit.weights[QUICK_SUM] * sum;
    _Pragma("GCC unroll 8") FOR_EACH (tap, QUICK_TAPS) guess +=
        fit.weights[tap] * changes[i - QUICK_TAPS + tap];
    if (decoding) {
      sum += changes[i] = errors[i] + (guess >> WEIGHT_BITS);
    } else {
      errors[i] = changes[i] - (guess >> WEIGHT_BITS);
    }
  }
}

static QuickFit fit_series(const int64_t *changes, uint32_t count, const Trace *others, int other_count,
                           int64_t *sums) {
  int64_t sum = 0;
  double mean = 0;
  int stride = MAX(count / 512, 1) | 1, used = 0;
  FOR_EACH (i, count) sums[i] = sum, sum += changes[i];
  for (uint32_t i = QUICK_TAPS; i < count; i += stride) mean += sums[i], used++;
  mean /= used;
  float usual = 1e-3f;
  for (uint32_t i = QUICK_TAPS; i < count; i += stride) usual += (float)absolute(changes[i]) / used;

  Moments moments = {0}, more;
  for (uint32_t i = QUICK_TAPS; i < count;) {
    Terms samples[LANES] = {0};
    int filled = 0;
    for (; filled < LANES && i < count; i += stride) {
      Terms *sample = &samples[filled++];
      float size = usual;  // loud stretches and spikes must not outweigh the rest
      FOR_EACH (tap, QUICK_TAPS)
        size += magnitude(sample->terms[tap] = changes[(int)i - QUICK_TAPS + tap]) / 2;
      sample->terms[QUICK_SUM] = sums[i] - mean;
      sample->terms[QUICK_ONE] = 1;
      FOR_EACH (other, other_count) sample->terms[QUICK_OTHERS + other] = others[other].changes[i];
      size += magnitude(sample->terms[TARGET] = changes[i]);
      FOR_EACH (half, 2)
        FOR_PARTS (p) sample->halves[half].f[p] = floats_within(sample->halves[half].f[p] * (8 / size), 1e9f);
    }
    moments_of(&more, samples, filled);
    moments_add(&moments, &more, 1);
  }
  Terms weights;
  solve_moments(&moments, &(Terms){0}, &weights);
  QuickFit fit;
  FOR_EACH (i, QUICK_TERMS) fit.weights[i] = rounded(weights.terms[i] * (1 << WEIGHT_BITS));
  fit.weights[QUICK_ONE] -= rounded(fit.weights[QUICK_SUM] * mean);
  return fit;
}

// In 16ths of a bit, roughly.
static uint64_t errors_cost(const int64_t *errors, uint32_t count) {
  uint64_t cost = 0;
  FOR_EACH (i, count) {
    float size = (float)errors[i];
    uint32_t bits;
    size = magnitude(size) + 0.25f;
    memcpy(&bits, &size, sizeof bits);
    cost += bits >> 19;
  }
  return cost;
}

INLINE void follow_steadiness(Quick *quick, int64_t change) {
  int gain = bit_length(absolute(change)) - bit_length(absolute(change - quick->last_change));
  quick->steadiness += 16 * gain - 8 - quick->steadiness / 16;
  quick->last_change = change;
}

static void code_quickly(Coding *coding, QuickTable *table, Quick *quick, Series *series, const Trace *others,
                         int other_count) {
  Coder *coder = coding->coder;
  uint32_t count = series->count;
  int64_t *changes = series->changes;
  bool decoding = coding->decoding;
  if (count < LONG_SERIES) {
    FOR_EACH (i, count) {
      int64_t guess = quick->steadiness > 0 ? quick->last_change : 0;
      changes[i] = guess + unzigzag(code_token(coder, table, &quick->level,
                                               decoding ? 0 : zigzag(changes[i] - guess), decoding));
      follow_steadiness(quick, changes[i]);
    }
    return;
  }
  if (code_decision(coding, &quick->still,
                !decoding && !memcmp(changes + 1, changes + 2, (count - 2) * sizeof *changes))) {
    FOR_EACH (i, 2)
      quick->last_change = changes[i] =
          quick->last_change +
          code_signed(coding, ABOUT_PLAN, 16, decoding ? 0 : changes[i] - quick->last_change);
    for (uint32_t i = 2; i < count; i++) changes[i] = changes[1];
    return;
  }
  int64_t *errors = TAKE(&coding->scratch, int64_t, count), *outside = TAKE(&coding->scratch, int64_t, count);
  other_count = MIN(other_count, QUICK_REFERENCES);
  QuickFit fit = {0};
  bool fitted = false;
  if (!decoding) {
    QuickFit steady = {.weights[QUICK_TAPS - 1] = 1 << WEIGHT_BITS};
    FOR_EACH (i, count) errors[i] = changes[i] - changes[i - 1];
    uint64_t plain_cost = errors_cost(changes, count), steady_cost = errors_cost(errors, count) + 16 * 60;
    fit = fit_series(changes, count, others, other_count, outside);
    apply_fit(fit, others, other_count, changes, errors, count, outside, false);
    uint64_t cost = errors_cost(errors, count) + 16 * 200;
    if (steady_cost < MIN(cost, plain_cost))
      apply_fit(fit = steady, others, 0, changes, errors, count, outside, false);
    fitted = MIN(cost, steady_cost) < plain_cost;
  }
  fitted = code_decision(coding, &quick->fitted, fitted);
  FOR_EACH (i, fitted ? QUICK_TERMS : 0) fit.weights[i] = code_signed(coding, ABOUT_PLAN, 17, fit.weights[i]);
  if (!fitted) errors = changes;
  decoding ? code_errors(coding, table, quick, errors, count, true)
           : code_errors(coding, table, quick, errors, count, false);
  if (decoding && fitted) apply_fit(fit, others, other_count, changes, errors, count, outside, true);
  quick->last_change = changes[count - 1];
}
