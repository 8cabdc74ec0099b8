// Codes a token that no hint had. One step says in which way, and the rest follows:
//
//   by rank      in the list of the field's latest tokens
//   by size      a number, or how far it lies above or below the hint that has been nearest at this place
//   by age       a phrase or id that was lately seen in any field
//   by digits    a new id
//   by spelling  a new phrase, a byte at a time, by the model that codes prose
#pragma once

#include "dictionary.h"
#include "hints.h"
#include "recency.h"

// A rank's way is its bit length.
enum { BY_RISE = 9, BY_FALL, BY_FORM_AND_SIZE, BY_AGE, BY_DIGITS, BY_SPELLING };

// Set apart the steps that have the same contexts.
enum {
  SALT_WAY,
  SALT_FORM,
  SALT_RANK = 4,
  SALT_DIGIT,
  SALT_MARK,
  SALT_RUN = 8,
  SALT_AGE = 16,
  SALT_RISE = 24,
  SALT_FALL = 32
};

enum { LISTS = 1 << 8, ID_POSITIONS = 1 << 11, LONGEST_PREFIX = 12 };

// Codes the `length` bytes at `text`, which only an encoder has, puts them in `phrase`, and returns how many.
typedef struct {
  uint32_t (*spell)(void *owner, Coder *coder, const uint8_t *text, uint32_t length, uint8_t *phrase);
  void *owner;
} Speller;

typedef struct {
  Speller speller;
  Dictionary dictionary;
  uint16_t digits_seen[ID_POSITIONS];  // a bit for each hex digit
  Sightings sightings;
  List lists[LISTS];
} Surprises;

// A token that is being coded. A decoder has only `text`, where it will go.
typedef struct {
  const uint8_t *text;
  Cut cut;
  Token token;  // 0 for a text that is not in the dictionary
} Field;

// Places with the same phrase before them share a list, except near the start of a line.
INLINE List *field_list(Surprises *surprises, const Line *line) {
  return &surprises->lists[hash_pair(line->phrases[0], line->tokens < 12 ? line->tokens : line->tokens & 1) %
                           LISTS];
}

INLINE Token code_phrase(Surprises *surprises, Coder *coder, Field field) {
  uint8_t phrase[LONGEST_TOKEN + sizeof(uint64_t)] = {0};
  Coder lent = *coder;  // so that the caller's stays in registers
  uint32_t length =
      surprises->speller.spell(surprises->speller.owner, &lent, field.text, field.cut.length, phrase);
  coder->low = lent.low, coder->range = lent.range, coder->at = lent.at, coder->end = lent.end;
  return dictionary_add(&surprises->dictionary, phrase, length, 0);
}

// Runs of hex digits, each with its length before it and a mark after it. Once an id has parted from the last
// one here, a digit that has had all 16 values is taken to be random.
INLINE Token code_id(Surprises *surprises, Odds *odds, Coder *coder, const Place *place, Field field) {
  enum { END, HYPHEN, POINT };
  const uint8_t *last = token_text(&surprises->dictionary, is_number(place->last) ? 0 : place->last),
                *text = field.text;
  uint8_t id[LONGEST_ID + 1 + sizeof(uint64_t)] = {0};
  uint32_t shape = 0, prefix = 0, length = 0;
  bool as_last = true;
  for (;;) {
    uint64_t run = 0;
    while (length + run < field.cut.length && is_hex(text[length + run])) run++;
    run = code_magnitude(odds, coder, (uint32_t[]){place->hash + shape, shape, prefix + 1}, SALT_RUN, 8, run);
    require(length + run && length + run <= LONGEST_ID);
    shape = hash_pair(shape, run);
    for (uint32_t i = 0; i < run; i++, length++) {
      uint32_t digit = coder->decoding ? 0 : (text[length] & 15) + 9 * (text[length] >> 6);
      uint16_t *seen = &surprises->digits_seen[(shape + i) % ID_POSITIONS];
      if (*seen == UINT16_MAX && !as_last) {
        digit = code_plain(coder, digit, 4);
      } else {
        uint32_t contexts[] = {
            as_last ? last[length] << 8 | MIN(length, 3) : place->hash + (run < 4 ? run * 4 + i : 0),
            shape + i, length < LONGEST_PREFIX ? prefix + run : 0};
        digit = code_step(odds, coder, contexts, STEP_CONTEXTS, SALT_DIGIT, STEP_BITS, digit);
        *seen |= 1 << digit;
      }
      id[length] = "0123456789abcdef"[digit];
      as_last &= id[length] == last[length];
      prefix = length < LONGEST_PREFIX ? hash_pair(prefix, digit) : 0;
    }
    int mark = length >= field.cut.length ? END : text[length] == '-' ? HYPHEN : POINT;
    mark = code_step(odds, coder, (uint32_t[]){place->hash + shape, shape}, 2, SALT_MARK, 2, mark);
    if (mark == END) return dictionary_add(&surprises->dictionary, id, length, TOKEN_ID);
    id[length++] = mark == HYPHEN ? '-' : '.';
  }
}

