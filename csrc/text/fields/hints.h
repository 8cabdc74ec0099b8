// Guesses at the next token. Most hints are what came at this place when some trait of the line was last the
// same. The guesses are put to the coder one by one, from the one that this place trusts most, until one is
// right or none is likely. A hint that has long been right at a place is tried alone, and the others rest.
#pragma once

#include "odds.h"
#include "places.h"

enum {
  HINT_LAST,           // at this place
  HINT_SUCCESSOR,      // after the same last token at this place
  HINT_SPEAKER,        // from the same speaker, or before that is known, after the same phrases
  HINT_OUTLINE,        // after the same phrases, in the same situation
  HINT_VARIABLE,       // after the same number or id, and phrase
  HINT_COPY,           // the last at the source
  HINT_SPEAKERS_COPY,  // the speaker's last at the source
  HINT_STEP,           // the last number, changed as it was the last two times
};
enum { HINT_COUNT = 1 << 16, CONFIDENCE_MASK = 3, SURE_STREAK = 10, LEAST_TRUST = FULL_TRUST * 5 / 32 };

// A mark stands for a token where guesses are compared with each other. Its low bits hold a confidence: 1
// plus the times in a row that the token has come again.
typedef struct __attribute__((packed, aligned(4))) {
  Token token;
  int16_t check, mark;
} Hint;

// The hints at one token.
typedef struct {
  Hint *from[HINTS];
  Token tokens[HINTS];
  ByHint checks, marks, confidences;  // a confidence of 0 is no guess
  ByHint trust;
} Hints;

static const ByHint HINT_INDEX = {0, 1, 2, 3, 4, 5, 6, 7};

INLINE int16_t token_mark(Token token) { return token_hash(token) >> 16 & ~CONFIDENCE_MASK; }
INLINE bool is_in_table(int hint) { return hint != HINT_LAST && hint != HINT_COPY && hint != HINT_STEP; }

#ifdef X86
INLINE uint32_t hint_bits(ByHint mask) {
  return _mm_movemask_epi8(_mm_packs_epi16((__m128i)mask, _mm_setzero_si128()));
}
INLINE int hints_highest(ByHint values) {
  __m128i high = _mm_max_epi16((__m128i)values, _mm_shuffle_epi32((__m128i)values, 0x4E));
  high = _mm_max_epi16(high, _mm_shuffle_epi32(high, 0xB1));
  return (int16_t)_mm_cvtsi128_si32(_mm_max_epi16(high, _mm_srli_epi32(high, 16)));
}
#else
INLINE uint32_t hint_bits(ByHint mask) { return vaddvq_s16(mask & (ByHint){1, 2, 4, 8, 16, 32, 64, 128}); }
INLINE int hints_highest(ByHint values) { return vmaxvq_s16(values); }
#endif

INLINE uint32_t hint_context(const Places *places, const Place *place, int hint) {
  const Line *line = &places->line;
  switch (hint) {
    case HINT_SUCCESSOR:
      return hash_pair(place->hash + hint, token_hash(place->last));
    case HINT_SPEAKER:
      return hash_pair(place->hash + hint, line->speaker ? line->speaker : line->outline);
    case HINT_OUTLINE:
      return hash_pair(place->hash + hint, line->outline * 3 + line->situation);
    case HINT_VARIABLE:
      return hash_pair(line->phrases[0] * 3, line->variable);
    default:
      return hash_pair(places->all[place->source].hash + HINT_SPEAKER, line->speaker);
  }
}

// For the hints that are not in the table.
INLINE Token direct_guess(const Places *places, const Place *place, int hint) {
  if (hint == HINT_COPY) return places->all[place->source].last;
  if (hint == HINT_LAST) return place->last;
  return place->is_steady ? place->last + ((Token)place->step << FORM_BITS) : 0;
}

// What a place is sure of, or 0.
INLINE Token sure_guess(const Hint *table, const Places *places, const Place *place) {
  if (LIKELY(place->sure_hint == 1 + HINT_LAST)) return place->last;
  if (!place->sure_hint) return 0;
  if (!is_in_table(place->sure_hint - 1)) return direct_guess(places, place, place->sure_hint - 1);
  uint32_t context = hint_context(places, place, place->sure_hint - 1);
  const Hint *hint = &table[context % HINT_COUNT];
  return hint->check == (int16_t)(context >> 16) ? hint->token : 0;
}

