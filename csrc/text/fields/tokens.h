// Cuts a text into tokens, which the model of fields guesses whole. A token is 64 bits, of one of three
// kinds.
//
//   A number, such as -12, 0.250 or 23:59:07,120. The token holds its value and its form.
//   An id: a UUID, a hash, an address, or a number that is too long. The token points into the dictionary.
//   A phrase: the text between those, up to the end of a line. It is in the dictionary too.
#pragma once

#include "common/ascii.h"
#include "common/vector.h"

typedef uint64_t Token;  // 0 is none

enum { LONGEST_TOKEN = 255, LONGEST_ID = 128, SHORTEST_HEX = 8, MOST_NUMBER_DIGITS = 15 };

// How far past its start the cutting of a token may read.
enum { TOKEN_REACH = LONGEST_TOKEN + LONGEST_ID + 129 };

// Marks the end of a spelled phrase. Where a text has this byte, it is a phrase of its own.
enum { PHRASE_END = 0x1F };

// A form has the count of all digits, of those after the point, and of the pairs after colons.
enum { FORM_BITS = 11, FORM_DIGITS = 15, FRACTION_SHIFT = 4, COLONS_SHIFT = 8, FORM_COMMA = 1 << 10 };

// A number has its value above its form. Other tokens have, above a form of 0, a length and a position.
enum { TOKEN_ID = 1 << FORM_BITS, LENGTH_SHIFT = 16, POSITION_SHIFT = 24 };

INLINE bool is_number(Token token) { return token & FORM_DIGITS; }
INLINE bool is_phrase(Token token) { return !(token & (FORM_DIGITS | TOKEN_ID)); }
INLINE int64_t number_value(Token token) { return (int64_t)token >> FORM_BITS; }
INLINE uint32_t number_form(Token token) { return token & ((1 << FORM_BITS) - 1); }
INLINE uint32_t token_length(Token token) { return (uint8_t)(token >> LENGTH_SHIFT); }
INLINE uint32_t token_hash(Token token) { return token * 0x9E3779B97F4A7C15 >> 32; }
INLINE uint64_t magnitude(int64_t value) { return value < 0 ? -value : value; }

// With at least the digits of `form`, and more if the value needs them.
INLINE Token number_token(int64_t value, uint32_t form) {
  uint32_t colons = form >> COLONS_SHIFT & 3, digits = 2 * colons;
  uint64_t limit = (const uint32_t[]){1, 60, 3600, 216000}[colons];
  for (; digits < MOST_NUMBER_DIGITS && (digits < (form & FORM_DIGITS) || limit <= magnitude(value));
       digits++)
    limit *= 10;
  return (uint64_t)value << FORM_BITS | (form & ~FORM_DIGITS) | MAX(digits, 1);
}

// Returns the end. Even a damaged token takes under 64 bytes.
INLINE uint8_t *print_number(uint8_t *to, Token token) {
  int digits = token & FORM_DIGITS, fraction = token >> FRACTION_SHIFT & 15,
      colons = token >> COLONS_SHIFT & 3;
  uint64_t rest = magnitude(number_value(token));
  *to = '-';
  to += number_value(token) < 0;
  digits = MAX(digits - fraction - 2 * colons, 1);
  uint8_t *end = to + digits + 3 * colons + fraction + (fraction > 0), *at = end;
  if (fraction) {
    for (; fraction; fraction--, rest /= 10) *--at = '0' + rest % 10;
    *--at = token & FORM_COMMA ? ',' : '.';
  }
  for (; colons; colons--, rest /= 60) *--at = '0' + rest % 10, *--at = '0' + rest % 60 / 10, *--at = ':';
  for (; at > to; rest /= 10) *--at = '0' + rest % 10;
  return end;
}

// A token as it lies in a text.
typedef struct {
  uint32_t length;
  Token token;  // all of a number, and only the kind of the others
} Cut;

INLINE bool is_hex_letter(uint8_t byte) { return (uint8_t)(byte - 'a') < 6; }
INLINE bool is_hex(uint8_t byte) { return is_digit(byte) || is_hex_letter(byte); }
INLINE bool is_alphanumeric(uint8_t byte) { return is_digit(byte) || is_letter(byte); }

