// The contexts of the next byte. Each is a hash of something that came before, such as the last three bytes
// or the current word, under which bit_history.h keeps what followed.
//
//   contexts  How many are used. The most useful come first.
#pragma once

#include "guesses.h"

enum { FIRST_FOLLOWER = 20 };  // no earlier context needs the shape's followers

INLINE uint32_t hash_all(const uint32_t *values, int count) {
  uint32_t hash = values[0];
  _Pragma("GCC unroll 8") FOR_EACH (i, count - 1) hash =
      (hash + 1) * 0x9E3779B1u + (hash >> 17) + values[i + 1];
  return hash;
}

// The byte of a guess, and whether the token has followed it so far. In a number that has, the next digit is
// mostly the same or a little more.
INLINE uint32_t guessed(const Guesses *guesses, int which) {
  const Guess *guess = &guesses->of[which];
  return guess->strayed ? NO_GUESS + 1 : guess->byte;
}

INLINE void make_contexts(Lanes *rows, int count, const History *history, Shape *shape,
                          const Guesses *guesses) {
  uint64_t recent = history->recent;
  uint32_t last = recent & 255, token = shape->tokens[0], word = shape->words[0], place = shape_place(shape);
  uint32_t gap = word ? 0 : (uint16_t)shape->folded, *words = shape->words, order_8 = hash_bytes(recent, 8);
  uint32_t longest = guesses->of[GUESS_LONGEST].byte, all[MOST_CONTEXTS], *next = all;
#define ADD(...) *next++ = hash_all((const uint32_t[]){__VA_ARGS__}, sizeof((uint32_t[]){__VA_ARGS__}) / 4)
  ADD(recent & 0xFFFF);
  ADD(recent & 0xFFFFFF);
  ADD(recent);
  ADD(hash_bytes(recent, 6));
  ADD(word, gap, shape->numeric ? token : 0);
  ADD(word, gap, words[1]);
  ADD(shape->kinds & 0xFFF, MIN(shape->token_length, 40), shape->marks & 255, shape->brackets & 255,
      shape->quoted);
  ADD(guessed(guesses, GUESS_FIELD), shape->field_index, shape->field_tokens, shape->token_length);
  ADD(guessed(guesses, GUESS_PHRASE), guessed(guesses, GUESS_OUTLINE), guessed(guesses, GUESS_DIFFERENCE));
  ADD(MIN(shape->column, 255), shape->kinds & 15,
      shape->column == shape->indent ? shape->last_indent + 1 : 0);
  ADD(shape->marks, token);
  ADD(shape->fields[0], shape->fields[1]);
  ADD(shape->outline, shape->last_outline, token);
  ADD(last);
  ADD(token, token ? 0 : last);
  ADD(place, guessed(guesses, GUESS_OUTLINE));
  ADD(word, gap & 255, words[2]);
  ADD(order_8, shape->older[0] & 0xFF);
  ADD(0);
  ADD(shape->outline, shape->token_length, guesses->of[GUESS_OUTLINE].strayed);
  ADD(*shape_followers(shape, recent, 2) & 0xFFFF, last);
  ADD(hash_bytes(shape->folded, 8));
  ADD(shape->brackets & 0xFFFF, shape->first_byte, last);
  ADD(shape->field_index, shape->fields[0]);
  ADD(word, gap, words[1], words[2]);
  ADD(shape->tokens[2], token, shape->phrase << 24);
  ADD(*shape_followers(shape, recent, 3) & 0xFFFFFF);
  ADD(shape->fields[0]);
  ADD(guesses->of[GUESS_TOKEN].byte, MIN(shape->token_length, 8), shape->numeric);
  ADD(order_8, hash_bytes(shape->older[0], 6));
  ADD(shape->kinds, shape->token_length);
  ADD(hash_bytes(shape->folded, 5));
  ADD(order_8, hash_bytes(shape->older[0], 8), hash_bytes(shape->older[1], 6));
  ADD(recent & 0xFFFF00);
  ADD(shape->outline, token);
  ADD(place);
  ADD(guessed(guesses, GUESS_FIELD), history_at(history, guesses->of[GUESS_FIELD].at + 1),
      MIN(shape->token_length, 8));
  ADD(MIN(shape->column - shape->last_width + 16, 32), shape->kinds & 255, MIN(shape->token_length, 6));
  ADD(shape->numbers[0], shape->numbers[1], token, shape->marks & 255);
  ADD(longest, guesses->of[GUESS_ORDER_4].byte, guesses->of[GUESS_ORDER_2].byte);
  ADD(shape->line);
  ADD(word, gap & 255, words[3]);
  ADD(longest, last);
  ADD(shape->numbers[0], token, shape->marks & 255);
  ADD(*shape_followers(shape, recent, 1) & 0xFFFF, last);
  ADD(shape->phrase << 16, token);
  ADD(shape->last_outline, shape->fields[0]);
  ADD(guesses->of[GUESS_COLUMN].byte, last);
#undef ADD
  uint32_t *lanes = (uint32_t *)rows;
  _Pragma("GCC unroll 48") FOR_EACH (i, count) lanes[i] = all[i];
  FOR_EACH (row, (count + LANES - 1) / LANES)
    FOR_PARTS (p) {
      Words hash = (rows[row].u[p] + (LANE_INDEX.u[p] + row * LANES + 1) * 0x2C9277B5) * 0x85EBCA6B;
      hash = (hash ^ hash >> 15) * 0xC2B2AE35;
      rows[row].u[p] = hash ^ hash >> 16;
    }
}