INLINE void hints_gather(Hints *hints, Hint *table, const Places *places, const Place *place) {
  ByHint found = {0}, checks = {0}, marks = {0};
  _Pragma("GCC unroll 8") FOR_EACH (i, HINTS) {
    if (is_in_table(i)) {
      uint32_t context = hint_context(places, place, i);
      const Hint *hint = hints->from[i] = &table[context % HINT_COUNT];
      hints->tokens[i] = hint->token;
      checks[i] = context >> 16, found[i] = hint->check, marks[i] = hint->mark;
    } else {
      Token token = hints->tokens[i] = direct_guess(places, place, i);
      marks[i] =
          token ? token_mark(token) + 1 + (i == HINT_LAST ? MIN(place->streaks[i], CONFIDENCES - 1) : 0) : 0;
    }
  }
  hints->checks = checks;
  hints->marks = marks & ~CONFIDENCE_MASK;
  hints->confidences = marks & CONFIDENCE_MASK & (found == checks);
  hints->trust = (ByHint){0};
  _Pragma("GCC unroll 4") FOR_EACH (i, CONFIDENCES) hints->trust |=
      place->trust[i] & (hints->confidences == (int16_t)(i + 1));
}

// Returns the guess that is `token`, or 0. `refused` has been tried already, and `tries` counts the wrong
// ones.
INLINE Token code_guesses(const Hints *hints, Odds *odds, Coder *coder, const Line *line, const Place *place,
                          Token token, Token refused, int *tries) {
  // From the top: 10 bits of trust, 2 of confidence, and 3 that name the hint.
  ByHint ranks = (hints->trust & -32) | hints->confidences << 3 | HINT_INDEX;
  if (refused) ranks &= hints->marks != token_mark(refused);
  uint32_t known = hint_bits(hints->confidences != 0);
  *tries = refused != 0;
  for (uint32_t best = hints_highest(ranks), rival; best >= LEAST_TRUST; best = rival, ++*tries) {
    Token guess = hints->tokens[best % HINTS];
    ByHint agrees = (hints->marks == hints->marks[best % HINTS]) & (hints->confidences != 0);
    uint32_t agreeing = hint_bits(agrees), turn = MIN(*tries, 2), here = place->hash + turn;
    rival = hints_highest(ranks &= ~agrees);
    // For all places: how the guess and its rival are trusted. For this one: which hints agree, the
    // situation, and which guesses have missed lately.
    uint32_t contexts[FLAG_CONTEXTS] = {
        hash_pair(best >> 11 << 8 | rival >> 12 << 4 | turn,
                  (best & 24) << 16 | __builtin_popcount(agreeing) << 24 | is_phrase(guess) << 28),
        hash_pair(here, agreeing << 8 | known << 16),
        hash_pair(here + 4, line->situation + (is_phrase(guess) ? token_hash(guess) : best % HINTS)),
        hash_pair(here + 8, (best & 31) << 8 | (line->misses & 3) << 16 | (place->misses & 3) << 20),
    };
    if (code_by_odds(odds, coder, contexts, guess == token)) return guess;
  }
  return 0;
}

INLINE void hints_learn(const Hints *hints, Place *place, Token token) {
  int16_t mark = token_mark(token);
  ByHint right = (hints->marks == mark) & (hints->confidences != 0);
  ByHint change = ((right & FULL_TRUST) - hints->trust) >> 4;
  _Pragma("GCC unroll 4") FOR_EACH (i, CONFIDENCES) place->trust[i] +=
      change & (hints->confidences == (int16_t)(i + 1));
  place->streaks = (place->streaks - (place->streaks < SURE_STREAK)) & right;
  place->sure_hint = __builtin_ffs(hint_bits(place->streaks == SURE_STREAK));
  ByHint marks = mark + (hints->confidences & right) - ((hints->confidences & right) < CONFIDENCES);
  _Pragma("GCC unroll 8") for (int i = HINT_SUCCESSOR; i <= HINT_VARIABLE; i++) * hints->from[i] =
      (Hint){token, hints->checks[i], marks[i]};
}
