// Goes through text for an archive's index: counts its lines, and finds the range of all that looks like a
// time, in whichever column, and the last header of a table.
//
// Vectors pick out line feeds and the few places where a time may lie: a year, a long number that starts with
// 1 or 2, and an exponent. Only those places are looked at byte by byte.
#pragma once

#include "times.h"

enum {
#ifdef __AVX2__
  BLOCK = 32,
#else
  BLOCK = 16,
#endif
  SPAN = 64,        // the places that one word has a bit for
  TO_SECONDS = 17,  // as in "2024-03-01 12:00:"
  BEHIND = 1,       // how far the test of a place reaches
  BEYOND = 8,
  BEFORE_YEAR = 15,      // as in "September. 30, "
  BEFORE_EXPONENT = 30,  // the digits of a mantissa
  MOST_LINES_OF_WORDS = 200,
  LONGEST_STATE = 16,  // such as ON or offline
  ZONE_REACH = 14 * 3600,
};

typedef uint8_t Block __attribute__((vector_size(BLOCK)));

INLINE Block block_at(const uint8_t *at) {
  Block block;
  memcpy(&block, at, BLOCK);
  return block;
}

INLINE Block digits_at(const uint8_t *at) { return (Block)(block_at(at) - '0' < 10); }
INLINE Block bytes_at(const uint8_t *at, uint8_t byte) { return (Block)(block_at(at) == byte); }

INLINE Block places_of_note(const uint8_t *at) {
  Block one = bytes_at(at, '1'), two = bytes_at(at, '2');
  Block four_digits =
      ~digits_at(at - 1) & (one | two) & digits_at(at + 1) & digits_at(at + 2) & digits_at(at + 3);
  Block year = ((one & bytes_at(at + 1, '9')) | (two & bytes_at(at + 1, '0'))) & ~digits_at(at + 4);
  Block long_number =
      digits_at(at + 4) & digits_at(at + 5) & digits_at(at + 6) & digits_at(at + 7) & ~bytes_at(at - 1, '.');
  Block power = bytes_at(at + 1, '+') | bytes_at(at + 1, '9') | (bytes_at(at + 1, '1') & digits_at(at + 2));
  Block exponent = digits_at(at - 1) & (Block)((block_at(at) | 32) == 'e') & power;
  return bytes_at(at, '\n') | (four_digits & (year | long_number)) | exponent;
}

typedef struct {
  Survey *survey;
  const uint8_t *end;
  const uint8_t *line;              // the start of the current one
  const uint8_t *titles;            // the first of the lines of words just above it, or NULL
  const uint8_t *titles_end;        // of that line
  size_t lines_of_words;            // in a row
  const uint8_t *read_to;           // just past the start of the last time
  const uint8_t *minute;            // the last time whose whole minute is in the range, or NULL
  size_t seconds_end, minute_size;  // where its seconds end, and it does
} Surveyor;

INLINE void widen(int64_t range[2], int64_t low, int64_t high) {
  range[0] = MIN(range[0], low);
  range[1] = MAX(range[1], high);
}

// Most lines differ from the one before only in their seconds, which is far quicker to see than to read them.
INLINE bool is_in_last_minute(const Surveyor *surveyor, const uint8_t *at) {
  const uint8_t *last = surveyor->minute;
  if (!last || (size_t)(surveyor->end - at) <= surveyor->minute_size || memcmp(at, last, TO_SECONDS))
    return false;
  // With the byte after it.
  for (size_t i = TO_SECONDS; i <= surveyor->minute_size; i++) {
    if (!(i < surveyor->seconds_end && is_digit(last[i]) ? is_digit(at[i]) : at[i] == last[i])) return false;
  }
  // What follows must not be a zone or PM, which the last one lacked.
  Text rest = {at + surveyor->minute_size, surveyor->end};
  if (take(&rest, ',')) {
    while (is_digit(ahead(&rest, 0))) rest.at++;
  }
  take(&rest, ' ');
  uint8_t next = ahead(&rest, 0), letter = next | 32;
  bool has_sign = (next == '+' || next == '-') && rest.at[-1] != ',';
  return !(has_sign || letter == 'z' || letter == 'u' || letter == 'g' || letter == 'a' || letter == 'p');
}

