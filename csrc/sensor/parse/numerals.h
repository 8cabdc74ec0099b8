// Reads and writes a decimal in the style of its cell.
#pragma once

#include "common/ascii.h"
#include "sensor/numbers.h"

enum {
  CELL_LABEL,
  CELL_DECIMAL,
  CELL_DATE,
  CELL_INTEGER,
  CELL_FLOAT
};  // the last two are binary: wire_numbers.h
enum { STYLE_PLUS = 1, STYLE_MINUS_ZERO = 2, STYLE_EXPONENT_PLUS = 4, STYLE_COMMA = 8, STYLE_CAPITAL = 16 };

// Two more bits of the marks give the minus sign, if it is no leading hyphen: U+2212, 1.5- or (1.5).
enum { MINUS_WIDE = 32, MINUS_TRAILING = 64, MINUS_BRACKETS = 96, STYLE_MINUS = 96 };
static const char WIDE_MINUS[] = "\xE2\x88\x92";

// How a cell spells its number. It is the start of the cell's word, and all zeros for a label.
typedef struct {
  uint8_t kind;
  uint8_t prefix;   // the word's bytes ahead of the number
  uint8_t pattern;  // those that stand for a date
  uint8_t marks;
  uint8_t group;                            // the mark between thousands, or 0
  uint8_t width, decimals, exponent_width;  // the fewest digits of each part
} Style;

enum { MOST_PLACES = 40, NUMERAL_ROOM = 256 };

INLINE uint8_t point_of(Style style) { return style.marks & STYLE_COMMA ? ',' : '.'; }

// Appends the digits at `at` to `digits`, and returns their end. Past 19 digits, `digits` wraps.
INLINE const uint8_t *read_digits(const uint8_t *at, const uint8_t *end, uint64_t *digits) {
  for (; LIKELY(end - at >= 8); at += 8) {
    uint64_t bytes = load64(at) ^ 0x3030303030303030;
    uint64_t others = (bytes | (bytes + 0x7676767676767676)) & 0x8080808080808080;
    int count = others ? __builtin_ctzll(others) >> 3 : 8;
    bytes = bytes << (32 - 4 * count) << (32 - 4 * count);
    bytes = (bytes * 10 + (bytes >> 8)) & 0x00FF00FF00FF00FF;
    bytes = (bytes * 100 + (bytes >> 16)) & 0x0000FFFF0000FFFF;
    *digits = *digits * TENS[count] + (uint32_t)(bytes * 10000 + (bytes >> 32));
    if (LIKELY(count < 8)) return at + count;
  }
  for (; at < end && is_digit(*at); at++) *digits = *digits * 10 + *at - '0';
  return at;
}

// Whether `shown` decimals that end at `end` are what a style with at least `fewest` writes.
INLINE bool decimals_fit(int fewest, size_t shown, const uint8_t *end) {
  return (shown == (size_t)fewest) | ((shown > (size_t)fewest) & (end[-1] != '0'));
}

OUTLINE bool too_many_digits(const uint8_t *at, const uint8_t *end) {
  if (end - at > MOST_PLACES) return true;
  while (at < end && (*at == '0' || !is_digit(*at))) at++;
  int count = 0;
  for (; at < end; at++) count += is_digit(*at);
  return count > MOST_DIGITS;
}

// A no-break space in UTF-8 goes by its first byte. The text has room for three bytes.
INLINE int spell_group(uint8_t mark, uint8_t *text) {
  text[0] = mark, text[1] = mark == 0xC2 ? 0xA0 : 0x80, text[2] = 0xAF;
  return mark == 0xC2 ? 2 : mark == 0xE2 ? 3 : 1;
}

// Reads on from the first digits, which end at `at`. Returns NULL if they are too many for a group.
OUTLINE const uint8_t *read_groups(const uint8_t *first, const uint8_t *at, const uint8_t *end, uint8_t mark,
                                   uint64_t *digits) {
  if (at - first > 3 || at == first || (at - first > 1 && *first == '0')) return NULL;
  uint8_t text[3];
  int size = spell_group(mark, text);
  for (uint64_t more = *digits;
       *first != '0' && end - at >= size + 3 && *at == mark && (size == 1 || !memcmp(at, text, size)) &&
       read_digits(at + size, end, &more) == at + size + 3;
       at += size + 3)
    *digits = more;
  return at;
}

