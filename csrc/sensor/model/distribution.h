// Codes a change, given its expected value and the scale of its error, as one of 16 symbols.
//
// Thirteen are bins around the guess, whose widths grow with the scale. They take their chances from a bell
// curve with exponential tails, and the place within a bin is sent plain. Three stand for values that real
// sensors hit exactly: no change, the last change again, and back to the value before. Real errors follow no
// curve, so seven contexts, such as the last symbol and the scale, each add a learned offset to the logarithm
// of every symbol's chance.
#pragma once

#include "sensor/coding.h"
#include "sensor/lane_math.h"

enum { CENTRE_BIN = 6, LAST_BIN = 12, FIRST_EXACT = 13, EXACTS = 3, CHANCE_BITS = 20, BIN_REACH_BITS = 18 };
enum { NOWHERE = 1 << 29, VALUE_ROWS = 16 };

// Where each context's rows start.
enum {
  BY_SCALE = 0,
  BY_SYMBOL = BY_SCALE + 14,
  BY_HISTORY = BY_SYMBOL + 16,
  BY_GUESS = BY_HISTORY + 8,
  BY_OTHERS = BY_GUESS + 13,
  BY_QUIET = BY_OTHERS + 12,
  BY_VALUE = BY_QUIET + 16,
  CONTEXT_ROWS = BY_VALUE + VALUE_ROWS,
  CONTEXTS = 7
};

typedef struct {
  Lanes offsets[CONTEXT_ROWS];  // to the logarithm of each symbol's chance
  Lanes excess;  // the chance beyond what the bell gives. That of the exact symbols is learned.
} Distribution;

typedef struct {
  float guess, scale;
  int64_t origin;  // what `guess` counts from
  int64_t exacts[EXACTS];
  int rows[CONTEXTS];
  float rate, excess_rate;  // of learning, for the offsets and for the excess
  uint32_t context;
} Expectation;

typedef struct {
  int symbol;
  float slope,
      share;  // how much likelier a larger scale would have made it, and how far it came from the bell
} Outcome;

static void distribution_init(Distribution *distribution) {
  FOR_LANES (i) distribution->excess.real[i] = i >= FIRST_EXACT ? 0.03f : i % LAST_BIN ? 3e-4f : 2e-3f;
}

// Codes which of a bin's values it is. `taken` has those of the exact symbols, which it cannot be.
INLINE int32_t code_within_bin(Coder *coder, int32_t low, int32_t width, const int32_t *taken, int32_t value,
                               bool decoding) {
  int32_t place = value - low;
  FOR_EACH (i, decoding ? 0 : EXACTS) place -= (taken[i] >= low) & (taken[i] < value);
  place = width > 1 ? code_below(coder, place, width, decoding) : 0;
  if (!decoding) return value;
  int32_t least = MIN(taken[0], MIN(taken[1], taken[2])), most = MAX(taken[0], MAX(taken[1], taken[2]));
  int32_t rising[EXACTS] = {least, taken[0] ^ taken[1] ^ taken[2] ^ least ^ most, most};
  value = low + place;
  FOR_EACH (i, EXACTS) value += (rising[i] >= low) & (rising[i] <= value);
  return value;
}

OUTLINE uint64_t code_tail(Coding *coding, uint32_t context, float scale, int shift, uint64_t distance) {
  int plain = MAX(bit_length((uint64_t)scale >> shift) - 1, 0);
  uint64_t high =
      code_by_length(coding, ABOUT_TAIL, hash_pair(context, MIN(plain, 8) / 2), distance >> plain);
  return high << plain | code_bits(coding->coder, distance, plain);
}

// Each symbol's values, counted from the centre, and its chance.
typedef struct {
  int64_t centre;
  int shift;  // the low bits of a very wide distribution are sent as they are
  int32_t taken[EXACTS];
  Lanes lows, highs, widths;
  Lanes weights, of_bell;  // the chances before they are scaled, and the part that is not an excess
  Lanes stretches;         // how fast the bell's logarithm there grows with that of the scale
} Symbols;

// The fall of the bell at `z` scales, in bits, is a parabola that goes on as a line.
INLINE Floats bell_bend(Floats z) { return (Floats)at_most((Ints)z, ((Ints)floats(2.4f))[0]); }
INLINE Floats bell_fall(Floats z) { return bell_bend(z) * 0.3f * (z + z - bell_bend(z)); }

