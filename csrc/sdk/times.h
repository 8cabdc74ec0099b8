// Reads a time as readings spell it: a date with or without a clock and a zone, or a count since 1970.
//
// The index of an archive and the tables that are made of it both read times here, so the index never misses
// one that a table has. A later release may read more spellings only if it trusts no earlier index for them.
#pragma once

#include <string.h>

#include "common/ascii.h"

enum { DAY = 86400, BILLION = 1000000000 };

typedef struct {
  const uint8_t *at, *end;
} Text;

typedef struct {
  int64_t seconds;  // since 1970, with the day first if that is valid
  int64_t swapped;  // with the month first
  int32_t nanoseconds;
  int traits;
} Moment;

INLINE uint8_t ahead(const Text *text, size_t count) {
  return count < (size_t)(text->end - text->at) ? text->at[count] : 0;
}

INLINE bool take(Text *text, uint8_t byte) {
  bool is_there = ahead(text, 0) == byte;
  text->at += is_there;
  return is_there;
}

// In either case, and not as the start of a longer word.
INLINE bool take_word(Text *text, const char *word) {
  size_t size = strlen(word);
  for (size_t i = 0; i < size; i++)
    if ((ahead(text, i) | 32) != word[i]) return false;
  if (is_letter(ahead(text, size))) return false;
  text->at += size;
  return true;
}

INLINE int digits_ahead(const Text *text) {
  int count = 0;
  while (count < 20 && is_digit(ahead(text, count))) count++;
  return count;
}

// It is -1 unless there are `least` digits.
INLINE int64_t take_number(Text *text, int least, int most) {
  int64_t number = 0;
  int count = 0;
  for (; count < most && is_digit(ahead(text, 0)); count++) number = 10 * number + *text->at++ - '0';
  return count < least ? -1 : number;
}

// Appends `places` digits to a number. Zeros stand in for those that are missing, and any more are dropped.
INLINE int64_t take_places(Text *text, int64_t number, int places) {
  for (; places > 0; places--) number = 10 * number + (is_digit(ahead(text, 0)) ? *text->at++ - '0' : 0);
  while (is_digit(ahead(text, 0))) text->at++;
  return number;
}

INLINE int64_t take_fraction(Text *text, int64_t number, int places) {
  text->at += (ahead(text, 0) == '.' || ahead(text, 0) == ',') && is_digit(ahead(text, 1));
  return take_places(text, number, places);
}

INLINE bool is_epoch_size(int64_t digits) { return digits >= 10 && digits <= 19 && digits % 3 == 1; }

// Seconds, or their thousandths, millionths or billionths, from 2001 to 2065. So the size tells the unit.
static bool take_epoch(Text *text, int digits, Moment *moment) {
  if (ahead(text, 0) != '1' && ahead(text, 0) != '2') return false;
  int64_t count = take_fraction(text, take_number(text, digits, digits), 19 - digits);
  if (digits == 1) {
    if (!take(text, 'e') && !take(text, 'E')) return false;
    if (!take(text, '+') && ahead(text, 0) == '0') return false;
    if (!is_epoch_size(take_number(text, 1, 3) + 1)) return false;
  }
  *moment = (Moment){count / BILLION, count / BILLION, count % BILLION, TIME_READ | TIME_IN_UTC};
  return true;
}