OUTLINE const uint8_t *read_exponent(const uint8_t *at, const uint8_t *end, Style *style, bool adapt,
                                     Number *number) {
  if (end - at < 2 || (*at | 32) != 'e') return NULL;
  bool capital = *at == 'E', minus = at[1] == '-', plus = at[1] == '+';
  uint64_t exponent = 0;
  const uint8_t *first = at + 1 + (minus || plus);
  at = read_digits(first, end, &exponent);
  int width = MIN(at - first, 4);
  if (width < 1 || width > 3 || exponent > MOST_EXPONENT - MOST_PLACES) return NULL;
  if ((minus && !exponent) || (!number->digits && exponent)) return NULL;
  number->exponent += minus ? -exponent : exponent;
  bool width_fits = width == style->exponent_width || (width > style->exponent_width && *first != '0');
  int marks = (style->marks & ~STYLE_CAPITAL) | capital * STYLE_CAPITAL;
  if (!minus) marks = (marks & ~STYLE_EXPONENT_PLUS) | plus * STYLE_EXPONENT_PLUS;
  if (!adapt) return width_fits && marks == style->marks ? at : NULL;
  if (!width_fits || !style->exponent_width) style->exponent_width = width;
  style->marks = marks;
  return at;
}

// Reads on from a number's sign. See `read_decimal`.
INLINE const uint8_t *read_magnitude(const uint8_t *first, const uint8_t *end, bool minus, bool plus,
                                     Style *style, bool adapt, Number *number) {
  uint64_t digits = 0;
  const uint8_t *at = read_digits(first, end, &digits);
  if (UNLIKELY(style->group)) {
    uint64_t grouped = digits;
    if (!(at = read_groups(first, at, end, style->group, &grouped))) return NULL;
    digits = grouped;
  }
  size_t width = at - first, decimals = 0;
  if (end - at >= 2 && *at == point_of(*style) && is_digit(at[1])) {
    at = read_digits(at + 1, end, &digits);
    decimals = at - first - width - 1;
  }
  if (UNLIKELY(width + decimals - 1 >= MOST_DIGITS) && (at == first || too_many_digits(first, at)))
    return NULL;
  *number = (Number){.digits = digits, .exponent = -decimals, .negative = minus & (digits != 0)};

  bool width_fits = (width == style->width) | ((width > style->width) & (*first != '0'));
  bool fraction_fits = decimals_fit(style->decimals, decimals, at);
  int marks = style->marks;
  if (UNLIKELY(adapt || plus || !digits || marks & STYLE_PLUS)) {
    if (!minus) marks = (marks & ~STYLE_PLUS) | plus * STYLE_PLUS;
    if (!digits) marks = (marks & ~STYLE_MINUS_ZERO) | minus * STYLE_MINUS_ZERO;
  }
  if (adapt) {
    if (!width_fits) style->width = width && *first != '0' ? 1 : width;
    if (!fraction_fits) style->decimals = decimals && at[-1] == '0' ? decimals : MIN(decimals, 1);
    style->marks = marks;
  } else if (UNLIKELY(!(width_fits & fraction_fits & (marks == style->marks)))) {
    return NULL;
  }
  if (LIKELY(!adapt && !style->exponent_width)) return at;

  const uint8_t *after = NULL;
  if (width == 1 && (*first != '0' || !digits)) after = read_exponent(at, end, style, adapt, number);
  if (after || !adapt) return after;
  style->exponent_width = 0;
  return at;
}

OUTLINE const uint8_t *read_with_other_minus(const uint8_t *at, const uint8_t *end, Style *style, bool adapt,
                                             Number *number) {
  int kind = style->marks & STYLE_MINUS, ahead = *at == '+';
  if (kind == MINUS_WIDE && end - at > 3 && !memcmp(at, WIDE_MINUS, 3)) ahead = 3;
  if (kind == MINUS_BRACKETS && *at == '(') ahead = 1;
  bool plus = *at == '+', minus = ahead && !plus;
  if (kind == MINUS_TRAILING && !plus) {
    Style trial = *style;
    const uint8_t *after = read_magnitude(at, end, false, false, &trial, true, number);
    minus = after && after < end && *after == '-';
  }
  at = read_magnitude(at + ahead, end, minus, plus, style, adapt, number);
  if (!at || !minus || kind == MINUS_WIDE) return at;
  return at < end && *at == (kind == MINUS_TRAILING ? '-' : ')') ? at + 1 : NULL;
}

// Returns the number's end, or NULL unless `write_decimal` gives the same text back. With `adapt`, the style
// is first changed as little as that needs.
INLINE const uint8_t *read_decimal(const uint8_t *at, const uint8_t *end, Style *style, bool adapt,
                                   Number *number) {
  if (UNLIKELY(at == end)) return NULL;
  if (UNLIKELY(style->marks & STYLE_MINUS)) {
    Style copy = *style;  // so that the usual path can keep the style in registers
    at = read_with_other_minus(at, end, &copy, adapt, number);
    return *style = copy, at;
  }
  bool minus = *at == '-', plus = *at == '+';
  return read_magnitude(at + (minus | plus), end, minus, plus, style, adapt, number);
}