INLINE void lay_symbols(const Distribution *distribution, const Expectation *expected, Symbols *symbols) {
  // How far the near and the far edge of each bin lie from the centre: in scales, but at least so many
  // values. The outer bins go on without end, but weigh as much as this.
  static const Lanes NEAR = {
      .real = {7.5f, 4.8f, 3.3f, 2.2f, 1.25f, .4f, .4f, .4f, 1.25f, 2.2f, 3.3f, 4.8f, 7.5f}};
  static const Lanes FAR = {
      .real = {9, 7.5f, 4.8f, 3.3f, 2.2f, 1.25f, .4f, 1.25f, 2.2f, 3.3f, 4.8f, 7.5f, 9}};
  static const Lanes LEAST_NEAR = {.lane = {5, 4, 3, 2, 1, 0, 0, 0, 1, 2, 3, 4, 5}};
  static const Lanes LEAST_FAR = {.lane = {9, 5, 4, 3, 2, 1, 0, 1, 2, 3, 4, 5, 9}};

  int64_t whole = (int64_t)(expected->guess + __builtin_copysignf(0.5f, expected->guess));
  float scale = expected->scale, fraction = expected->guess - (float)whole, density = 1;
  symbols->centre = expected->origin + whole;
  symbols->shift = 0;
  if (UNLIKELY(scale > 1 << BIN_REACH_BITS)) {
    symbols->shift = bit_length((uint64_t)scale) - BIN_REACH_BITS;
    density = 1 / (float)(1ull << symbols->shift);
    scale *= density;
  }
  int32_t places[EXACTS];
  const int64_t *exacts = expected->exacts;
  FOR_EACH (i, EXACTS) {
    int64_t distance = (exacts[i] - symbols->centre) >> symbols->shift;
    int32_t repeated = -((i > 0 && exacts[i] == exacts[0]) | (i > 1 && exacts[i] == exacts[1]));
    places[i] = ((int32_t)MAX(MIN(distance, NOWHERE - 1), -NOWHERE) & ~repeated) | (NOWHERE & repeated);
    symbols->taken[i] = UNLIKELY(symbols->shift) ? NOWHERE : places[i];
  }
  float inverse = 1 / scale, area = MAX(4.1f * scale, 1);
  Floats peak = bell_fall(floats(magnitude(fraction) * inverse));
  FOR_PARTS (p) {
    Ints index = LANE_INDEX.i[p], is_exact = index >= FIRST_EXACT;
    Floats offset = distribution->offsets[expected->rows[0]].f[p];
    _Pragma("GCC unroll 8") for (int c = 1; c < CONTEXTS; c++) offset +=
        distribution->offsets[expected->rows[c]].f[p];
    Floats bent = quick_exp2(floats_within(offset, 30));

    Ints near = ints_max(to_ints(NEAR.f[p] * scale), LEAST_NEAR.i[p]);
    Ints far = ints_max(to_ints(FAR.f[p] * scale), LEAST_FAR.i[p]);
    Ints low = choose(index <= CENTRE_BIN, -far, near + 1), high = choose(index < CENTRE_BIN, -near - 1, far);
    Ints width = high - low + 1;
    FOR_EACH (i, EXACTS) width += (low <= symbols->taken[i]) & (high >= symbols->taken[i]);
    Ints exact = choose(index == FIRST_EXACT, ints(places[0]),
                        choose(index == FIRST_EXACT + 1, ints(places[1]), ints(places[2])));
    symbols->lows.i[p] = choose(is_exact, exact, low);
    symbols->highs.i[p] = high;
    symbols->widths.i[p] = width;

    Floats z =
        magnitudes(to_floats(choose(is_exact, exact + exact, low + high)) - 2 * fraction) * (0.5f * inverse);
    Ints is_used = choose(is_exact, exact != NOWHERE, width > 0);
    Floats values =
        floats_if(is_used, (Floats)choose(is_exact, (Ints)floats(density), (Ints)to_floats(width))) * bent;
    Floats excess = floats_if(is_used, distribution->excess.f[p] * area) * bent;
    symbols->of_bell.f[p] = quick_exp2(floats_within(peak - bell_fall(z), 50)) * values;
    symbols->weights.f[p] = symbols->of_bell.f[p] + excess;
    symbols->stretches.f[p] = 0.416f * bell_bend(z) * z;
  }
}

