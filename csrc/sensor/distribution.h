// Codes a change, given its expected value and spread. Thirteen bins around the guess take their chances from
// a logistic distribution, and three more symbols stand for values that real sensors hit exactly: no change,
// the last change again, and back to the value before. Learned offsets for several contexts then bend all
// sixteen.
#pragma once

#include "coding.h"
#include "lane_math.h"

enum { CENTRE_BIN = 6, LAST_BIN = 12, FIRST_EXACT = 13, EXACTS = 3, CHANCE_BITS = 20, BIN_REACH_BITS = 20 };

// Where each context's rows start.
enum {
  BY_SCALE = 0,
  BY_SYMBOL = BY_SCALE + 14,
  BY_HISTORY = BY_SYMBOL + 16,
  BY_GUESS = BY_HISTORY + 8,
  BY_OTHERS = BY_GUESS + 13,
  BY_QUIET = BY_OTHERS + 12,
  BY_VALUE = BY_QUIET + 16,
  CONTEXT_ROWS = BY_VALUE + 32,
  CONTEXTS = 7
};

typedef struct {
  Lanes offsets[CONTEXT_ROWS];  // to the logarithm of each symbol's chance
  Lanes excess;                 // of the exact symbols: their chance beyond what the distribution gives
} Distribution;

typedef struct {
  float guess, scale;
  int64_t origin;  // what `guess` counts from
  int64_t exacts[EXACTS];
  int rows[CONTEXTS];
  float youth;
  uint32_t context;
} Expectation;

typedef struct {
  int symbol;
  float slope, share;  // see `spread_learn`
} Outcome;

static void distribution_init(Distribution *distribution) {
  FOR_EACH (i, EXACTS) distribution->excess.real[FIRST_EXACT + i] = 0.03f;
}

INLINE Floats logistic(Floats z) { return 1 / (1 + fine_exp2(z * -1.442695f)); }

// Codes which of a bin's values it is. `taken` has those of the exact symbols, which it cannot be.
INLINE int32_t code_within_bin(Coder *coder, int32_t low, int32_t width, const int32_t *taken,
                               int32_t value) {
  int32_t place = value - low;
  if (!coder->decoding)
    FOR_EACH (i, EXACTS) place -= (taken[i] >= low) & (taken[i] < value);
  if (width > 1) place = code_uniform(coder, place, width);
  if (!coder->decoding) return value;
  value = low + (place *= width > 1);
  FOR_EACH (round, EXACTS) {
    int32_t reached = value;
    value = low + place;
    FOR_EACH (i, EXACTS) value += (taken[i] >= low) & (taken[i] <= reached);
    if (LIKELY(value == reached)) break;
  }
  return value;
}

OUTLINE uint64_t code_tail(Coding *coding, const Expectation *expected, int shift, uint64_t distance) {
  int plain = MAX(bit_length((uint64_t)expected->scale >> shift) - 1, 0);
  uint64_t high =
      code_by_length(coding, ABOUT_TAIL, hash_pair(expected->context, MIN(plain, 8) / 2), distance >> plain);
  return high << plain | code_bits(coding->coder, distance, plain);
}

