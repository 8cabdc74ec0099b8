// The fast model. The encoder fits a short linear predictor to each block and sends it. An error is a token,
// coded by counts in the context of the errors before it, and then plain bits.
#pragma once

#include "common/tally.h"
#include "least_squares.h"
#include "series.h"

enum { QUICK_TAPS = 8, QUICK_REFERENCES = 2, QUICK_CONTEXTS = 28, QUICK_LANES = 4 };
enum {
  SMALL_TOKENS = 16,
  QUICK_TOKENS = TALLY_SYMBOLS - 1,
  ANY_TOKEN = QUICK_TOKENS - 1,
  WEIGHT_BITS = 12,
  LONG_SERIES = 64
};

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

// A small value is its own token. A larger one has its top two bits in it, and the last stands for any value.
INLINE int token_of(uint64_t value) {
  int bits = (bit_length(value | 1) - 2) & -(value >= SMALL_TOKENS);
  return MIN((value >> bits) + ((2 * bits + 8) & -(bits > 0)), ANY_TOKEN);
}

INLINE int bits_after(int token) { return (token / 2 - 5) & -(token >= SMALL_TOKENS); }

INLINE uint64_t least_of(int token) {
  return (uint64_t)(token - ((token - 2 - token % 2) & -(token >= SMALL_TOKENS))) << bits_after(token);
}

INLINE int code_token(Coder *coder, QuickTable *table, uint32_t *level, int token, bool decoding) {
  TallyRow *row = &table->rows[MIN(MIN(*level / 8, 3 + *level / 32), QUICK_CONTEXTS - 1)];
  if (decoding) token = find_interval(row->starts, TALLY_SYMBOLS, coder_peek(coder, TALLY_BITS));
  code_interval(coder, row->starts[token], row->starts[token + 1] - row->starts[token], TALLY_BITS, decoding);
  row->counts[token]++;
  if (UNLIKELY(--row->due < 0)) tally_refresh(row, QUICK_TOKENS);
  *level += (16 * token - (int)*level) >> 2;
  return token;
}

OUTLINE int64_t code_error(Coding *coding, QuickTable *table, Quick *quick, int64_t error) {
  int token = code_token(coding->coder, table, &quick->level, token_of(zigzag(error)), coding->decoding);
  if (token == ANY_TOKEN) return code_bits(coding->coder, error, 64);
  return unzigzag(least_of(token) | code_bits(coding->coder, zigzag(error), bits_after(token)));
}

// Spans of a long series take turns, each with its own range coder, so that none waits for its last symbol.
INLINE void code_spans(Coding *coding, QuickTable *table, Quick *quick, int64_t *errors, uint32_t span,
                       bool decoding) {
  uint32_t count = QUICK_LANES * span, levels[QUICK_LANES];
  uint8_t *tokens = TAKE(&coding->scratch, uint8_t, count);
  FOR_EACH (i, decoding ? 0 : count) tokens[i] = token_of(zigzag(errors[i]));
  FOR_EACH (lane, QUICK_LANES) levels[lane] = quick->level;
  FOR_EACH (step, span) _Pragma("GCC unroll 4") FOR_EACH (lane, QUICK_LANES) {
      uint8_t *token = &tokens[lane * span + step];
      *token = code_token(&coding->lanes.coders[lane], table, &levels[lane], decoding ? 0 : *token, decoding);
    }
  quick->level = levels[QUICK_LANES - 1];

  if (!decoding)
    buffer_reserve(&coding->scratch.pool, &coding->plain.buffer, coding->plain.used / 8 + 8 * count + 8);
  PlainBits plain = coding->plain;
  FOR_EACH (i, count) {
    if (UNLIKELY(tokens[i] == ANY_TOKEN)) {
      errors[i] = code_bits(coding->coder, decoding ? 0 : errors[i], 64);
    } else {
      uint64_t rest =
          code_plain_bits(&plain, decoding ? 0 : zigzag(errors[i]), bits_after(tokens[i]), decoding);
      if (decoding) errors[i] = unzigzag(least_of(tokens[i]) | rest);
    }
  }
  coding->plain = plain;
}

OUTLINE void code_errors(Coding *coding, QuickTable *table, Quick *quick, int64_t *errors, uint32_t count) {
  uint32_t span = coding->lanes.count == QUICK_LANES && count >= 512 ? count / QUICK_LANES : 0;
  if (span)
    coding->decoding ? code_spans(coding, table, quick, errors, span, true)
                     : code_spans(coding, table, quick, errors, span, false);
  for (uint32_t i = QUICK_LANES * span; i < count; i++)
    errors[i] = code_error(coding, table, quick, coding->decoding ? 0 : errors[i]);
}

// The inputs: the last changes, the sum of all before them, one, and the changes of other channels.
enum { QUICK_SUM = QUICK_TAPS, QUICK_ONE, QUICK_OTHERS, QUICK_TERMS = QUICK_OTHERS + QUICK_REFERENCES };

typedef struct {
  int64_t weights[QUICK_TERMS];
} QuickFit;

