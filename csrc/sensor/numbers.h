// Decimal and binary numbers, and conversions between them that give the same bits on every machine.
#pragma once

#include "common/base.h"

typedef unsigned __int128 Wide;

// A decimal, or the bits of a binary float in `digits`.
typedef struct {
  uint64_t digits;
  int16_t exponent;
  bool negative;  // never with no digits
  bool fixed;     // a date, or part of a word: no error bound may change it
  uint32_t tag;   // in a cache: whose it is
} Number;

enum { MOST_DIGITS = 19, MOST_EXPONENT = 400 };

static const uint64_t TENS[MOST_DIGITS + 1] = {
    1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
    1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19,
};

INLINE uint64_t zigzag(int64_t x) { return (uint64_t)x << 1 ^ (uint64_t)(x >> 63); }
INLINE int64_t unzigzag(uint64_t x) { return (int64_t)(x >> 1 ^ -(x & 1)); }
INLINE uint64_t absolute(int64_t x) { return x < 0 ? -(uint64_t)x : (uint64_t)x; }
INLINE double size_of(double x) { return __builtin_fabs(x); }
INLINE bool is_finite(double x) { return __builtin_isfinite(x); }

INLINE int count_digits(uint64_t digits) {
  int guess = bit_length(digits) * 1233 >> 12;
  return guess + (digits >= TENS[guess]);
}

// 0 if it does not fit.
INLINE int64_t rounded(double x) { return size_of(x) < 9e18 ? (int64_t)(x + __builtin_copysign(0.5, x)) : 0; }

INLINE int64_t rounded_down(double x) {
  int64_t whole = size_of(x) < 9e18 ? (int64_t)x : 0;
  return whole - ((double)whole > x);
}

INLINE double times_ten_to(double x, int exponent) {
  static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                  1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
  for (; UNLIKELY(exponent > 22); exponent -= 22) x *= 1e22;
  for (; UNLIKELY(exponent < -22); exponent += 22) x /= 1e22;
  return exponent < 0 ? x / powers[-exponent] : x * powers[exponent];
}

INLINE uint64_t bits_of(double x) { return load64(&x); }

INLINE double double_of(uint64_t bits) {
  double x;
  memcpy(&x, &bits, sizeof x);
  return x;
}

// The digits ahead of the point: 1 for 5, 0 for 0.5 and -1 for 0.05.
INLINE int decimal_order(double x) {
  int order = (((int)(bits_of(x) >> 52 & 2047) - 1023) * 78913 >> 18) + 1;
  return order + (size_of(x) >= times_ten_to(1, order));
}

INLINE Number decimal(int64_t count, int exponent) {
  return (Number){.digits = absolute(count), .exponent = exponent, .negative = count < 0};
}

OUTLINE Number without_zeros(Number number) {
  if (!number.digits) return (Number){0};
  for (; number.digits % 10 == 0; number.exponent++) number.digits /= 10;
  return number;
}

INLINE bool same_number(Number a, Number b) {
  if (a.exponent != b.exponent) a = without_zeros(a), b = without_zeros(b);
  return a.digits == b.digits && a.exponent == b.exponent && a.negative == b.negative;
}

// The number in units of 10^exponent, if that is a whole number that fits.
INLINE bool count_units(Number number, int exponent, int64_t *count) {
  int shift = number.digits ? number.exponent - exponent : 0;
  uint64_t digits = number.digits;
  if (UNLIKELY(shift < 0)) {
    if (shift < -MOST_DIGITS || digits % TENS[-shift]) return false;
    digits /= TENS[-shift];
  } else if (UNLIKELY(shift > MOST_DIGITS || __builtin_mul_overflow(digits, TENS[shift], &digits))) {
    return false;
  }
  *count = number.negative ? -digits : digits;
  return digits <= INT64_MAX;
}

// Binary floats are 2, 4 or 8 bytes in size.
INLINE double float_value(uint64_t bits, int size) {
  if (size == 8) return double_of(bits);
  if (size == 4) {
    float single;
    memcpy(&single, &bits, sizeof single);
    return single;
  }
  uint64_t scale = bits >> 10 & 31;
  double half = scale == 31 ? __builtin_inf() : double_of((bits & 0x7FFF) << 42) * 0x1p1008;
  return scale == 31 && bits & 0x3FF ? __builtin_nan("") : bits >> 15 & 1 ? -half : half;
}

// An ordinal counts the floats from zero. Beyond the finite ones, it stands for the largest.
INLINE uint64_t ordinal_bits(int64_t ordinal, int size) {
  uint64_t largest = size == 8 ? 0x7FEFFFFFFFFFFFFF : size == 4 ? 0x7F7FFFFF : 0x7BFF;
  return MIN((uint64_t)(ordinal < 0 ? ~ordinal : ordinal), largest) | (uint64_t)(ordinal < 0)
                                                                          << (8 * size - 1);
}

INLINE double ordinal_value(int64_t ordinal, int size) {
  return float_value(ordinal_bits(ordinal, size), size);
}

// Of the nearest float. `x` is no NaN.
INLINE int64_t ordinal_of(double x, int size) {
  int64_t ordinal = bits_of(size_of(x));
  if (size == 4) {
    float single = size_of(x);
    int32_t bits;
    memcpy(&bits, &single, sizeof bits);
    ordinal = bits;
  } else if (size == 2) {
    ordinal = (bits_of(size_of(x) * 0x1p-1008) + (1ull << 41)) >> 42;
  }
  return bits_of(x) >> 63 ? ~ordinal : ordinal;
}

// `float_size` is 0 for a decimal, whose value may be off in the last bits.
INLINE double number_value(Number number, int float_size) {
  if (float_size) return float_value(number.digits, float_size);
  double value = times_ten_to((double)number.digits, number.exponent);
  return number.negative ? -value : value;
}

// `x` as printf rounds it to `digits` digits or, with 0, as the shortest decimal that reads back as `x`.
// It is 0 for sizes that 128 bits cannot work out.
OUTLINE Number printed(double x, int digits) {
  int order = decimal_order(x), twos = (int)(bits_of(x) >> 52 & 2047) - 1075;
  uint64_t mantissa = (bits_of(x) & ((1ull << 52) - 1)) | 1ull << 52;
  for (int shown = digits ? digits : 15;; shown++) {
    int decimals = shown - order, shift = -twos - decimals, low = MIN(decimals, MOST_DIGITS);
    if (decimals < 0 || decimals > 31) return (Number){0};
    Wide fives = (Wide)(TENS[low] >> low) * (TENS[decimals - low] >> (decimals - low));
    Wide exact = fives * mantissa, result = exact << MAX(-shift, 0), error = 0;
    if (shift > 0) {
      result = (exact + ((Wide)1 << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift;
      error = result << shift > exact ? (result << shift) - exact : exact - (result << shift);
    }
    if (digits || shown == 17 || 2 * error < fives)
      return (Number){.digits = result, .exponent = -decimals, .negative = x < 0 && (uint64_t)result};
  }
}

// Finds the double that is `printed` as this decimal.
OUTLINE bool read_back(Number number, int digits, double *x) {
  int64_t near = ordinal_of(number_value(number, 0), 8);
  FOR_EACH (attempt, 5) {
    *x = ordinal_value(near + unzigzag(attempt), 8);
    if (same_number(printed(*x, digits), number)) return true;
  }
  return false;
}