// Sets the place's form, and says whether the number falls.
INLINE bool code_form(Odds *odds, Coder *coder, const uint32_t *contexts, Place *place, Token token,
                      bool falls) {
  uint32_t form = number_form(token), unpadded = (form & ~FORM_DIGITS) | 1, coded = 0;
  form = (number_token(number_value(token), unpadded) == token ? unpadded : form) | falls << FORM_BITS;
  FOR_EACH (i, 3) {
    coded |= code_step(odds, coder, contexts, STEP_CONTEXTS, SALT_FORM + i + (coded << 8), STEP_BITS,
                       form >> 4 * i & 15)
             << 4 * i;
  }
  place->form = number_form(coded);
  return coded >> FORM_BITS;
}

// What a hint offers as the base of a difference.
INLINE int64_t hint_base(const Hints *hints, const Place *place, int hint) {
  Token token =
      hints->confidences[hint] && is_number(hints->tokens[hint]) ? hints->tokens[hint] : place->last;
  return is_number(token) ? number_value(token) : 0;
}

INLINE void learn_costs(Place *place, const Hints *hints, int64_t value, int64_t base, int rank) {
  int shift = MIN(bit_length(place->visits), 4);
  ByHint costs = {0};
  _Pragma("GCC unroll 8") FOR_EACH (i, HINTS) costs[i] =
      bit_length(2 * magnitude(value - hint_base(hints, place, i)) + 1);
  place->costs += ((costs - 1) * 64 - place->costs) >> shift;
  place->plain_cost += (bit_length(magnitude(value)) * 64 - place->plain_cost) >> shift;
  int gain = rank == NOT_LISTED ? -16 : (bit_length(magnitude(value - base)) - bit_length(rank) - 2) * 64;
  place->list_gain += (gain - place->list_gain) >> 5;
}

// Also gives the token's rank in `list`.
INLINE Token code_surprise(Surprises *surprises, Odds *odds, Coder *coder, Places *places, Place *place,
                           const Hints *hints, const List *list, Field field, int *rank) {
  const Line *line = &places->line;
  Token token = field.token;
  // A plain number can be predicted in more ways than a difference, so it may be three bits longer.
  int nearest = -hints_highest(-((place->costs & -HINTS) | HINT_INDEX));  // its cost, above its index
  bool is_plain = nearest + 3 * 64 >= place->plain_cost;
  int64_t base = is_plain ? 0 : hint_base(hints, place, nearest % HINTS), change = number_value(token) - base;
  uint32_t here = place->hash + (is_plain ? HINTS : nearest % HINTS);
  uint32_t contexts[] = {here, hash_pair(here, line->situation), hash_pair(here + 1, line->magnitude)};
  // The first is shared by all places with the same kind of token, so that a new one starts well.
  uint32_t broad[] = {
      is_number(place->last) + 2 * is_phrase(place->last) + 4 * !place->last + 8 * (line->tokens & 1), here,
      contexts[1]};
  uint32_t age = 0, way = 0;
  *rank = NOT_LISTED;
  if (!coder->decoding) {
    *rank = list_rank(list, token);
    if (*rank != NOT_LISTED && (!is_number(token) || place->list_gain > 0)) {
      way = bit_length(*rank);
    } else if (is_number(token)) {
      way = number_token(number_value(token), place->form) != token ? BY_FORM_AND_SIZE
            : change < 0                                            ? BY_FALL
                                                                    : BY_RISE;
    } else {
      age = sighting_age(&surprises->sightings, token);
      way = age ? BY_AGE : field.cut.token ? BY_DIGITS : BY_SPELLING;
    }
  }
  way = code_step(odds, coder, broad, STEP_CONTEXTS, SALT_WAY, STEP_BITS, way);
  if (way < BY_RISE) {
    *rank = code_mantissa(odds, coder, contexts, SALT_RANK, way, STEP_BITS, *rank);
    require((uint32_t)*rank < list->count);
    token = list_at(list, *rank);
  } else if (way <= BY_FORM_AND_SIZE) {
    bool falls =
        way == BY_FORM_AND_SIZE ? code_form(odds, coder, broad, place, token, change < 0) : way == BY_FALL;
    int64_t size = code_magnitude(odds, coder, contexts, falls ? SALT_FALL : SALT_RISE, 8, magnitude(change));
    token = number_token(falls ? base - size : base + size, place->form);
    if (coder->decoding) *rank = list_rank(list, token);
  } else if (way == BY_AGE) {
    token = sighted_at_age(&surprises->sightings, code_magnitude(odds, coder, broad, SALT_AGE, 0, age));
    require(token);
  } else {
    token = way == BY_DIGITS ? code_id(surprises, odds, coder, place, field)
                             : code_phrase(surprises, coder, field);
  }

  if (is_number(token)) learn_costs(place, hints, number_value(token), base, *rank);
  // A place that has no good source yet tries the one where this token was last seen.
  uint16_t own = place - places->all,
           before = sightings_add(&surprises->sightings, token, own, way >= BY_DIGITS);
  bool copies = MAX(place->trust[0][HINT_COPY], place->trust[0][HINT_SPEAKERS_COPY]) >= FULL_TRUST * 5 / 8;
  place->source = ((before != own) & !copies) ? before : place->source;
  return token;
}
