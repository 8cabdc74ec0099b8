// Reads and writes dates and times of day as seconds since 1970. A pattern is the text itself, with one byte
// in place of each field. Zones stay in the cell's word.
#pragma once

#include "numerals.h"

enum { YEAR, MONTH, DAY, HOUR, MINUTE, SECOND, DATE_FIELDS, MONTH_NAME = DATE_FIELDS };

// A field's byte is DATE_FIELD and its kind. A short year has two digits; any other short field has no zero.
enum { DATE_FIELD = 0x80, DATE_SHORT = 0x08, MOST_PATTERN = 32, SECONDS_A_DAY = 86400 };

static const char MONTHS[] = "JanFebMarAprMayJunJulAugSepOctNovDec";

// From 1, or 0 if there is none at `at`.
OUTLINE int month_named(const uint8_t *at, const uint8_t *end) {
  FOR_EACH (month, end - at >= 3 ? 12 : 0)
    if (!memcmp(at, MONTHS + 3 * month, 3)) return month + 1;
  return 0;
}

INLINE int days_since_1970(int year, int month, int day) {
  year -= month <= 2;
  int of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
  return year * 365 + year / 4 - year / 100 + year / 400 + of_year - 719468;
}

INLINE void split_days(uint32_t days_since_year_0, uint32_t *fields) {
  uint32_t era = days_since_year_0 / 146097, day = days_since_year_0 % 146097;
  uint32_t year = (day - day / 1460 + day / 36524 - day / 146096) / 365;
  day -= 365 * year + year / 4 - year / 100;
  uint32_t month = (5 * day + 2) / 153;
  fields[DAY] = day - (153 * month + 2) / 5 + 1;
  fields[MONTH] = (month + 2) % 12 + 1;
  fields[YEAR] = era * 400 + year + (fields[MONTH] <= 2);
}

INLINE bool is_date(const uint32_t *fields) {
  static const uint8_t lengths[] = {31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31};
  uint32_t year = fields[YEAR], month = fields[MONTH];
  if (!year || month - 1 >= 12 || fields[DAY] - 1 >= lengths[month - 1]) return false;
  if (month == 2 && fields[DAY] == 29 && (year % 4 || (year % 100 == 0 && year % 400))) return false;
  return fields[HOUR] < 24 && fields[MINUTE] < 60 && fields[SECOND] < 60;
}

// As `read_decimal`. Of the style, only the fraction of a second adapts.
INLINE const uint8_t *read_date(const uint8_t *at, const uint8_t *end, const uint8_t *pattern, Style *style,
                                bool adapt, Number *number) {
  uint32_t fields[8] = {[YEAR] = 1970, [MONTH] = 1, [DAY] = 1};
  FOR_EACH (i, style->pattern) {
    uint8_t part = pattern[i];
    if (UNLIKELY(at == end)) return NULL;
    if (part < DATE_FIELD) {
      if (UNLIKELY(*at++ != part)) return NULL;
      continue;
    }
    if (UNLIKELY(part == (DATE_FIELD | MONTH_NAME))) {
      if (!(fields[MONTH] = month_named(at, end))) return NULL;
      at += 3;
      continue;
    }
    int width = part == (DATE_FIELD | YEAR) ? 4 : 2;
    if (part > (DATE_FIELD | DATE_SHORT | YEAR) && (end - at < 2 || *at == '0' || !is_digit(at[1])))
      width = 1;
    if (UNLIKELY(end - at < width)) return NULL;
    uint32_t value = 0;
    for (; width; width--, at++) {
      if (UNLIKELY(!is_digit(*at))) return NULL;
      value = 10 * value + *at - '0';
    }
    fields[part & 7] = value + (part == (DATE_FIELD | DATE_SHORT | YEAR) ? 2000 : 0);
  }
  if (UNLIKELY(!is_date(fields))) return NULL;
  int64_t seconds = (int64_t)days_since_1970(fields[YEAR], fields[MONTH], fields[DAY]) * SECONDS_A_DAY +
                    fields[HOUR] * 3600 + fields[MINUTE] * 60 + fields[SECOND];
  *number = decimal(seconds, 0);
  size_t decimals = 0;
  if (end - at >= 2 && *at == point_of(*style) && is_digit(at[1])) {
    const uint8_t *first = at + 1;
    at = read_digits(first, end, &number->digits);
    decimals = at - first;
    if (decimals > 9 || seconds < 0 || seconds > 9000000000) return NULL;
    number->exponent = -decimals;
  }
  if (LIKELY(decimals_fit(style->decimals, decimals, at))) return at;
  style->decimals = decimals;
  return adapt ? at : NULL;
}

