// Match models. Each points into the history, and guesses that the byte there comes next.
//
// They differ in the key that finds the place: the latest 2 to 24 bytes, or the place in a line (shape.h),
// which finds the same field of an earlier line although its numbers differ. One more adds to a number its
// last difference, which predicts counters and clocks.
//
//   guesses  How many of the list below are used, from the top.
#pragma once

#include "shape.h"

enum {
  GUESS_LONGEST,  // is kept through a miss, and finds its place again at the next mark
  GUESS_OUTLINE,
  GUESS_FIELD,
  GUESS_PHRASE,
  GUESS_DIFFERENCE,
  GUESS_ORDER_4,
  GUESS_ORDER_16,
  GUESS_ORDER_2,
  GUESS_ORDER_10,
  GUESS_ORDER_24,
  GUESS_COLUMN,
  GUESS_AFTER_NUMBER,
  GUESS_AFTER_FIELD,
  GUESS_TOKEN,
  GUESS_LINES,
  GUESSES,
};
enum { COUNTERS = 1 << 10, MOST_DIGITS = 18, NO_GUESS = 256 };

typedef struct {
  uint32_t at;      // 0 if there is none
  uint32_t length;  // of the agreement up to here
  uint32_t misses;  // a bit for each of the latest bytes
  uint32_t byte;    // or NO_GUESS
  bool strayed;     // it has missed in this token
} Guess;

typedef struct {
  uint64_t last, difference;
  uint32_t digits;
} Counter;

typedef struct {
  Guess of[GUESSES];
  Table far, near;  // indexes by the latest bytes, and by the place in a line
  uint32_t waiting_key, candidate;
  uint32_t first_miss;  // where the longest match pointed when it strayed

  Counter counters[COUNTERS], *counter;
  uint64_t number;
  uint32_t digits;
  uint8_t next_digits[MOST_DIGITS], digits_left;  // the first one last
} Guesses;

static void guesses_init(Guesses *guesses, Pool *pool, size_t index_size) {
  guesses->far = table_new(pool, index_size);
  guesses->near = table_new(pool, index_size / 32);
  guesses->counter = guesses->counters;
  FOR_EACH (i, GUESSES) guesses->of[i].byte = NO_GUESS;
}

INLINE void follow_counter(Guesses *guesses, const Shape *shape, uint8_t byte) {
  if (shape->kinds_of[byte] == DIGIT) {
    guesses->number = guesses->number * 10 + byte - '0';
    guesses->digits++;
    guesses->digits_left -= guesses->digits_left > 0;
  } else {
    Counter *counter = guesses->counter;
    if (guesses->digits)
      *counter =
          (Counter){guesses->number, guesses->number - counter->last, MIN(guesses->digits, MOST_DIGITS)};
    guesses->number = guesses->digits = 0;
    counter = guesses->counter =
        &guesses->counters[hash_pair(shape->phrase << 8, shape->tokens[0]) % COUNTERS];
    uint64_t next = counter->last + counter->difference;
    guesses->digits_left = counter->digits;
    for (uint32_t i = 0; i < counter->digits; i++, next /= 10) guesses->next_digits[i] = '0' + next % 10;
  }
  guesses->of[GUESS_DIFFERENCE].byte =
      guesses->digits_left ? guesses->next_digits[guesses->digits_left - 1] : NO_GUESS;
}

// After a token of another length than the one it pointed to, the longest match goes on behind the same mark.
INLINE void realign(Guesses *guesses, const History *history) {
  uint32_t from = guesses->first_miss, reach = MIN((history->size - 1 - from) % WINDOW, 40);
  for (uint32_t i = 0; i < reach; i++) {
    if (history_at(history, from + i) != (uint8_t)history->recent) continue;
    guesses->of[GUESS_LONGEST].at = from + i + 1;
    return;
  }
}

INLINE void consider_for_longest(Guess *longest, const History *history, uint32_t at) {
  uint32_t credit = longest->length + (__builtin_popcount(longest->misses) < 14) * 12;
  if (credit >= LONGEST_CHECK) return;
  uint32_t length = history_agreement(history, at);
  if (length > credit) *longest = (Guess){.at = at, .length = length, .misses = 1ull << length};
}

INLINE Table *index_of(Guesses *guesses, int guess) {
  return guess == GUESS_OUTLINE || guess == GUESS_FIELD || guess == GUESS_PHRASE || guess == GUESS_COLUMN
             ? &guesses->near
             : &guesses->far;
}

