// Where in a log the next token is, and what the line so far says about it.
//
// A place is known by the last two phrases, so one field of one log statement has one place, and a rare word
// spoils no more than the next two. A line's speaker is its first number or id at a place that keeps changing
// among values that recur, such as a process id. It tells apart the threads of work whose lines are
// interleaved.
#pragma once

#include "common/adaptive.h"
#include "tokens.h"

enum { HINTS = 8, FULL_TRUST = INT16_MAX, CONFIDENCES = 3, PLACE_COUNT = 1 << 12, SPEAKERS = 1 << 12 };

// A line's first tokens are its time and source. Their phrases are too alike, so their places count them too.
enum { HEAD_TOKENS = 8, MOST_COUNTED_REPEATS = 64 };

typedef int16_t ByHint __attribute__((vector_size(2 * HINTS)));

// Shares are running averages, from 0 to 255.
typedef struct __attribute__((aligned(64))) {
  Token last;
  int64_t step;  // from the number before the last
  uint32_t hash;
  Flag sure_holds;
  uint8_t sure_hint;  // 1 plus the hint that is tried alone, or 0
  bool is_speaker, is_steady;
  uint8_t visits;             // of those that were not sure
  uint8_t misses;             // a bit for each of the latest visits
  uint8_t changed, novel;     // a share of the visits, and one of the changes
  uint16_t source;            // the place whose values this one seems to copy
  uint16_t form;              // of its numbers, with the least digits that they are padded to
  int16_t list_gain;          // what a number saves when it is coded by its rank, in 64ths of a bit
  int16_t plain_cost;         // the bit length of its numbers, in 64ths
  ByHint streaks;             // how often in a row each hint was right
  ByHint costs;               // as `plain_cost`, for the difference from each hint
  ByHint trust[CONFIDENCES];  // the chance that each hint is right, by its confidence
} Place;

// All but the counts are hashes.
typedef struct {
  uint32_t place, phrases[2];
  uint32_t outline;  // all of the line's phrases so far
  uint32_t
      situation;  // the outline of the speaker's last line, or before the speaker is known, of the last line
  uint32_t variable;  // the last number or id
  uint32_t speaker;
  uint32_t magnitude;  // the rough size of the last number that changed
  uint32_t tokens, misses;
} Line;

typedef struct {
  Line line;
  uint32_t outlines[SPEAKERS];
  Place all[PLACE_COUNT];
} Places;

// A new place takes the less used of two entries.
OUTLINE Place *claim_place(Places *places, uint32_t hash) {
  Place *first = &places->all[hash % PLACE_COUNT], *second = &places->all[(hash ^ 1) % PLACE_COUNT];
  if (second->hash == hash) return second;
  Place *place = first->visits <= second->visits ? first : second, *other = place == first ? second : first;
  other->visits -= other->visits > 0;
  *place = (Place){.hash = hash,
                   .sure_holds = {(1 << 29) - (1 << 23), 126, 6},
                   .source = place - places->all,
                   .form = 1,
                   .list_gain = 16};
  FOR_EACH (i, CONFIDENCES) place->trust[i] += (int16_t)(FULL_TRUST * (3 + i) / 8);
  return place;
}

INLINE Place *current_place(Places *places) {
  uint32_t hash = places->line.place | 1u << 31;
  Place *place = &places->all[hash % PLACE_COUNT];
  return LIKELY(place->hash == hash) ? place : claim_place(places, hash);
}

INLINE void share_add(uint8_t *share, bool yes, int shift) {
  *share += ((yes ? 254 + (1 << shift) : 0) - *share) >> shift;
}

// After a visit that was not sure. The role of speaker is harder to gain than to keep, so that contexts stay
// steady.
INLINE void place_learn(Place *place, Line *line, Token token, bool missed) {
  int64_t step =
      is_number(token) && is_number(place->last) ? number_value(token) - number_value(place->last) : 0;
  place->is_steady = (step != 0) & (step == place->step);
  place->step = step;
  share_add(&place->changed, token != place->last, 5);
  place->visits += place->visits < UINT8_MAX;
  place->misses = place->misses << 1 | missed;
  line->misses = line->misses << 1 | missed;
  bool recurs = place->novel < 200;
  place->is_speaker = recurs & !is_phrase(token) & (place->changed > 80 >> place->is_speaker);
  uint64_t size = magnitude(number_value(token)) | 1;
  int length = bit_length(size);
  line->magnitude =
      (is_number(token) & (token != place->last)) ? length << 8 | size << 3 >> length : line->magnitude;
}

INLINE void places_advance(Places *places, Place *place, Token token, bool ends_line) {
  Line *line = &places->line;
  uint32_t hash = token_hash(token);
  place->last = token;
  line->tokens++;
  if (!is_phrase(token)) {
    line->variable = hash;
    line->place = line->place * 5 + 0x2C9277B5;
    if (place->is_speaker && !line->speaker)
      line->speaker = hash, line->situation = places->outlines[hash % SPEAKERS];
    return;
  }
  line->outline = hash_pair(line->outline, hash);
  if (ends_line) {
    places->outlines[line->speaker % SPEAKERS] = line->outline;
    *line = (Line){.situation = line->outline, .variable = line->speaker, .misses = line->misses};
    return;
  }
  // The items of a list have the same phrase between them, and are told apart by their count.
  line->phrases[1] =
      hash == line->phrases[0] ? line->phrases[1] + (line->tokens < MOST_COUNTED_REPEATS) : line->phrases[0];
  line->phrases[0] = hash;
  line->place = hash + line->phrases[1] * 3 + (line->tokens < HEAD_TOKENS ? line->tokens * 0x9E3779B1 : 0);
}