INLINE Outcome distribution_learn(Distribution *distribution, const Expectation *expected,
                                  const Symbols *symbols, int symbol, float unit) {
  Outcome outcome = {symbol, symbols->stretches.real[symbol] - 1, 1};
  if (expected->scale < 1.4f) {  // the bell then covers too few values for its area to follow its scale
    float usual =
        dot(symbols->stretches.real, symbols->of_bell.real, LANES) / (lanes_sum(&symbols->of_bell) + 1e-30f);
    outcome.slope = symbols->stretches.real[symbol] - usual;
  }
  if (symbol >= FIRST_EXACT)
    outcome.share = symbols->of_bell.real[symbol] / (symbols->weights.real[symbol] + 1e-30f);
  FOR_PARTS (p) {
    Ints hit = LANE_INDEX.i[p] == symbol;
    Floats step = floats_if(hit, floats(expected->rate)) - symbols->weights.f[p] * (unit * expected->rate);
    _Pragma("GCC unroll 8") FOR_EACH (c, CONTEXTS) distribution->offsets[expected->rows[c]].f[p] += step;
    Floats *excess = &distribution->excess.f[p];
    Ints is_offered = (LANE_INDEX.i[p] >= FIRST_EXACT) & (symbols->lows.i[p] != NOWHERE);
    *excess += floats_if(
        is_offered, (floats_if(hit, floats(1 - outcome.share)) + 1e-6f - *excess) * expected->excess_rate);
  }
  return outcome;
}

INLINE Outcome code_change(Coding *coding, Distribution *distribution, const Expectation *expected,
                           int64_t *change, bool decoding) {
  Coder *coder = coding->lanes.coders;
  int32_t point = decoding ? coder_peek(coder, CHANCE_BITS) : 0;
  Symbols symbols;
  lay_symbols(distribution, expected, &symbols);
  float unit = 1 / lanes_sum(&symbols.weights);
  Lanes sizes, ends;
  FOR_PARTS (p)
    ends.i[p] = sizes.i[p] = to_ints(symbols.weights.f[p] * (float)((1 << CHANCE_BITS) - 64) * unit) + 1;
  lanes_accumulate(&ends);

  int64_t distance = decoding ? 0 : (*change - symbols.centre) >> symbols.shift;
  if (!decoding) point = MAX(MIN(distance, NOWHERE), -NOWHERE);
  uint32_t passed = 0;
  FOR_PARTS (p)
    passed |= element_bits(decoding ? ends.i[p] <= point : symbols.highs.i[p] < point) << p * WIDTH;
  int symbol = __builtin_popcount(passed & ((1 << (decoding ? LANES - 1 : LAST_BIN)) - 1));
  for (int i = decoding ? -1 : EXACTS - 1; i >= 0; i--)
    symbol = *change == expected->exacts[i] ? FIRST_EXACT + i : symbol;
  code_interval(coder, ends.lane[symbol] - sizes.lane[symbol], sizes.lane[symbol], CHANCE_BITS, decoding);

  if (symbol >= FIRST_EXACT) {
    if (decoding) *change = expected->exacts[symbol - FIRST_EXACT];
  } else {
    if (UNLIKELY(symbol == 0)) {
      distance = symbols.highs.lane[0] - code_tail(coding, expected->context, expected->scale, symbols.shift,
                                                   symbols.highs.lane[0] - distance);
    } else if (UNLIKELY(symbol == LAST_BIN)) {
      distance =
          symbols.lows.lane[LAST_BIN] + code_tail(coding, expected->context, expected->scale, symbols.shift,
                                                  distance - symbols.lows.lane[LAST_BIN]);
    } else {
      distance = code_within_bin(coder, symbols.lows.lane[symbol], symbols.widths.lane[symbol], symbols.taken,
                                 point, decoding);
    }
    if (UNLIKELY(symbols.shift))
      distance = (uint64_t)distance << symbols.shift |
                 code_bits(coder, decoding ? 0 : *change - symbols.centre, symbols.shift);
    if (decoding) *change = symbols.centre + distance;
  }
  return distribution_learn(distribution, expected, &symbols, symbol, unit);
}
