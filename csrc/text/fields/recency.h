// Tokens that came lately: those of one field by rank, and those of all fields by age.
#pragma once

#include "tokens.h"

enum { LIST_SIZE = 256, NOT_LISTED = -1, SIGHTINGS = 1 << 15, NUMBER_SIGHTINGS = 1 << 10 };

// The latest distinct tokens of a field. Only their marks and indexes move, which are a byte each.
typedef struct {
  uint32_t count;
  uint8_t marks[LIST_SIZE], indexes[LIST_SIZE];
  Token tokens[LIST_SIZE];
} List;

INLINE Token list_at(const List *list, int rank) { return list->tokens[list->indexes[rank]]; }

INLINE int list_rank(const List *list, Token token) {
  uint8_t mark = token_hash(token) >> 24;
  for (uint32_t start = 0; start < list->count; start += VECTOR_BYTES) {
    uint64_t found = byte_bits((Bytes)(load_bytes(list->marks + start) == mark));
    for (; found; found &= found - 1) {
      uint32_t rank = start + __builtin_ctzll(found);
      if (rank < list->count && list_at(list, rank) == token) return rank;
    }
  }
  return NOT_LISTED;
}

INLINE void list_promote(List *list, int rank, Token token) {
  if (rank == NOT_LISTED) {
    if (list->count < LIST_SIZE) list->indexes[list->count] = list->count, list->count++;
    rank = list->count - 1;
  }
  uint8_t index = list->indexes[rank];
  memmove(list->marks + 1, list->marks, rank);
  memmove(list->indexes + 1, list->indexes, rank);
  list->marks[0] = token_hash(token) >> 24, list->indexes[0] = index, list->tokens[index] = token;
}

// Where a token was last a surprise. A phrase or id also has the time of that, and a number a check.
typedef struct {
  uint16_t time_or_check, place;
} Sighting;

typedef struct {
  uint16_t time;
  Sighting numbers[NUMBER_SIGHTINGS], texts[SIGHTINGS];
  Token by_time[SIGHTINGS];
} Sightings;

INLINE Token sighted_at_age(const Sightings *sightings, uint64_t age) {
  return sightings->by_time[(sightings->time - age) % SIGHTINGS];
}

// How many phrases and ids ago this one was sighted, or 0.
INLINE uint32_t sighting_age(const Sightings *sightings, Token token) {
  uint32_t age =
      (uint16_t)(sightings->time - sightings->texts[token_hash(token) % SIGHTINGS].time_or_check) % SIGHTINGS;
  return token && sighted_at_age(sightings, age) == token ? age : 0;
}

// Returns the place of the sighting before, or `place` if none is known.
INLINE uint16_t sightings_add(Sightings *sightings, Token token, uint16_t place, bool is_new) {
  uint32_t hash = token_hash(token);
  Sighting *sighting =
      is_number(token) ? &sightings->numbers[hash % NUMBER_SIGHTINGS] : &sightings->texts[hash % SIGHTINGS];
  uint16_t before =
      (is_number(token) ? sighting->time_or_check == hash >> 16 : !is_new) ? sighting->place : place;
  *sighting = (Sighting){is_number(token) ? hash >> 16 : sightings->time, place};
  if (!is_number(token)) sightings->by_time[sightings->time++ % SIGHTINGS] = token;
  return before;
}