// The part of each guess that does not depend on the channel's own changes.
OUTLINE void guess_outside(const QuickFit *fit, const Trace *others, int other_count, uint32_t count,
                           int64_t *restrict guesses) {
  int64_t constant = fit->weights[QUICK_ONE] + (1 << (WEIGHT_BITS - 1));
  FOR_EACH (i, count) guesses[i] = constant;
  FOR_EACH (other, other_count) {
    int64_t weight = fit->weights[QUICK_OTHERS + other];
    const float *changes = others[other].changes;
    for (uint32_t i = 0; i < count && weight; i += WIDTH) {
      Ints whole = to_ints(floats_within(load_floats(changes + i), 2e9f));
      FOR_EACH (j, WIDTH) guesses[i + j] += weight * whole[j];
    }
  }
}

// Turns the outside guesses into errors. The changes have QUICK_TAPS zeros ahead of them.
OUTLINE void subtract_guesses(QuickFit fit, const int64_t *restrict changes, const int64_t *restrict sums,
                              uint32_t count, int64_t *restrict guesses) {
  FOR_EACH (i, count) {
    int64_t guess = guesses[i] + fit.weights[QUICK_SUM] * sums[i];
    _Pragma("GCC unroll 8") FOR_EACH (tap, QUICK_TAPS) guess +=
        fit.weights[tap] * (changes - QUICK_TAPS + tap)[i];
    guesses[i] = changes[i] - (guess >> WEIGHT_BITS);
  }
}

// Turns errors into changes.
OUTLINE void add_guesses(QuickFit fit, const int64_t *restrict guesses, uint32_t count,
                         int64_t *restrict errors) {
  int64_t sum = 0, last = 0, last_weight = fit.weights[QUICK_TAPS - 1] + fit.weights[QUICK_SUM];
  FOR_EACH (i, count) {
    int64_t guess = guesses[i] + fit.weights[QUICK_SUM] * sum;
    _Pragma("GCC unroll 8") FOR_EACH (tap, QUICK_TAPS - 1) guess +=
        fit.weights[tap] * (errors - QUICK_TAPS + tap)[i];
    __asm__("" : "+r"(guess));  // so that the last change is added last
    sum += last;
    last = errors[i] += (guess + last_weight * last) >> WEIGHT_BITS;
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

// Returns whether any fit beats none, and then has filled in its errors.
static bool choose_fit(Scratch *scratch, const Series *series, const Trace *others, int other_count,
                       QuickFit *fit, int64_t *restrict errors) {
  enum { FIT_COST = 16 * 200, STEADY_COST = 16 * 60 };
  const int64_t *changes = series->changes;
  uint32_t count = series->count;
  int64_t *sums = TAKE(scratch, int64_t, count);
  FOR_EACH (i, count) sums[i] = changes[i] - changes[i - 1];
  uint64_t plain_cost = errors_cost(changes, count), steady_cost = errors_cost(sums, count) + STEADY_COST;
  *fit = fit_series(changes, count, others, other_count, sums);
  guess_outside(fit, others, other_count, count, errors);
  subtract_guesses(*fit, changes, sums, count, errors);
  uint64_t cost = errors_cost(errors, count) + FIT_COST;
  if (steady_cost < MIN(cost, plain_cost)) {
    *fit = (QuickFit){.weights[QUICK_TAPS - 1] = 1 << WEIGHT_BITS};
    guess_outside(fit, others, 0, count, errors);
    subtract_guesses(*fit, changes, sums, count, errors);
  }
  return MIN(cost, steady_cost) < plain_cost;
}

INLINE void follow_steadiness(Quick *quick, int64_t change) {
  int gain = bit_length(absolute(change)) - bit_length(absolute(change - quick->last_change));
  quick->steadiness += 16 * gain - 8 - quick->steadiness / 16;
  quick->last_change = change;
}

static void code_quickly(Coding *coding, QuickTable *table, Quick *quick, Series *series, const Trace *others,
                         int other_count) {
  uint32_t count = series->count;
  int64_t *changes = series->changes;
  bool decoding = coding->decoding;
  if (count < LONG_SERIES) {
    FOR_EACH (i, count) {
      int64_t guess = quick->steadiness > 0 ? quick->last_change : 0;
      changes[i] = guess + code_error(coding, table, quick, decoding ? 0 : changes[i] - guess);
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
  int64_t *guesses = TAKE_ZEROS(&coding->scratch, int64_t, count + LANES);
  other_count = MIN(other_count, QUICK_REFERENCES);
  QuickFit fit = {0};
  bool fitted =
      code_decision(coding, &quick->fitted,
                    !decoding && choose_fit(&coding->scratch, series, others, other_count, &fit, guesses));
  FOR_EACH (i, fitted ? QUICK_TERMS : 0) fit.weights[i] = code_signed(coding, ABOUT_PLAN, 17, fit.weights[i]);
  code_errors(coding, table, quick, fitted && !decoding ? guesses : changes, count);
  if (decoding && fitted) {
    guess_outside(&fit, others, other_count, count, guesses);
    add_guesses(fit, guesses, count, changes);
  }
  quick->last_change = changes[count - 1];
}