INLINE Outcome code_change(Coding *coding, Distribution *distribution, const Expectation *expected,
                           int64_t *change, bool decoding) {
  // How far the near and the far edge of each bin lie from the centre: in scales, but at least so many
  // values.
  static const Lanes NEAR = {
      .real = {7.5f, 4.8f, 3.3f, 2.2f, 1.25f, .4f, .4f, .4f, 1.25f, 2.2f, 3.3f, 4.8f, 7.5f}};
  static const Lanes FAR = {
      .real = {0, 7.5f, 4.8f, 3.3f, 2.2f, 1.25f, .4f, 1.25f, 2.2f, 3.3f, 4.8f, 7.5f, 0}};
  static const Lanes LEAST_NEAR = {.lane = {5, 4, 3, 2, 1, 0, 0, 0, 1, 2, 3, 4, 5}};
  static const Lanes LEAST_FAR = {.lane = {1 << 28, 5, 4, 3, 2, 1, 0, 1, 2, 3, 4, 5, 1 << 28}};
  enum { NOWHERE = 1 << 29 };
  Coder *coder = coding->coder;

  // The low bits of a very wide distribution are sent as they are.
  int64_t whole = rounded(expected->guess), centre = expected->origin + whole;
  float scale = expected->scale, fraction = expected->guess - (float)whole, density = 1;
  int shift = 0;
  if (UNLIKELY(scale > 1 << BIN_REACH_BITS)) {
    shift = bit_length((uint64_t)scale) - BIN_REACH_BITS;
    density = 1 / (float)(1ull << shift);
    scale *= density;
  }
  int32_t taken[EXACTS], inside[EXACTS];
  FOR_EACH (i, EXACTS) {
    int64_t distance = (expected->exacts[i] - centre) >> shift;
    bool repeated = (i > 0 && expected->exacts[i] == expected->exacts[0]) |
                    (i > 1 && expected->exacts[i] == expected->exacts[1]);
    inside[i] = repeated ? NOWHERE : (int32_t)MAX(MIN(distance, NOWHERE - 1), -NOWHERE);
    taken[i] = shift ? NOWHERE : inside[i];
  }

  Lanes lows, highs, widths, weights, masses, slopes, offsets = {0};
  float inverse = 1 / scale;
  FOR_PARTS (p) {
    Ints index = LANE_INDEX.i[p], is_exact = index >= FIRST_EXACT;
    Ints near = ints_max(to_ints(NEAR.f[p] * scale), LEAST_NEAR.i[p]),
         far = ints_max(to_ints(FAR.f[p] * scale), LEAST_FAR.i[p]);
    Ints low = choose(index <= CENTRE_BIN, -far, near + 1), high = choose(index < CENTRE_BIN, -near - 1, far);
    Ints all = high - low + 1, width = all;
    FOR_EACH (i, EXACTS) width += (low <= taken[i]) & (high >= taken[i]);
    Ints exact = choose(index == FIRST_EXACT, ints(inside[0]),
                        choose(index == FIRST_EXACT + 1, ints(inside[1]), ints(inside[2])));
    lows.i[p] = low = choose(is_exact, exact, low);
    highs.i[p] = high = choose(is_exact, exact, high);
    widths.i[p] = width;
    Floats from = floats_within((to_floats(low) - (0.5f + fraction)) * inverse, 24);
    Floats to = floats_within((to_floats(high) + (0.5f - fraction)) * inverse, 24);
    Floats below = logistic(from), upto = logistic(to), mass = magnitudes(upto - below) + 1e-9f;
    slopes.f[p] = (from * below * (1 - below) - to * upto * (1 - upto)) / mass;
    masses.f[p] = mass * density;
    Floats of_bin = (mass + TUNE(5, 3e-4f)) * (to_floats(width) / to_floats(all | (is_exact & 1)));
    Floats of_exact = floats_if(exact != NOWHERE, masses.f[p] + distribution->excess.f[p]);
    FOR_EACH (c, CONTEXTS) offsets.f[p] += distribution->offsets[expected->rows[c]].f[p];
    weights.f[p] =
        (Floats)choose(is_exact, (Ints)of_exact, (Ints)of_bin) * fine_exp2(floats_within(offsets.f[p], 30));
  }
  float share = 1 / lanes_sum(&weights);
  Lanes sizes, ends;
  FOR_PARTS (p) ends.i[p] = sizes.i[p] = to_ints(weights.f[p] * (share * ((1 << CHANCE_BITS) - 64))) + 1;
  lanes_accumulate(&ends);

  int64_t distance = decoding ? 0 : (*change - centre) >> shift;
  int32_t point =
      decoding ? (int32_t)coder_peek(coder, CHANCE_BITS) : (int32_t)MAX(MIN(distance, 1 << 27), -(1 << 27));
  uint32_t passed = 0;
  FOR_PARTS (p) passed |= element_bits(decoding ? ends.i[p] <= point : highs.i[p] < point) << p * WIDTH;
  int symbol = __builtin_popcount(passed & (decoding ? 0x7FFF : (1 << LAST_BIN) - 1));
  if (!decoding)
    for (int i = EXACTS - 1; i >= 0; i--) symbol = *change == expected->exacts[i] ? FIRST_EXACT + i : symbol;
  code_interval(coder, ends.lane[symbol] - sizes.lane[symbol], sizes.lane[symbol], CHANCE_BITS, decoding);

  Outcome outcome = {symbol, slopes.real[symbol], 1};
  if (symbol >= FIRST_EXACT) {
    *change = expected->exacts[symbol - FIRST_EXACT];
    outcome.share = masses.real[symbol] / (masses.real[symbol] + distribution->excess.real[symbol]);
  } else {
    if (UNLIKELY(symbol == 0)) {
      distance = highs.lane[0] - code_tail(coding, expected, shift, highs.lane[0] - distance);
    } else if (UNLIKELY(symbol == LAST_BIN)) {
      distance = lows.lane[LAST_BIN] + code_tail(coding, expected, shift, distance - lows.lane[LAST_BIN]);
    } else {
      distance = code_within_bin(coder, lows.lane[symbol], widths.lane[symbol], taken, point);
    }
    *change =
        centre + (((uint64_t)distance << shift) | code_bits(coder, decoding ? 0 : *change - centre, shift));
  }

  float rate = TUNE(6, 0.004f) + TUNE(7, 0.5f) * __builtin_sqrtf(expected->youth),
        pace = TUNE(8, 0.004f) + expected->youth * 0.5f;
  FOR_PARTS (p) {
    Ints hit = LANE_INDEX.i[p] == symbol;
    Floats step = (floats_if(hit, floats(1)) - weights.f[p] * share) * rate;
    FOR_EACH (c, CONTEXTS) distribution->offsets[expected->rows[c]].f[p] += step;
    Floats *excess = &distribution->excess.f[p];
    *excess +=
        floats_if(lows.i[p] != NOWHERE, (floats_if(hit, floats(1 - outcome.share)) + 1e-6f - *excess) * pace);
  }
  return outcome;
}
