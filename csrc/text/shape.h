// Follows the words, numbers, fields and lines of a text, and makes the contexts of its next byte.
//
// A token is a run of letters and digits, and a number is a token with a digit in it. A line's outline is the
// line with its numbers left out, so that the lines of one log statement share it.
#pragma once

#include "common/text_history.h"
#include "common/vector.h"

enum { LOWER, UPPER, DIGIT, WIDE, SPACE, NEWLINE, MARK };  // WIDE is any byte past ASCII
enum { MOST_CONTEXTS = 3 * LANES, FOLLOWERS = 1 << 12 };

// Arrays hold the current one first, and then earlier ones. All but counts and bytes are hashes.
typedef struct {
  uint8_t kinds_of[256];
  uint64_t older[2];  // the bytes before the history's recent ones
  uint64_t folded;    // recent bytes in lower case, with one space for any gap
  uint32_t kinds;     // of the last runs of bytes, four bits each
  uint32_t marks;     // the last bytes outside tokens
  uint32_t brackets;  // those still open
  uint32_t words[4], tokens[3], numbers[2], fields[2];
  uint32_t token_length, field_index, field_tokens;
  bool numeric, quoted;
  uint32_t line, outline, last_outline;
  uint32_t phrase;  // the end of the outline: each token or mark shifts the earlier ones by four bits
  uint32_t column, last_width, indent, last_indent, first_byte;
  uint32_t followers[3][FOLLOWERS];  // the bytes that came after the last one, two and three
} Shape;

static void shape_init(Shape *shape) {
  FOR_EACH (c, 256) {
    shape->kinds_of[c] = c >= 'a' && c <= 'z'   ? LOWER
                         : c >= 'A' && c <= 'Z' ? UPPER
                         : c >= '0' && c <= '9' ? DIGIT
                         : c >= 0x80            ? WIDE
                         : c == '\n'            ? NEWLINE
                         : c <= ' '             ? SPACE
                                                : MARK;
  }
}

INLINE void push_down(uint32_t *hashes, int count) {
  for (int i = count - 1; i; i--) hashes[i] = hashes[i - 1];
  hashes[0] = 0;
}

INLINE void outline_add(Shape *shape, uint32_t item) {
  shape->outline = hash_pair(shape->outline, item);
  shape->phrase = (shape->phrase << 4) + hash_pair(item, 0);
}

INLINE void shape_end_token(Shape *shape) {
  outline_add(shape, shape->numeric ? '0' : shape->tokens[0]);
  if (shape->numeric) {
    shape->numbers[1] = shape->numbers[0];
    shape->numbers[0] = shape->tokens[0];
  }
  push_down(shape->tokens, 3);
  shape->token_length = shape->numeric = 0;
}

INLINE void shape_add_mark(Shape *shape, uint8_t byte, uint8_t before) {
  if (shape->token_length) shape_end_token(shape);
  shape->marks = shape->marks << 8 | byte;
  shape->field_tokens++;
  if (byte == ' ' && before == ' ') return;  // padding
  outline_add(shape, byte);
  if (byte == '"') shape->quoted ^= 1;
  if (byte == '(' || byte == '[' || byte == '{' || byte == '<') shape->brackets = shape->brackets << 8 | byte;
  if (byte == ')' || byte == ']' || byte == '}' || byte == '>') shape->brackets >>= 8;
  if (byte == ' ' || byte == ',' || byte == '\t' || byte == ';' || byte == '|' || byte == '\n') {
    if (shape->fields[0]) push_down(shape->fields, 2);
    shape->field_index++;
    shape->field_tokens = 0;
  }
}

INLINE uint32_t *shape_followers(Shape *shape, uint64_t recent, int order) {
  return &shape->followers[order - 1][hash_bytes(recent, order) % FOLLOWERS];
}

// `recent` has the bytes before this one.
INLINE void shape_add(Shape *shape, uint64_t recent, uint8_t byte, bool with_followers) {
  if (!byte && !(recent >> 8 & 255)) return;  // the high half of a Latin letter in UTF-16
  uint32_t kind = shape->kinds_of[byte], lower = kind == UPPER ? byte + 'a' - 'A' : byte;
  shape->older[1] = shape->older[1] << 8 | shape->older[0] >> 56;
  shape->older[0] = shape->older[0] << 8 | recent >> 56;
  FOR_EACH (i, with_followers ? 3 : 0) {
    uint32_t *followers = shape_followers(shape, recent, i + 1);
    *followers = *followers << 8 | byte;
  }
  if (kind != (shape->kinds & 15)) shape->kinds = shape->kinds << 4 | kind;
  bool gap = kind == SPACE || kind == NEWLINE;
  if (!gap || (uint8_t)shape->folded != ' ') shape->folded = shape->folded << 8 | (gap ? ' ' : lower);

  if (kind <= WIDE && kind != DIGIT) {
    shape->words[0] = hash_pair(shape->words[0], lower);
  } else if (shape->words[0]) {
    push_down(shape->words, 4);
  }
  if (kind <= WIDE) {
    shape->tokens[0] = hash_pair(shape->tokens[0], byte);
    shape->token_length++;
    shape->numeric |= kind == DIGIT;
  } else {
    shape_add_mark(shape, byte, recent);
  }
  if (shape->field_tokens || shape->token_length) shape->fields[0] = hash_pair(shape->fields[0], byte);

  shape->line = hash_pair(shape->line, byte);
  if (shape->column++ == shape->indent) {
    shape->indent += gap;
    shape->first_byte = byte;
  }
  if (kind == NEWLINE) {
    shape->last_outline = shape->outline;
    shape->last_width = shape->column;
    if (shape->column > shape->indent) shape->last_indent = shape->indent;
    shape->line = shape->outline = shape->column = shape->indent = shape->field_index = 0;
  }
}

// Where in a kind of line the next byte is, whatever the numbers before it.
INLINE uint32_t shape_place(const Shape *shape) {
  return hash_pair(shape->phrase << 4, MIN(shape->token_length, 40));
}