INLINE void remember_minute(Surveyor *surveyor, const uint8_t *at, const uint8_t *end) {
  size_t size = end - at, seconds_end = TO_SECONDS;
  while (seconds_end < size && (is_digit(at[seconds_end]) || at[seconds_end] == '.')) seconds_end++;
  // What follows a comma may be a fraction or the next cell, and makes no difference to the minute.
  if (seconds_end < size && at[seconds_end] == ',' &&
      seconds_end + 1 + digits_ahead(&(Text){at + seconds_end + 1, end}) == size)
    size = seconds_end;
  surveyor->minute = end < surveyor->end ? at : NULL;
  surveyor->seconds_end = seconds_end;
  surveyor->minute_size = size;
}

static bool note_time_within(Surveyor *surveyor, const uint8_t *at, const uint8_t *end) {
  Text text = {at, end};
  Moment moment;
  if ((at > surveyor->line && is_letter(at[-1])) || !take_time(&text, &moment)) return false;
  // Digits in a hash are no time.
  if (is_letter(ahead(&text, 0)) && digits_ahead(&(Text){at, text.end}) == text.at - at) return false;
  Survey *survey = surveyor->survey;
  int64_t low = MIN(moment.seconds, moment.swapped), high = MAX(moment.seconds, moment.swapped);
  if (text.at - at > TO_SECONDS && at[4] == '-' && at[TO_SECONDS - 1] == ':' && at[TO_SECONDS - 4] == ':') {
    remember_minute(surveyor, at, text.at);
    low -= 10 * (at[TO_SECONDS] - '0') + at[TO_SECONDS + 1] - '0';
    high = low + 60;
  }
  if (moment.traits & TIME_WHOLE_DAY) {  // the clock and a zone may be in another column
    widen(survey->local, low - ZONE_REACH, high + DAY + ZONE_REACH);
  } else {
    widen(moment.traits & TIME_IN_UTC ? survey->utc : survey->local, low, high);
  }
  if ((moment.traits & (TIME_DAY_FIRST | TIME_MONTH_FIRST)) != (TIME_DAY_FIRST | TIME_MONTH_FIRST))
    survey->proven_order |= moment.traits & (TIME_DAY_FIRST | TIME_MONTH_FIRST);
  surveyor->read_to = at + 1;
  // What looks like a fraction and a zone may be the next cell.
  const uint8_t *comma = text.at - 1;
  while (comma > at && *comma != ',') comma--;
  if (comma > at && is_digit(ahead(&(Text){comma, text.at}, 1)) &&
      comma + 1 + digits_ahead(&(Text){comma + 1, text.at}) < text.at)
    note_time_within(surveyor, at, comma);
  return true;
}

INLINE bool note_time(Surveyor *surveyor, const uint8_t *at) {
  return note_time_within(surveyor, at, surveyor->end);
}

// That of a short one that a single mark parts from `at`, or else `at`.
INLINE const uint8_t *start_of_number_before(const uint8_t *at, const uint8_t *first) {
  if (at - first < 2) return at;
  const uint8_t *end = at - 1 - (at[-2] == '\\'), *start = end;
  while (start > first && end - start < 2 && is_digit(start[-1])) start--;
  return start < end ? start : at;
}

static void look_for_time(Surveyor *surveyor, const uint8_t *at) {
  const uint8_t *first = MAX(surveyor->line, surveyor->read_to);
  if (!is_digit(*at)) {  // an exponent, whose mantissa is a digit, a point and more digits
    first = at - MIN(at - surveyor->line, BEFORE_EXPONENT);
    while (at > first && is_digit(at[-1])) at--;
    if (at - first >= 2 && at[-1] == '.') note_time(surveyor, at - 2);
    return;
  }
  if (note_time(surveyor, at) || is_digit(ahead(&(Text){at, surveyor->end}, 4))) return;
  // A year that ends its date. Most dates are all numbers, and most such digits are no year.
  const uint8_t *month = start_of_number_before(at, first);
  if (month < at && (at[-1] == '/' || at[-1] == '-' || at[-1] == '.')) {
    const uint8_t *day = start_of_number_before(month, first);
    if (day < month && note_time(surveyor, day)) return;
  }
  bool has_letter = false;
  for (const uint8_t *each = at - MIN(at - first, BEFORE_YEAR); each < at; each++)
    has_letter |= is_letter(*each);
  if (!has_letter) return;
  for (const uint8_t *start = at - MIN(at - first, BEFORE_YEAR); start < at; start++) {
    bool is_inside_word = start > surveyor->line && (is_digit(start[-1]) || is_letter(start[-1]));
    if (!is_inside_word) note_time(surveyor, start);
  }
}