INLINE bool is_date(int64_t year, int64_t month, int64_t day) {
  static const uint8_t lengths[] = {31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  return year >= 1900 && year < 2100 && month >= 1 && month <= 12 && day >= 1 &&
         day <= lengths[month - 1] + (month == 2 && year % 4 == 0 && year != 1900);
}

INLINE int64_t midnight(int year, int month, int day) {
  // Years that start in March end with their leap day.
  int years = year - (month < 3), months = (month + 9) % 12;
  int days = 365 * years + years / 4 - years / 100 + years / 400 + (153 * months + 2) / 5 + day - 1;
  return (int64_t)(days - 719468) * DAY;
}

static int take_month_name(Text *text) {
  static const char names[] = "janfebmaraprmayjunjulaugsepoctnovdec";
  char name[3] = {ahead(text, 0) | 32, ahead(text, 1) | 32, ahead(text, 2) | 32};
  for (int month = 0; month < 12; month++) {
    if (memcmp(name, names + 3 * month, 3)) continue;
    for (int size = 0; size < 9 && is_letter(ahead(text, 0)); size++) text->at++;
    return month + 1;
  }
  return -1;
}

// What parts the numbers of a date. Some writers of JSON escape a slash.
INLINE uint8_t take_date_mark(Text *text) {
  text->at += ahead(text, 0) == '\\' && ahead(text, 1) == '/';
  uint8_t mark = ahead(text, 0);
  return mark == '-' || mark == '/' || mark == '.' ? *text->at++ : 0;
}

INLINE void take_gap(Text *text) {
  if (!take_date_mark(text)) take(text, ',');
  take(text, ' ');
}

static bool take_date(Text *text, int digits, Moment *moment) {
  int64_t year, month, day;
  bool may_swap = false;
  if (digits >= 4) {
    year = take_number(text, 4, 4);
    uint8_t mark = take_date_mark(text);
    month = take_number(text, mark ? 1 : 2, 2);
    if (take_date_mark(text) != mark) return false;
    day = take_number(text, mark ? 1 : 2, 2);
  } else if (!digits) {
    if ((month = take_month_name(text)) < 0) return false;
    take_gap(text);
    day = take_number(text, 1, 2);
    take_gap(text);
    year = take_number(text, 4, 4);
  } else {
    day = take_number(text, 1, 2);
    uint8_t mark = take_date_mark(text);
    if (mark && is_digit(ahead(text, 0))) {
      month = take_number(text, 1, 2);
      if (take_date_mark(text) != mark) return false;
      may_swap = mark != '.';  // nobody puts the month first between dots
    } else {
      take(text, ' ');
      month = take_month_name(text);
      take_gap(text);
    }
    year = take_number(text, 4, 4);
  }
  bool is_valid = is_date(year, month, day), is_valid_swapped = may_swap && is_date(year, day, month);
  if (!(is_valid || is_valid_swapped) || (digits != 14 && is_digit(ahead(text, 0)))) return false;
  int64_t seconds = is_valid ? midnight(year, month, day) : midnight(year, day, month);
  int order = may_swap ? is_valid * TIME_DAY_FIRST | is_valid_swapped * TIME_MONTH_FIRST : 0;
  *moment = (Moment){seconds, is_valid_swapped ? midnight(year, day, month) : seconds, 0, TIME_READ | order};
  return true;
}

// The seconds since midnight, or -1.
static int64_t take_clock(Text *text, bool is_compact, int32_t *nanoseconds) {
  int64_t hour = take_number(text, 1, 2), second = 0, fraction = 0;
  bool has_colons = take(text, ':');
  if (hour < 0 || !(has_colons || is_compact)) return -1;
  int64_t minute = take_number(text, 2, 2);
  if (has_colons ? take(text, ':') : is_digit(ahead(text, 0))) {
    second = take_number(text, 2, 2);
    if (!is_digit(ahead(text, 0))) fraction = take_fraction(text, 0, 9);
  }
  Text rest = *text;
  take(&rest, ' ');
  bool is_morning = take_word(&rest, "am");
  if (is_morning || take_word(&rest, "pm")) {
    *text = rest;
    hour = hour > 12 ? 99 : hour % 12 + 12 * !is_morning;
  }
  if (hour > 23 || minute < 0 || minute > 59 || second < 0 || second > 60 || is_digit(ahead(text, 0)))
    return -1;
  *nanoseconds = fraction;
  return 3600 * hour + 60 * minute + second;
}

static bool take_zone(Text *text, int64_t *offset) {
  Text rest = *text;
  bool is_apart = take(&rest, ' ');
  bool is_named = take_word(&rest, "z") || take_word(&rest, "utc") || take_word(&rest, "gmt");
  if (is_named) *text = rest;
  int sign = take(&rest, '+') ? 1 : take(&rest, '-') ? -1 : 0;
  if (!sign) return is_named;
  int64_t hours = take_number(&rest, is_named ? 1 : 2, 2);
  bool has_minutes = take(&rest, ':') || is_digit(ahead(&rest, 0)) || (is_apart && !is_named);
  int64_t minutes = has_minutes ? take_number(&rest, 2, 2) : 0;
  if (hours < 0 || hours > 14 || minutes < 0 || minutes % 15 || is_digit(ahead(&rest, 0))) return is_named;
  *text = rest;
  *offset = sign * (3600 * hours + 60 * minutes);
  return true;
}

// Moves past the longest time that the text starts with, if there is one.
static bool take_time(Text *text, Moment *moment) {
  int digits = digits_ahead(text);
  Text rest = *text;
  if (is_epoch_size(digits) || (digits == 1 && ahead(text, 1) == '.')) {
    if (take_epoch(&rest, digits, moment)) return *text = rest, true;
    rest = *text;
  }
  bool is_compact = digits == 8 || digits == 14;
  if (!(digits <= 4 || is_compact) || !take_date(&rest, digits, moment)) return false;
  *text = rest;
  if (digits < 4 && ahead(&rest, 1) == ' ') take(&rest, ',');
  bool is_announced = take(&rest, 'T') || take(&rest, 't') || take(&rest, '_');
  bool may_follow = is_announced || digits == 14 || take(&rest, ' ') || take(&rest, ':');
  int64_t offset = 0;
  int64_t clock = may_follow ? take_clock(&rest, is_announced || digits == 14, &moment->nanoseconds) : -1;
  if (clock < 0) {
    moment->traits |= TIME_WHOLE_DAY;
    return digits != 14;
  }
  if (take_zone(&rest, &offset)) moment->traits |= TIME_IN_UTC;
  moment->seconds += clock - offset;
  moment->swapped += clock - offset;
  *text = rest;
  return true;
}

// All of a cell must be the time, but for spaces and a weekday.
static Moment time_in_cell(Text cell) {
  while (take(&cell, ' ')) continue;
  if (is_letter(ahead(&cell, 0)) && ahead(&cell, 3) == ',' && ahead(&cell, 4) == ' ') cell.at += 5;
  Moment moment;
  bool is_read = take_time(&cell, &moment);
  while (take(&cell, ' ')) continue;
  return is_read && cell.at == cell.end ? moment : (Moment){0};
}
