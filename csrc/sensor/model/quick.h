// The model of the fast level, and of channels that have no room for one of their own.
//
// The encoder fits a short linear predictor to each block and sends its weights (quick_fit.h). A prediction
// error is split into a token, which gives its rough size, and plain low bits. Tokens are coded by adaptive
// counts, in one of 28 contexts that is chosen by the mean of the last few tokens.
#pragma once

#include "common/tally.h"
#include "quick_fit.h"

enum { QUICK_CONTEXTS = 28, QUICK_LANES = 4 };
enum { SMALL_TOKENS = 16, QUICK_TOKENS = TALLY_SYMBOLS - 1, ANY_TOKEN = QUICK_TOKENS - 1, LONG_SERIES = 64 };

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
  uint32_t span = coding->lanes.count == QUICK_LANES && count >= 128 ? count / QUICK_LANES : 0;
  if (span)
    coding->decoding ? code_spans(coding, table, quick, errors, span, true)
                     : code_spans(coding, table, quick, errors, span, false);
  for (uint32_t i = QUICK_LANES * span; i < count; i++)
    errors[i] = code_error(coding, table, quick, coding->decoding ? 0 : errors[i]);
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
          code_signed(coding, ABOUT_PLAN, PLAN_STEADY_CHANGE, decoding ? 0 : changes[i] - quick->last_change);
    for (uint32_t i = 2; i < count; i++) changes[i] = changes[1];
    return;
  }
  int64_t *guesses = TAKE_ZEROS(&coding->scratch, int64_t, count + LANES);
  other_count = MIN(other_count, QUICK_REFERENCES);
  QuickFit fit = {0};
  bool fitted =
      code_decision(coding, &quick->fitted,
                    !decoding && choose_fit(&coding->scratch, series, others, other_count, &fit, guesses));
  FOR_EACH (i, fitted ? QUICK_TERMS : 0)
    fit.weights[i] = code_signed(coding, ABOUT_PLAN, PLAN_WEIGHT, fit.weights[i]);
  code_errors(coding, table, quick, fitted && !decoding ? guesses : changes, count);
  if (decoding && fitted) {
    guess_outside(&fit, others, other_count, count, guesses);
    add_guesses(fit, guesses, count, changes);
  }
  quick->last_change = changes[count - 1];
}