// The digits of a value below 10^8, one to a byte, with the first in the lowest.
INLINE uint64_t spread_digits(uint32_t value) {
  uint64_t fours = value / 10000 | (uint64_t)(value % 10000) << 32;
  uint64_t high = fours * 10486 >> 20 & 0x7F0000007F, twos = high | (fours - 100 * high) << 16;
  high = twos * 103 >> 10 & 0x000F000F000F000F;
  return high | (twos - 10 * high) << 8;
}

// Writes the last `count` of 8 spread digits. Like all writers here, it may scribble past its end.
INLINE uint8_t *write_spread(uint8_t *out, uint64_t spread, int count) {
  spread = (spread | 0x3030303030303030) >> ((64 - 8 * count) & 63);
  memcpy(out, &spread, sizeof spread);
  return out + count;
}

static inline uint8_t *write_digits(uint8_t *out, uint64_t value, int count) {
  for (; UNLIKELY(count > 24); count--) *out++ = '0';
  if (count > 16) out = write_spread(out, spread_digits(value / TENS[16]), count - 16);
  if (count > 8) out = write_spread(out, spread_digits(value / TENS[8] % TENS[8]), MIN(count - 8, 8));
  return write_spread(out, spread_digits(value % TENS[8]), MIN(count, 8));
}

// Writes a fraction of `places` digits, less the zeros at its end that the style does not ask for.
static inline uint8_t *write_fraction(uint8_t *out, Style style, uint64_t fraction, int places) {
  *out = point_of(style);
  uint8_t *end = write_digits(out + 1, fraction, places), *least = out + 1 + style.decimals;
  while (end < least) *end++ = '0';
  while (end > least && end[-1] == '0') end--;
  return end - (end == out + 1);
}

OUTLINE uint8_t *write_any_decimal(uint8_t *out, Style style, Number number) {
  if (!number.digits) number.exponent = 0;
  int power = 0;
  if (style.exponent_width && number.digits) power = number.exponent + count_digits(number.digits) - 1;
  int places = MAX(power - number.exponent, 0), zeros = MAX(number.exponent - power, 0);
  require(places <= 2 * MOST_PLACES && zeros <= MOST_PLACES);
  uint64_t whole = places > MOST_DIGITS ? 0 : number.digits / TENS[places];
  uint64_t fraction = number.digits - whole * TENS[MIN(places, MOST_DIGITS)];
  int width = MAX(count_digits(whole), MAX(style.width - zeros, !fraction && !style.decimals));
  uint8_t *first = out;
  out = write_digits(write_digits(out, whole, width), 0, zeros);
  for (uint8_t *group = out - 3; style.group && group > first; group -= 3) {
    uint8_t text[3];
    int size = spell_group(style.group, text);
    memmove(group + size, group, out - group);
    memcpy(group, text, size);
    out += size;
  }
  out = write_fraction(out, style, fraction, places);
  if (!style.exponent_width) return out;
  *out++ = style.marks & STYLE_CAPITAL ? 'E' : 'e';
  if (power < 0 || style.marks & STYLE_EXPONENT_PLUS) *out++ = power < 0 ? '-' : '+';
  return write_digits(out, absolute(power), MAX(count_digits(absolute(power)), style.exponent_width));
}

OUTLINE uint8_t *write_with_other_minus(uint8_t *out, Style style, Number number) {
  int kind = style.marks & STYLE_MINUS;
  if (kind == MINUS_WIDE) out = (uint8_t *)memcpy(out, WIDE_MINUS, 3) + 3;
  if (kind == MINUS_BRACKETS) *out++ = '(';
  out = write_any_decimal(out, style, number);
  if (kind != MINUS_WIDE) *out++ = kind == MINUS_TRAILING ? '-' : ')';
  return out;
}

INLINE uint8_t *write_decimal(uint8_t *out, Style style, Number number) {
  bool minus = number.negative | (!number.digits & !!(style.marks & STYLE_MINUS_ZERO));
  if (UNLIKELY(style.marks & STYLE_MINUS) && minus) return write_with_other_minus(out, style, number);
  *out = minus ? '-' : '+';
  out += minus | (style.marks & STYLE_PLUS);
  unsigned places = -number.exponent;
  if (UNLIKELY(number.digits >= TENS[8] || (places | style.decimals) > 7 || style.width != 1 ||
               style.exponent_width | style.group))
    return write_any_decimal(out, style, number);
  uint64_t spread = spread_digits(number.digits), fraction = spread >> 8 >> (56 - 8 * places);
  int width = 8 - places - (__builtin_ctzll(spread | 1ull << (56 - 8 * places)) >> 3);
  int decimals = MAX((bit_length(fraction) + 7) >> 3, style.decimals);
  out = write_spread(out, spread << 8 * places, width);
  *out = point_of(style);
  write_spread(out + 1, fraction, 8);
  return out + decimals + (decimals > 0);
}