// Makes the pattern of the text at `at`, and returns its size, or 0 if that is no date. `swapped` puts the
// month ahead of the day, where the year is not first.
static int find_pattern(const uint8_t *at, const uint8_t *end, bool swapped, uint8_t *pattern) {
  int places[DATE_FIELDS], widths[DATE_FIELDS], count = 0, size = 0, clock = -1;
  bool is_named = false;
  while (count < DATE_FIELDS && size < MOST_PATTERN - 10) {
    for (int gap = 0; gap < 9 && at < end && !is_digit(*at) && *at >= ' ' && *at < DATE_FIELD; gap++) {
      bool is_month = !is_named && count < 2 && month_named(at, end);
      pattern[size++] = is_month ? DATE_FIELD | MONTH_NAME : *at;
      at += is_month ? 3 : 1;
      is_named |= is_month;
    }
    const uint8_t *first = at;
    while (at < end && is_digit(*at) && at - first < 5) at++;
    if (at == first || at - first > 4 || at - first == 3) break;
    widths[count] = at - first;
    places[count++] = size++;
    if (clock < 0 && end - at > 2 && *at == ':' && widths[count - 1] <= 2) clock = count - 1;
    if (clock >= 0 && (at == end || *at != ':' || count == clock + 3)) break;
  }
  if (clock > 3 || count == clock + 1) clock = -1;
  int dated = clock < 0 ? 3 - is_named : clock;
  if (clock < 0) {
    // Without a time of day, only a month's name or the usual marks tell a date from an identifier.
    if (count < dated) return 0;
    if (!is_named && (places[2] != 4 || pattern[1] != pattern[3] || !strchr("-/. ", pattern[1]))) return 0;
    count = dated;
  }
  if (is_named && dated > 2) return 0;
  static const uint8_t orders[][3] = {
      {DAY, YEAR, 0}, {DAY, MONTH, YEAR}, {MONTH, DAY, YEAR}, {YEAR, MONTH, DAY}, {YEAR, DAY, 0}};
  const uint8_t *order = orders[widths[0] == 4 ? 3 + (dated < 3) : dated < 3 ? 0 : 1 + swapped];
  FOR_EACH (i, count) {
    int field = i < dated ? order[i] : HOUR + i - dated;
    pattern[places[i]] = DATE_FIELD | field | (widths[i] == (field == YEAR ? 2 : 1)) * DATE_SHORT;
  }
  return places[count - 1] + 1;
}

// The same for 20310227, with hours and minutes or not, and seconds or not, which may follow a T.
static int find_compact_pattern(const uint8_t *at, const uint8_t *end, uint8_t *pattern) {
  if (end - at < 8 || (memcmp(at, "19", 2) && memcmp(at, "20", 2))) return 0;
  int size = 0, field = YEAR;
  for (at += 2; field < DATE_FIELDS && end - at >= 2; at += 2) {
    if (field == HOUR && *at == 'T') pattern[size++] = *at++;
    if (!is_digit(*at)) break;
    pattern[size++] = DATE_FIELD | field++;
  }
  return field == HOUR || field >= SECOND ? size : 0;
}

INLINE uint8_t *write_date(uint8_t *out, const uint8_t *pattern, Style style, Number number) {
  uint64_t fraction = 0;
  int places = 0;
  if (number.exponent) {
    if (number.exponent < -9) number = without_zeros(number);
    require(number.exponent >= -9 && number.exponent <= MOST_DIGITS);
    places = MAX(-number.exponent, 0);
    fraction = number.digits % TENS[places];
    number.digits = number.digits / TENS[places] * TENS[number.exponent + places];
  }
  uint64_t seconds = (number.negative ? -number.digits : number.digits) + 719468ull * SECONDS_A_DAY;
  uint32_t of_day = seconds % SECONDS_A_DAY;
  uint32_t fields[8] = {[HOUR] = of_day / 3600, [MINUTE] = of_day / 60 % 60, [SECOND] = of_day % 60};
  split_days(seconds / SECONDS_A_DAY, fields);
  FOR_EACH (i, style.pattern) {
    uint8_t part = pattern[i];
    if (part < DATE_FIELD) {
      *out++ = part;
      continue;
    }
    if (UNLIKELY(part == (DATE_FIELD | MONTH_NAME))) {
      out = (uint8_t *)memcpy(out, MONTHS + 3 * (fields[MONTH] - 1), 3) + 3;
      continue;
    }
    uint32_t value = fields[part & 7];
    if (part == (DATE_FIELD | YEAR)) *out++ = '0' + value / 1000, *out++ = '0' + value / 100 % 10;
    if (part <= (DATE_FIELD | DATE_SHORT | YEAR) || value > 9) *out++ = '0' + value / 10 % 10;
    *out++ = '0' + value % 10;
  }
  return places || style.decimals ? write_fraction(out, style, fraction, places) : out;
}
