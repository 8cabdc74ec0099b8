// Splits a read's name into fields: numbers, hex strings and words, each with the separator after it.
#pragma once

#include "common/ascii.h"

enum { FIELD_SIZE = 64, MAX_DIGITS = 18, MIN_HEX = 4 };
enum { NO_SEPARATOR = 256, END_OF_NAME };  // or else the separator's byte
enum { FIELD_TEXT, FIELD_NUMBER, FIELD_HEX };

typedef struct {
  uint32_t size, separator;
  int kind;
  uint64_t number;
} Field;

INLINE bool is_hex_letter(uint8_t c) { return (uint8_t)(c - 'a') < 6; }

// `hex_size` is that of the hex string that stood here before: a part of a UUID may be all digits.
INLINE Field next_field(const uint8_t *text, uint32_t left, uint32_t hex_size) {
  uint32_t most = MIN(left, FIELD_SIZE), digits = 0;
  Field field = {.kind = FIELD_NUMBER};
  while (digits < MIN(most, MAX_DIGITS) && is_digit(text[digits]))
    field.number = field.number * 10 + text[digits++] - '0';
  uint32_t hex = digits;
  bool lettered = false;
  while (hex < most && (is_digit(text[hex]) || is_hex_letter(text[hex]))) lettered |= !is_digit(text[hex++]);

  if (hex >= MIN_HEX && (lettered || hex == hex_size) && (hex == left || !is_letter(text[hex]))) {
    field = (Field){.kind = FIELD_HEX, .size = hex};
  } else if (digits) {
    field.size = digits;
  } else {
    field.kind = FIELD_TEXT;
    while (field.size < most && is_letter(text[field.size])) field.size++;
  }
  uint32_t after = field.size < left ? text[field.size] : END_OF_NAME;
  field.separator = after < END_OF_NAME && (is_digit(after) || is_letter(after)) ? NO_SEPARATOR : after;
  return field;
}

// Writes `number` with at least `width` digits, and returns the size.
INLINE uint32_t write_number(uint8_t *text, uint64_t number, uint32_t width) {
  uint32_t size = 1;
  for (uint64_t limit = 10; size < MAX_DIGITS && number >= limit; limit *= 10) size++;
  size = MAX(size, width);
  for (uint32_t i = size; i--; number /= 10) text[i] = '0' + number % 10;
  return size;
}
