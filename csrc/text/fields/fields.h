// The model of logs and JSON lines. It guesses whole fields, so a line takes a few dozen decisions, and not
// several for each byte.
//
// A text is cut into tokens (tokens.h). Each comes at a place in a kind of line (places.h), where a few hints
// guess it (hints.h). What none of them has is coded by its rank, its size or its digits, and only a new
// phrase is spelled by a model of bytes (surprises.h). All is coded in order, so a chunk may end anywhere.
#pragma once

#include "surprises.h"

typedef struct {
  Odds odds;
  Places places;
  Hint hints[HINT_COUNT];
  Surprises surprises;
} Fields;

// Its tables are soon touched all over, so they lie together in large pages.
static Fields *fields_new(Pool *pool, Speller speller) {
  Fields *fields = pool_table(pool, (sizeof(Fields) + HUGE_PAGE - 1) & -(size_t)HUGE_PAGE);
  table_fills(fields, sizeof *fields);
  fields->surprises.speller = speller;
  odds_init(&fields->odds);
  dictionary_init(&fields->surprises.dictionary, pool);
  return fields;
}

// An encoder's look at the next token. A phrase that it is sure of needs no search.
INLINE Field read_field(const Dictionary *dictionary, const uint8_t *text, size_t left, Token sure) {
  uint32_t length = token_length(sure);
  if (sure && is_phrase(sure) && length <= left && same_text(token_text(dictionary, sure), text, length) &&
      (is_digit(text[length]) || text[length - 1] == '\n'))
    return (Field){text, {length, 0}, sure};
  Cut cut = cut_token(text);
  cut.length = MIN(cut.length, left);
  return (Field){text, cut, is_number(cut.token) ? cut.token : dictionary_find(dictionary, text, cut.length)};
}

INLINE Token code_unsure(Fields *fields, Coder *coder, Place *place, Field field, Token refused) {
  Line *line = &fields->places.line;
  List *list = field_list(&fields->surprises, line);
  Hints hints;
  int tries, rank;
  hints_gather(&hints, fields->hints, &fields->places, place);
  Token token = code_guesses(&hints, &fields->odds, coder, line, place, field.token, refused, &tries);
  bool guessed = token;
  if (!guessed)
    token = code_surprise(&fields->surprises, &fields->odds, coder, &fields->places, place, &hints, list,
                          field, &rank);
  if (!guessed || token != place->last) {
    if (guessed) rank = list_rank(list, token);
    list_promote(list, rank, token);
    share_add(&place->novel, rank == NOT_LISTED || (!guessed && is_number(token) && place->list_gain <= 0),
              4);
  }
  hints_learn(&hints, place, token);
  place_learn(place, line, token, !guessed || tries);
  return token;
}

INLINE size_t fields_code_text(Fields *fields, Coder *coder, uint8_t *start, size_t size, size_t left) {
  const Dictionary *dictionary = &fields->surprises.dictionary;
  uint8_t *text = start, *end = start + left;
  while (text < start + size) {
    Place *place = current_place(&fields->places);
    Token sure = sure_guess(fields->hints, &fields->places, place), token = sure;
    Field field = coder->decoding ? (Field){.text = text} : read_field(dictionary, text, end - text, sure);
    if (!sure || !code_flag(coder, &place->sure_holds, field.token == sure))
      token = code_unsure(fields, coder, place, field, sure);
    text = coder->decoding ? print_token(dictionary, text, token) : text + field.cut.length;
    if (coder->decoding) require(text <= end);
    places_advance(&fields->places, place, token, text[-1] == '\n');
  }
  return text - start;
}

// Codes the tokens that start in the first `size` of `left` bytes, and returns how many bytes they have. An
// encoder's text has the margins that `cut_token` needs, and a decoder's has room for one more token.
OUTLINE size_t fields_code(Fields *fields, Coder *shared, uint8_t *text, size_t size, size_t left) {
  Coder coder = *shared;  // in registers, and with a known direction
  if (coder.decoding) {
    coder.decoding = true;
    size = fields_code_text(fields, &coder, text, size, left);
  } else {
    coder.decoding = false;
    size = fields_code_text(fields, &coder, text, size, left);
  }
  *shared = coder;
  return size;
}