INLINE bool is_separator(uint8_t byte) { return byte == ',' || byte == ';' || byte == '\t' || byte == '|'; }

// Whether a line is not JSON or line protocol, and has no cell that starts as a number does.
static bool is_words(const uint8_t *at, const uint8_t *end) {
  if (*at == '{' || *at == '[') return false;
  for (bool starts_cell = true; at < end; at++) {
    if (*at == '=' || (starts_cell && is_digit(*at))) return false;
    if (*at == ':' && at + 1 < end && is_digit(at[1])) return false;  // a log's clock
    bool is_lead = *at == ' ' || *at == '"' || *at == '-' || *at == '+' || *at == '.';
    starts_cell = is_separator(*at) || (starts_cell && is_lead);
  }
  return true;
}

static size_t separators_in(const uint8_t *at, const uint8_t *end, uint8_t separator) {
  size_t count = 0;
  for (bool is_quoted = false; at < end; at++) {
    is_quoted ^= *at == '"';
    count += *at == separator && !is_quoted;
  }
  return count;
}

// Whether a row has as many cells as the titles, or one more, as when R numbers its rows.
static bool fits(const uint8_t *titles, const uint8_t *titles_end, const uint8_t *row, const uint8_t *end) {
  for (const char *separator = ",;\t|"; *separator; separator++) {
    size_t count = separators_in(titles, titles_end, *separator);
    if (count && separators_in(row, end, *separator) - count <= 1) return true;
  }
  return false;
}

INLINE void end_line(Surveyor *surveyor, const uint8_t *end) {
  const uint8_t *line = surveyor->line, *titles = surveyor->titles;
  surveyor->survey->lines++;
  surveyor->line = end + 1;
  if (end - line <= 1 || surveyor->survey->is_prose) return;
  bool has_words = !is_digit(*line) && is_words(line, end);
  if (!titles && !has_words) return;
  surveyor->lines_of_words = has_words ? surveyor->lines_of_words + (end - line > LONGEST_STATE) : 0;
  surveyor->survey->is_prose = surveyor->lines_of_words > MOST_LINES_OF_WORDS;
  bool is_fit = titles && fits(titles, surveyor->titles_end, line, end);
  if (!has_words) {
    if (is_fit) surveyor->survey->header = (Span){titles, surveyor->titles_end + 1 - titles};
    surveyor->titles = NULL;
  } else if (!is_fit) {  // or else it is a row of units
    surveyor->titles = line;
    surveyor->titles_end = end;
  }
}

INLINE uint64_t places_in_span(const uint8_t *at) {
  uint64_t words[SPAN / 8], bits = 0;
  for (int i = 0; i < SPAN; i += BLOCK) {
    Block places = places_of_note(at + i);
    memcpy((uint8_t *)words + i, &places, BLOCK);
  }
  for (int i = 0; i < SPAN / 8; i++)
    bits |= ((words[i] & 0x0101010101010101) * 0x0102040810204080 >> 56) << 8 * i;
  return bits;
}

INLINE void visit(Surveyor *surveyor, const uint8_t *at, uint64_t places) {
  for (; places; places &= places - 1) {
    const uint8_t *place = at + __builtin_ctzll(places);
    if (*place == '\n') {
      end_line(surveyor, place);
    } else if (!surveyor->survey->is_prose && !is_in_last_minute(surveyor, place)) {
      look_for_time(surveyor, place);
    }
  }
}

static void survey_text(Span text, Survey *survey) {
  *survey = (Survey){.local = {INT64_MAX, INT64_MIN}, .utc = {INT64_MAX, INT64_MIN}};
  const uint8_t *start = text.data;
  Surveyor surveyor = {.survey = survey, .end = start + text.size, .line = start, .read_to = start};
  for (size_t at = 0; at < text.size; at += SPAN) {
    uint8_t padded[BEHIND + SPAN + BEYOND];
    const uint8_t *block = start + at;
    if (UNLIKELY(!at || at + SPAN + BEYOND > text.size)) {
      memset(padded, 0, sizeof padded);
      padded[0] = at ? block[-1] : 0;
      block = memcpy(padded + BEHIND, block, MIN(text.size - at, SPAN + BEYOND));
    }
    visit(&surveyor, start + at, places_in_span(block));
  }
}
