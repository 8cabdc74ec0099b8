// Codes the word of each cell. A word is expected to be its column's last, or else the one that came last
// time after the same change earlier in the line, or the one that last came after it, as devices report in
// turn. A new word is spelled as a change to the most similar recent one.
#pragma once

#include "sensor/parse/vocabulary.h"

enum { FOLLOWER_BITS = 10, SIMILAR_REACH = 255 };

// Starts zeroed.
typedef struct {
  uint32_t column;          // of the next cell
  uint32_t words, columns;  // how many the decoder knows
  uint32_t cause;           // the word that last changed unforeseen in this line
  uint32_t last_reach;
  uint8_t regular_lines;  // one bit for each of the last
  bool last_repeated;
  Flag regular[16], next_is_new[2], next_as_before, owns, keeps_size;
  uint32_t *followers;
} WordModel;

INLINE uint32_t common_prefix(const uint8_t *a, const uint8_t *b, uint32_t limit) {
  uint32_t size = 0;
  while (size < limit && load64(a + size) == load64(b + size)) size += 8;
  return size < limit ? MIN(size + (__builtin_ctzll(load64(a + size) ^ load64(b + size)) >> 3), limit)
                      : limit;
}

typedef struct {
  uint32_t reach, head, tail;  // how many words back, and the letters in common at each end
} Similarity;

static Similarity find_similar(const Vocabulary *vocabulary, uint32_t id) {
  const Word *word = &vocabulary->words[id];
  const uint8_t *spelling = vocabulary->letters + word->spelling;
  uint64_t ending = load64(spelling + word->size - 8);
  Similarity best = {0};
  int best_score = -1;
  for (uint32_t reach = 0; reach < MIN(id, SIMILAR_REACH); reach++) {
    const Word *other = word - 1 - reach;
    const uint8_t *letters = vocabulary->letters + other->spelling;
    uint32_t limit = MIN(word->size, other->size), head = common_prefix(spelling, letters, limit), tail = 0;
    if (reach > 8 && head <= MAX(best.head, sizeof(Style)) &&
        (other->column == word->column || load64(letters + other->size - 8) != ending))
      continue;
    while (head + tail < limit && spelling[word->size - 1 - tail] == letters[other->size - 1 - tail]) tail++;
    int score = 4 * (head + tail) + 4 * (other->column == word->column) + 8 - bit_length(reach);
    if (score > best_score) best_score = score, best = (Similarity){reach, head, tail};
    if (head == word->size) break;
  }
  return best;
}

INLINE int letter_class(uint8_t letter) {
  return is_digit(letter) ? 0 : (uint8_t)(letter - 'a') < 26 ? 1 : (uint8_t)(letter - 'A') < 26 ? 2 : 3;
}

OUTLINE void code_letters(Coding *coding, uint8_t *letters, size_t count, uint8_t before) {
  FOR_EACH (i, count) {
    int high = code_choice(coding, ABOUT_SPELLING, letter_class(before), letters[i] >> 4);
    before = high << 4 | code_choice(coding, ABOUT_SPELLING, 4 + high, letters[i] & 15);
    if (coding->decoding) letters[i] = before;
  }
}

OUTLINE uint32_t code_column(Coding *coding, Vocabulary *vocabulary, WordModel *model, Flag *is_new,
                             uint32_t column) {
  if (!code_decision(coding, is_new, column == model->columns))
    return code_at_most(coding, ABOUT_WORD, WORD_COLUMN, column, model->columns - 1);
  require(has_room_for_column(coding, model->columns));
  if (coding->decoding) add_column(&coding->heap, vocabulary);
  return model->columns++;
}

static void check_style(const Word *word) {
  Style style = word->style;
  require(style.kind <= CELL_FLOAT && style.prefix + style.pattern <= (int)text_size(word));
  require(style.pattern <= MOST_PATTERN && style.exponent_width <= 3);
  require(style.width <= MOST_PLACES && style.decimals <= MOST_PLACES);
}