// The history and the shape have the last byte already.
INLINE void guesses_advance(Guesses *guesses, const History *history, const Shape *shape, int count) {
  uint64_t recent = history->recent;
  uint8_t byte = recent;
  bool between = !shape->token_length;
  uint32_t order_16 = hash_pair(hash_bytes(recent, 8), hash_bytes(shape->older[0], 8) * 3);
  uint32_t keys[GUESSES] = {
      [GUESS_LONGEST] = hash_bytes(recent, 6),
      [GUESS_ORDER_4] = hash_bytes(recent, 4),
      [GUESS_ORDER_16] = order_16,
      [GUESS_OUTLINE] = between * hash_pair(shape->outline, 1),
      [GUESS_PHRASE] = between * hash_pair(shape->phrase << (int)8, 2),
      [GUESS_FIELD] = between * hash_pair(shape->field_index << 12, shape->field_tokens << 2),
      [GUESS_ORDER_2] = hash_bytes(recent, 2),
      [GUESS_ORDER_10] = hash_pair(hash_bytes(recent, 8), (uint16_t)shape->older[0]),
      [GUESS_ORDER_24] = hash_pair(order_16, hash_bytes(shape->older[1], 8)),
      [GUESS_COLUMN] = byte == '\n',
      [GUESS_AFTER_NUMBER] = between * hash_pair(shape->phrase << 20, shape->numbers[0]),
      [GUESS_AFTER_FIELD] = between * hash_pair(shape->fields[1] * 5, shape->fields[0]),
      [GUESS_TOKEN] = !between * hash_pair(shape->tokens[0], 5),
      [GUESS_LINES] = between * hash_pair(shape->last_outline * 7, shape->outline),
  };
  FOR_EACH (i, count) __builtin_prefetch(table_entry(index_of(guesses, i), keys[i], sizeof(uint32_t)));

  Guess *longest = &guesses->of[GUESS_LONGEST];
  if (!longest->strayed) guesses->first_miss = longest->at;
  _Pragma("GCC unroll 16") FOR_EACH (i, count) {
    Guess *guess = &guesses->of[i];
    bool hit = guess->byte == byte;
    guess->misses = guess->misses << 1 | !hit;
    guess->length = (guess->length + 1) & -hit;
    guess->strayed |= !hit;
    guess->at += guess->at != 0;
  }
  if (between && longest->strayed && longest->at) realign(guesses, history);
  // The longest match's key and its finding each wait for a byte, while their memory arrives.
  if (guesses->candidate) consider_for_longest(longest, history, guesses->candidate + 2);
  guesses->candidate = index_swap(&guesses->far, guesses->waiting_key, history->size - 1);
  guesses->waiting_key = keys[GUESS_LONGEST];
  __builtin_prefetch(history->ring + guesses->candidate);

  _Pragma("GCC unroll 16") for (int i = 1; i < count; i++) {
    Guess *guess = &guesses->of[i];
    if (i == GUESS_DIFFERENCE || !keys[i]) continue;
    uint32_t found = index_swap(index_of(guesses, i), keys[i], history->size);
    bool is_long = i == GUESS_ORDER_16 || i == GUESS_ORDER_24;
    if (found == guess->at % WINDOW || (!found && i == GUESS_ORDER_16)) continue;
    guess->at = found;
    guess->length = found ? history_agreement(history, found) : 0;
    if (found && is_long) consider_for_longest(longest, history, found);
  }
  _Pragma("GCC unroll 16") FOR_EACH (i, count) {
    Guess *guess = &guesses->of[i];
    guess->strayed &= !between;
    guess->byte = guess->at ? history_at(history, guess->at) : NO_GUESS;
  }
  if (count > GUESS_DIFFERENCE) follow_counter(guesses, shape, byte);
  table_reserve(&guesses->far, history->size * (size_t)count);
  table_reserve(&guesses->near, history->size * (size_t)count / 4);
}

// How well a guess has done lately, from 0 to 127.
INLINE uint32_t guess_record(const Guess *guess) {
  uint32_t length = guess->length, misses = __builtin_popcount(guess->misses & 0xFFFF);
  uint32_t grade = length < 8 ? length : length < 16 ? 4 + length / 2 : MIN(7u + bit_length(length), 15);
  return grade << 3 | guess->strayed << 2 | ((misses > 1) + (misses > 3) + (misses > 8));
}
