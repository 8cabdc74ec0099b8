// Finds the number in a cell, if it has one, and how it is spelled.
#pragma once

#include "vocabulary.h"

enum { MOST_PREFIX = 64, MOST_UNIT = 16 };

// A cell taken apart. Its value lies between any quotes.
typedef struct {
  const uint8_t *start, *value, *value_end, *end;
  uint32_t next;
  bool unsure, holds_commas, allows_other_minus;
} Cell;

// Where the cell's number lies, and how it is spelled.
typedef struct {
  Style style;
  uint8_t pattern[MOST_PATTERN];
  const uint8_t *start, *end;
} Numeral;

static bool find_date(Cell cell, const uint8_t *at, Numeral *numeral, Number *number) {
  Style *style = &numeral->style;
  if (style->kind != CELL_DATE) *style = (Style){.kind = CELL_DATE};
  for (const uint8_t *letter = at; letter > cell.value && at - letter < 12;)
    if (month_named(--letter, at)) {
      at = letter;
      break;
    }
  numeral->start = at;
  uint8_t fresh[MOST_PATTERN];
  if (find_pattern(at, cell.value_end, false, fresh) > style->pattern) style->pattern = 0;
  FOR_EACH (attempt, 3) {
    if (attempt) style->pattern = find_pattern(at, cell.value_end, attempt == 2, numeral->pattern);
    if (!style->pattern) continue;
    numeral->end = read_date(at, cell.value_end, numeral->pattern, style, true, number);
    if (!numeral->end) continue;
    if (cell.value_end - numeral->end > 1 && *numeral->end == ',' && is_digit(numeral->end[1])) {
      style->marks ^= STYLE_COMMA;
      numeral->end = read_date(at, cell.value_end, numeral->pattern, style, true, number);
    }
    const uint8_t *rest = numeral->end;  // may be a zone, but no more fields
    if (rest && (rest == cell.value_end || (!is_digit(*rest) && *rest != '.' && *rest != ':'))) return true;
  }
  return false;
}

// Digits alone are a date only until the column has had a number that is none.
static bool find_compact_date(Cell cell, Style last, Numeral *numeral, Number *number) {
  if (last.kind == CELL_DECIMAL) return false;
  numeral->style = (Style){.kind = CELL_DATE,
                           .pattern = find_compact_pattern(cell.value, cell.value_end, numeral->pattern)};
  if (!numeral->style.pattern) return false;
  numeral->start = cell.value;
  numeral->end = read_date(cell.value, cell.value_end, numeral->pattern, &numeral->style, true, number);
  return numeral->end && cell.value_end - numeral->end == (cell.value_end[-1] == 'Z') &&
         (!numeral->style.decimals || numeral->style.pattern > SECOND);
}

// One comma or point ahead of three digits is a decimal mark, unless the column has shown otherwise.
static void find_marks(Cell cell, const uint8_t *first, Style *style) {
  const uint8_t *end = cell.value_end, *at = first;
  while (at < end && is_digit(*at)) at++;
  uint8_t mark = at < end ? *at : 0;
  uint64_t digits = 0;
  const uint8_t *after =
      mark && strchr(",.' \xA0\xC2\xE2", mark) ? read_groups(first, at, end, mark, &digits) : at;
  if (after && after > at &&
      (mark == style->group || after > at + 4 || !strchr(",.", mark) ||
       (end - after > 1 && *after == ',' + '.' - mark))) {
    *style = (Style){
        .kind = CELL_DECIMAL, .marks = style->marks, .group = mark, .width = 1, .decimals = style->decimals};
    mark = strchr(",.", mark) ? ',' + '.' - mark : after < end ? *after : 0;
  } else if (mark == style->group || !read_groups(first, at, at, 0, &digits) ||
             (style->group == ',' && !cell.holds_commas)) {
    style->group = 0;
  }
  if (mark == ',') style->marks |= STYLE_COMMA;
  if (mark == '.' || !cell.holds_commas) style->marks &= ~STYLE_COMMA;
}

// Gives the style the cell's kind of minus sign, if it has one. `at` is its first digit or point. Returns
// where the number starts with its sign.
static const uint8_t *find_sign(Cell cell, const uint8_t *at, Style *style) {
  int minus = style->marks & STYLE_MINUS;
  if (at > cell.value && (at[-1] == '-' || at[-1] == '+')) {
    if (*--at == '-') minus = 0;
  } else if (cell.allows_other_minus) {
    if (at - cell.value >= 3 && !memcmp(at - 3, WIDE_MINUS, 3)) {
      minus = MINUS_WIDE, at -= 3;
    } else if (at == cell.value + 1 && at[-1] == '(' && cell.value_end[-1] == ')' &&
               is_digit(cell.value_end[-2])) {
      minus = MINUS_BRACKETS, at--;
    } else if (cell.value_end[-1] == '-' && is_digit(cell.value_end[-2])) {
      minus = MINUS_TRAILING;
    }
  }
  style->marks = (style->marks & ~STYLE_MINUS) | minus;
  return at;
}

static bool find_decimal(Cell cell, const uint8_t *at, Numeral *numeral, Number *number) {
  Style *style = &numeral->style;
  if (style->kind != CELL_DECIMAL) *style = (Style){.kind = CELL_DECIMAL, .width = 1};
  if (at > cell.value && at[-1] == '.') at--;
  const uint8_t *first = at;
  at = find_sign(cell, at, style);
  if (month_named(cell.value, at)) return false;
  if (at > cell.value && at[-1] != '=' && at[-1] != ' ' && at[-1] != '$') return false;
  find_marks(cell, first, style);
  numeral->start = at;
  numeral->end = read_decimal(at, cell.value_end, style, true, number);
  if (!numeral->end || cell.value_end - numeral->end > MOST_UNIT) return false;
  for (at = numeral->end; at < cell.value_end; at++)
    if (is_digit(*at) && (at == numeral->end || (at[-1] | 32) != 'm'))
      return false;  // but m2 and m3 are units
  return true;
}

// Starts from the style of the column's last number, which keeps its words few, or with other `decimals`.
static bool find_numeral(const Vocabulary *vocabulary, const Column *column, Cell cell, int decimals,
                         Numeral *numeral, Number *number) {
  const uint8_t *at = cell.value;
  while (at < cell.value_end && !is_digit(*at) && at - cell.start < MOST_PREFIX) at++;
  if (at >= cell.value_end || at - cell.start >= MOST_PREFIX || column->labels_only) return false;
  const Word *last = &vocabulary->words[column->last_number];
  if (find_compact_date(cell, last->style, numeral, number)) return true;
  numeral->style = last->style;
  if (decimals >= 0) numeral->style.decimals = decimals;
  if (find_decimal(cell, at, numeral, number)) return true;
  numeral->style = last->style;
  memcpy(numeral->pattern, word_text(vocabulary, last) + last->style.prefix, last->style.pattern);
  return find_date(cell, at, numeral, number);
}
