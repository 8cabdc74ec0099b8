// Text is a chain of cells. A cell lies in a column and is a word, often with a number in it. The word holds
// all that is not the number: quotes, a unit, the separator, the next JSON key, and which column comes next.
// So a regular line repeats the words of the line before, whatever its dialect, and only its numbers cost
// anything.
#pragma once

#include "dates.h"
#include "sensor/coding.h"
#include "wire_numbers.h"

// Every line starts in the first. The others take what cannot be parsed; the last two follow CSV's quotes.
enum { COLUMN_START, COLUMN_TEXT, COLUMN_UNQUOTED, COLUMN_QUOTED, FIXED_COLUMNS, MOST_COLUMNS = 1 << 16 };

// Word 0 stands for none.
typedef struct {
  uint32_t spelling, size;  // in `letters`: a Style, then the text
  uint32_t column, next;
  uint32_t owner;         // the column whose channel takes the number
  uint32_t rank;          // among the words of its column, from 1
  uint32_t similar_rank;  // the rank of an earlier word that is spelled almost the same
  uint32_t successor;     // the word that last took its place in the column
  Style style;
  bool fixed;   // encoder: the number is part of a word
  bool unsure;  // encoder: the next column depends on more than the word
} Word;

typedef struct {
  uint32_t last;  // the word coded last
  uint32_t *words, word_count, label_count;
  bool succeeded;  // the last word that no follower foresaw was the successor of the one before
  Flag repeats[8], follows[2], succeeds[2], is_new;
  uint32_t slot;  // while a block is laid out: its place among the channels, from 1

  // The encoder's own.
  uint32_t path, path_size;                  // in `paths`
  uint32_t guess, last_number;               // words: the last parsed, and the last with a number
  uint32_t repeated_labels, similar_labels;  // how many labels had been seen before, or nearly
  bool labels_only;
  uint8_t frame_wire;  // not 0 if its strings may be frames: how the last was written
} Column;

typedef struct {
  Word *words;
  Column *columns;
  uint8_t *letters, *paths;
  uint32_t word_count, column_count, letter_count, path_count;
  Map word_index, column_index;  // the encoder's own
} Vocabulary;

// A run of cells, in the order of the text.
typedef struct {
  uint32_t count;
  uint32_t *words;
  Number *numbers;
  uint32_t *rows;  // each cell's line, from the block's first
  uint32_t row_count;
  const uint8_t **row_starts;  // the encoder's own
} Cells;

INLINE const uint8_t *word_text(const Vocabulary *vocabulary, const Word *word) {
  return vocabulary->letters + word->spelling + sizeof(Style);
}

INLINE uint32_t text_size(const Word *word) { return word->size - sizeof(Style); }

// A column takes about 2 kB, even without a model.
INLINE bool has_room_for_column(const Coding *coding, uint32_t count) {
  return count < MIN((coding->options.state + WORKING_STATE) / 2400, MOST_COLUMNS);
}

static uint32_t add_column(Heap *heap, Vocabulary *vocabulary) {
  FIT(heap, vocabulary->columns, vocabulary->column_count + 1);
  return vocabulary->column_count++;
}

// Room for the next word's spelling.
static uint8_t *reserve_spelling(Heap *heap, Vocabulary *vocabulary, size_t size) {
  return FIT(heap, vocabulary->letters, vocabulary->letter_count + size + 32) + vocabulary->letter_count;
}

// Makes a word of the spelling that was reserved.
static uint32_t add_word(Heap *heap, Vocabulary *vocabulary, Word word) {
  Column *column = &vocabulary->columns[word.column];
  word.spelling = vocabulary->letter_count;
  word.rank = ++column->word_count;
  memcpy(&word.style, vocabulary->letters + word.spelling, sizeof(Style));
  column->label_count += word.style.kind == CELL_LABEL;
  vocabulary->letter_count += word.size;
  FIT(heap, column->words, word.rank + 1)[word.rank] = vocabulary->word_count;
  FIT(heap, vocabulary->words, vocabulary->word_count + 1)[vocabulary->word_count] = word;
  return vocabulary->word_count++;
}

static void vocabulary_init(Heap *heap, Vocabulary *vocabulary) {
  FOR_EACH (i, FIXED_COLUMNS) add_column(heap, vocabulary);
  reserve_spelling(heap, vocabulary, sizeof(Style));
  vocabulary->letter_count = sizeof(Style);
  FIT(heap, vocabulary->words, ++vocabulary->word_count)[0].size = sizeof(Style);
}

INLINE uint8_t *copy_letters(uint8_t *out, const uint8_t *letters, uint32_t size) {
  LIKELY(size <= 16) ? memcpy(out, letters, 16) : memcpy(out, letters, size);
  return out + size;
}

// Appends the text of the cells. A decoder refuses to make it longer than `limit`.
static void write_cells(const Vocabulary *vocabulary, const Cells *cells, Pool *pool, Buffer *text,
                        size_t limit) {
  FOR_EACH (i, cells->count) {
    const Word *word = &vocabulary->words[cells->words[i]];
    const uint8_t *letters = word_text(vocabulary, word);
    Style style = word->style;
    uint8_t *out = (uint8_t *)buffer_reserve(pool, text, text->size + word->size + NUMERAL_ROOM) + text->size;
    out = copy_letters(out, letters, style.prefix);
    if (style.kind == CELL_DECIMAL) out = write_decimal(out, style, cells->numbers[i]);
    if (style.kind == CELL_DATE) out = write_date(out, letters + style.prefix, style, cells->numbers[i]);
    if (UNLIKELY(style.kind > CELL_DATE)) out = write_wire_number(out, style, cells->numbers[i]);
    if (UNLIKELY(!style.kind && style.marks)) {
      require(out - text->data >= style.group);
      out = write_derived(out, style.group, style.marks);
    }
    uint32_t done = style.prefix + style.pattern;
    text->size = copy_letters(out, letters + done, text_size(word) - done) - text->data;
    require(text->size <= limit);
  }
}