// `budget` is what is left of the text that new words can have come from.
OUTLINE void code_new_word(Coding *coding, Vocabulary *vocabulary, WordModel *model, size_t *budget) {
  uint32_t id = model->words++;
  Word word = coding->decoding ? (Word){.column = model->column} : vocabulary->words[id];
  Similarity like = coding->decoding ? (Similarity){0} : find_similar(vocabulary, id);
  bool first = !vocabulary->columns[word.column].last;
  like.reach = code_by_length(coding, ABOUT_WORD, WORD_REACH + first, like.reach);
  require(like.reach < id);
  Word similar = vocabulary->words[id - 1 - like.reach];
  bool related = similar.column == word.column;
  like.head = code_at_most(coding, ABOUT_WORD, WORD_HEAD + related, like.head, similar.size);
  uint32_t dropped = code_at_most(coding, ABOUT_WORD, WORD_DROPPED + related,
                                  similar.size - like.head - like.tail, similar.size - like.head);
  like.tail = similar.size - like.head - dropped;
  uint32_t added = word.size - like.head - like.tail;
  bool keeps_size = related && models_messages(&coding->options) &&
                    code_decision(coding, &model->keeps_size, added == dropped);
  added =
      keeps_size ? dropped : code_at_most(coding, ABOUT_WORD, WORD_ADDED + MIN(dropped, 3), added, 1 << 17);
  word.size = like.head + added + like.tail;
  require(word.size >= sizeof(Style) && text_size(&word) <= *budget);
  *budget -= text_size(&word);

  uint8_t *spelling = coding->decoding ? reserve_spelling(&coding->heap, vocabulary, word.size)
                                       : vocabulary->letters + word.spelling;
  if (coding->decoding) {
    memcpy(spelling, vocabulary->letters + similar.spelling, like.head);
    memcpy(spelling + like.head + added, vocabulary->letters + similar.spelling + like.head + dropped,
           like.tail);
  }
  code_letters(coding, spelling + like.head, added, like.head ? spelling[like.head - 1] : 0);

  uint32_t usual_next = vocabulary->words[vocabulary->columns[word.column].last].next;
  word.next = !first && code_decision(coding, &model->next_as_before, word.next == usual_next)
                  ? usual_next
                  : code_column(coding, vocabulary, model, &model->next_is_new[0], word.next);
  word.owner = code_decision(coding, &model->owns, word.owner == word.column)
                   ? word.column
                   : code_column(coding, vocabulary, model, &model->next_is_new[1], word.owner);
  if (coding->decoding) add_word(&coding->heap, vocabulary, word);
  check_style(&vocabulary->words[id]);
  if (related && dropped <= 4 && !vocabulary->words[id].style.kind) {
    vocabulary->words[id].similar_rank = similar.rank;
    vocabulary->columns[word.column].similar_labels++;
  }
}

static uint32_t code_word(Coding *coding, Vocabulary *vocabulary, WordModel *model, uint32_t id,
                          size_t *budget) {
  Coder *coder = coding->coder;
  Column *column = &vocabulary->columns[model->column];
  uint32_t last = column->last, cause = model->cause ? model->cause : last;
  uint32_t *follower =
      &model->followers[hash_pair(hash_pair(0, cause), model->column) >> (32 - FOLLOWER_BITS)];
  bool foreseen = *follower && *follower != last && vocabulary->words[*follower].column == model->column;
  int context = 4 * model->last_repeated + 2 * foreseen + (model->cause != 0);
  model->last_repeated = last && code_flag(coder, &column->repeats[context], id == last);
  if (model->last_repeated) {
    if (foreseen) *follower = 0;
    return last;
  }
  uint32_t successor = vocabulary->words[last].successor;
  if (foreseen && code_flag(coder, &column->follows[model->cause != 0], id == *follower)) {
    id = *follower;
    if (!model->cause) model->cause = id;
  } else if (successor && !(foreseen && successor == *follower) &&
             (column->succeeded = code_flag(coder, &column->succeeds[column->succeeded], id == successor))) {
    id = *follower = model->cause = successor;
  } else if (!last || code_flag(coder, &column->is_new, id == model->words)) {
    code_new_word(coding, vocabulary, model, budget);
    id = *follower = model->cause = model->words - 1;
    if (last) vocabulary->words[last].successor = id;
    return id;
  } else {
    uint32_t rank = coding->decoding ? 0 : vocabulary->words[id].rank;
    rank = code_at_most(coding, ABOUT_WORD, WORD_RANK + model->column, rank - 1, column->word_count - 1) + 1;
    id = *follower = model->cause = column->words[rank];
  }
  column->repeated_labels++;
  return vocabulary->words[last].successor = id;
}

// Whether the line from cell `at` has the last word of each column.
static bool is_regular_line(const Vocabulary *vocabulary, const Cells *cells, uint32_t at) {
  for (; at < cells->count; at++) {
    const Word *word = &vocabulary->words[cells->words[at]];
    if (vocabulary->columns[word->column].last != cells->words[at]) return false;
    if (word->next == COLUMN_START) break;
  }
  return true;
}

// Also numbers the rows.
static void code_words(Coding *coding, Vocabulary *vocabulary, WordModel *model, Cells *cells,
                       size_t *budget) {
  if (!model->followers) {
    FIT(&coding->heap, model->followers, 1 << FOLLOWER_BITS);
    model->words = 1;
    model->columns = FIXED_COLUMNS;
  }
  uint32_t at = 0, row = 0;
  for (; at < cells->count; row++) {
    bool regular = code_flag(coding->coder, &model->regular[model->regular_lines & 15],
                             !coding->decoding && is_regular_line(vocabulary, cells, at));
    model->regular_lines = model->regular_lines << 1 | regular;
    model->cause = 0;
    uint32_t column = model->column;
    do {
      uint32_t id = vocabulary->columns[column].last;
      if (!regular) {
        model->column = column;
        id = code_word(coding, vocabulary, model, coding->decoding ? 0 : cells->words[at], budget);
        vocabulary->columns[column].last = id;
      }
      cells->words[at] = id;
      cells->rows[at++] = row;
      column = vocabulary->words[id].next;
    } while (column != COLUMN_START && at < cells->count);
    model->column = column;
  }
  cells->row_count = row;
}
