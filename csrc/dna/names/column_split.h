// The encoder's cutting of a batch of names into columns. What all the names have next is a literal. Where
// they differ, each has a number, or else a word, and that is a column.
#pragma once

#include "common/ascii.h"
#include "dna/parse/lines.h"
#include "number_column.h"
#include "words.h"

enum { MOST_COLUMNS = 12, LONGEST_LITERAL = 128, COLUMN_DIGITS = 8, LONGEST_NAME = 255 };

typedef struct {
  uint32_t literal_size;
  uint32_t width;                    // numbers are padded with zeros to this; 0 for a column of words
  uint8_t literal[LONGEST_LITERAL];  // comes before the column
} ColumnForm;

typedef struct {
  int count, firsts;  // the names of first reads come before those of mates
  int columns;
  ColumnForm forms[MOST_COLUMNS + 1];  // the last has only a literal
  uint32_t reads[BATCH_NAMES];         // each name's
  uint16_t partners[BATCH_NAMES];      // for a mate's name
  Numbers values[MOST_COLUMNS];        // an encoder's words are first offsets into `text`
  // The encoder's:
  uint32_t cursors[BATCH_NAMES];
  Buffer text;  // each name, and a line feed
} Batch;

INLINE bool is_alphanumeric(uint8_t byte) { return is_digit(byte) || is_letter(byte); }

static void take_literal(Batch *batch, ColumnForm *form) {
  const uint8_t *text = batch->text.data, *first = text + batch->cursors[0];
  uint32_t size = 0;
  for (uint64_t stops = 0; !stops && size < LONGEST_LITERAL;
       size += stops ? __builtin_ctzll(stops) : VECTOR_BYTES) {
    Bytes expected = load_bytes(first + size), differences = {0};
    FOR_EACH (i, batch->count) differences |= load_bytes(text + batch->cursors[i] + size) ^ expected;
    stops = byte_bits((Bytes)(differences != 0) | (Bytes)(expected == '\n'));
  }
  // A number or a word that goes on in any name belongs to the column.
  bool (*is_like)(uint8_t) = size && is_digit(first[size - 1]) ? is_digit : is_letter;
  bool goes_on = false;
  for (int i = 0; size && is_like(first[size - 1]) && !goes_on && i < batch->count; i++)
    goes_on = is_like(text[batch->cursors[i] + size]);
  while (goes_on && size && is_like(first[size - 1])) size--;
  memcpy(form->literal, first, form->literal_size = size);
  FOR_EACH (i, batch->count) batch->cursors[i] += size;
}

// Takes up to COLUMN_DIGITS digits of each name, unless one has none or they are not padded alike.
static bool take_numbers(Batch *batch, ColumnForm *form, Numbers *values) {
  const uint64_t ONES = 0x0101010101010101;
  uint32_t shortest = COLUMN_DIGITS, longest_padded = 0, count = batch->count;
  uint8_t sizes[BATCH_NAMES];
  const uint8_t *text = batch->text.data;
  FOR_EACH (i, count) {
    uint64_t digits = load64(text + batch->cursors[i]) ^ '0' * ONES;
    uint64_t others = ((digits + 0x76 * ONES) | digits) & 0x80 * ONES;
    uint32_t size = sizes[i] = others ? __builtin_ctzll(others) / 8 : 8;
    if (!size) return false;
    shortest = MIN(shortest, size);
    longest_padded = MAX(longest_padded, digits & 0xFF ? 0 : size);
    digits <<= 64 - 8 * size;
    digits = digits * (10 << 8 | 1) >> 8 & 0x00FF00FF00FF00FF;
    digits = digits * (100 << 16 | 1) >> 16 & 0x0000FFFF0000FFFF;
    values->of[i] = digits * (10000ull << 32 | 1) >> 32;
  }
  if (longest_padded > shortest) return false;
  form->width = MAX(longest_padded, 1);
  FOR_EACH (i, count) batch->cursors[i] += sizes[i];
  return true;
}

// Takes a word of each name, unless all are empty or few come back, as with UUIDs.
static bool take_words(Batch *batch, ColumnForm *form, Numbers *values) {
  enum { SAMPLES = 256, MARKS = 1 << 13 };
  uint32_t sizes = 0, repeats = 0, samples = MIN(batch->firsts, SAMPLES);
  bool seen[MARKS] = {0};
  FOR_EACH (i, samples) {
    uint32_t mark = read_word(batch->text.data + batch->cursors[i], (uint64_t[WORD_SIZE / 8]){0}) >> 19;
    repeats += seen[mark];
    seen[mark] = true;
  }
  if (repeats < samples / 2) return false;
  FOR_EACH (i, batch->count) {
    uint32_t size = word_size(batch->text.data + (values->of[i] = batch->cursors[i]));
    batch->cursors[i] += size;
    sizes |= size;
  }
  form->width = 0;
  return sizes;
}

// Returns whether the names have one form.
static bool split_batch(Batch *batch, Pool *pool, const Reads *reads) {
  size_t size = 0;
  FOR_EACH (i, batch->count) {
    uint32_t name_size = read_at(reads, batch->reads[i])->name_size;
    if (name_size > LONGEST_NAME) return false;
    batch->cursors[i] = size;
    size += name_size + 1;
  }
  uint8_t *text = buffer_resize(pool, &batch->text, size);
  FOR_EACH (i, batch->count) {
    const Read *read = read_at(reads, batch->reads[i]);
    copy_line(text + batch->cursors[i], (Span){reads->name_text, reads->text_size}, read->name_at,
              read->name_size);
    text[batch->cursors[i] + read->name_size] = '\n';
  }
  for (batch->columns = 0;; batch->columns++) {
    ColumnForm *form = &batch->forms[batch->columns];
    take_literal(batch, form);
    int ended = 0;
    while (ended < batch->count && text[batch->cursors[ended]] == '\n') ended++;
    if (ended == batch->count) return true;
    if (batch->columns == MOST_COLUMNS) return false;
    Numbers *values = &batch->values[batch->columns];
    if (!take_numbers(batch, form, values) && !take_words(batch, form, values)) return false;
  }
}