// The length of the hex digits at `text`, with any hyphens between, if they are an id. Otherwise 0.
OUTLINE uint32_t hex_id_length(const uint8_t *text) {
  uint32_t length = 0, letters = 0;
  for (; length < LONGEST_ID &&
         (is_hex(text[length]) || (text[length] == '-' && length >= SHORTEST_HEX &&
                                   is_hex(text[length + 1]) && is_hex(text[length + 2])));
       length++)
    letters += is_hex_letter(text[length]);
  return length >= SHORTEST_HEX && (letters || length > 32) && !is_letter(text[length]) ? length : 0;
}

// `text` starts with a digit. A colon joins only minutes and seconds, and a second point makes an id.
INLINE Cut cut_variable(const uint8_t *text) {
  const uint8_t *at = text;
  uint64_t value = 0;
  uint32_t form = 0, colons = 0;
  for (; is_digit(*at) && at - text < LONGEST_ID; at++) value = value * 10 + *at - '0';
  if (is_hex_letter(*at) || (*at == '-' && at - text == SHORTEST_HEX)) {
    uint32_t length = hex_id_length(text);
    if (length) return (Cut){length, TOKEN_ID};
  }
  for (; *at == ':' && colons < 2 && at - text <= 5 && (uint8_t)(at[1] - '0') < 6 && is_digit(at[2]) &&
         !is_alphanumeric(at[3] == 'Z' ? 0 : at[3]);
       at += 3)
    value = value * 60 + (at[1] - '0') * 10 + at[2] - '0', colons++;
  uint32_t digits = at - text - colons;
  if ((*at == '.' || (*at == ',' && colons == 2)) && is_digit(at[1]) && digits < MOST_NUMBER_DIGITS) {
    const uint8_t *point = at++;
    for (; is_digit(*at) && digits < MOST_NUMBER_DIGITS; at++, digits++) value = value * 10 + *at - '0';
    form = (at - point - 1) << FRACTION_SHIFT | (*point == ',' ? FORM_COMMA : 0);
    if (*at == '.' && is_digit(at[1]) && !colons) {
      while (at - text < LONGEST_ID && (is_digit(*at) || (*at == '.' && is_digit(at[1])))) at++;
      return (Cut){at - text, TOKEN_ID};
    }
  }
  if (digits > MOST_NUMBER_DIGITS) return (Cut){at - text, TOKEN_ID};
  return (Cut){at - text, value << FORM_BITS | form | colons << COLONS_SHIFT | digits};
}

INLINE bool is_minus(const uint8_t *at) {
  return *at == '-' && (at[-1] == ' ' || at[-1] == '=' || at[-1] == ':');
}

// How many bytes come before the next digit or end of a phrase, or LONGEST_TOKEN or more.
INLINE uint32_t plain_length(const uint8_t *text) {
  uint32_t length = 0;
  for (; length < LONGEST_TOKEN; length += VECTOR_BYTES) {
    Bytes bytes = load_bytes(text + length);
    uint64_t stops =
        byte_bits((Bytes)(((Bytes)(bytes - '0') < 10) | (bytes == '\n') | (bytes == PHRASE_END)));
    if (stops) return length + __builtin_ctzll(stops);
  }
  return length;
}

// The token at `text`. It reads the byte before, too. Line ends follow the text.
INLINE Cut cut_token(const uint8_t *text) {
  if (is_digit(*text)) return cut_variable(text);
  if (is_minus(text) && is_digit(text[1])) {
    Cut cut = cut_variable(text + 1);
    if (!is_number(cut.token) || !number_value(cut.token)) return (Cut){1, 0};
    return (Cut){cut.length + 1, -(uint64_t)number_value(cut.token) << FORM_BITS | number_form(cut.token)};
  }
  uint32_t length = plain_length(text);
  if (length >= LONGEST_TOKEN) return (Cut){LONGEST_TOKEN, 0};
  if (text[length] == PHRASE_END) return (Cut){MAX(length, 1), 0};
  if (!is_digit(text[length])) return (Cut){length + 1, 0};
  if (is_minus(text + length - 1)) return (Cut){length - 1, 0};
  uint32_t start = length;
  while (start && is_hex_letter(text[start - 1])) start--;
  uint32_t id = start < length ? hex_id_length(text + start) : 0;
  return !id ? (Cut){length, 0} : start ? (Cut){start, 0} : (Cut){id, TOKEN_ID};
}
