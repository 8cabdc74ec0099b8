// The fast model's predictor. A change is guessed from the last 8 changes, the level, a constant, and the
// changes of up to 2 other channels. The encoder fits the weights to a sample of each block by least squares,
// and rounds them to 12 fractional bits, so that the decoder needs only integers.
#pragma once

#include "least_squares.h"
#include "series.h"

enum { QUICK_TAPS = 8, QUICK_REFERENCES = 2, WEIGHT_BITS = 12 };

// The inputs: the last changes, the sum of all before them, one, and the changes of other channels.
enum { QUICK_SUM = QUICK_TAPS, QUICK_ONE, QUICK_OTHERS, QUICK_TERMS = QUICK_OTHERS + QUICK_REFERENCES };

typedef struct {
  int64_t weights[QUICK_TERMS];
} QuickFit;

// The part of each guess that does not depend on the channel's own changes.
OUTLINE void guess_outside(const QuickFit *fit, const Trace *others, int other_count, uint32_t count,
                           int64_t *restrict guesses) {
  int64_t constant = fit->weights[QUICK_ONE] + (1 << (WEIGHT_BITS - 1));
  FOR_EACH (i, count) guesses[i] = constant;
  FOR_EACH (other, other_count) {
    int64_t weight = fit->weights[QUICK_OTHERS + other];
    const float *changes = others[other].changes;
    for (uint32_t i = 0; i < count && weight; i += WIDTH) {
      Ints whole = to_ints(floats_within(load_floats(changes + i), 2e9f));
      FOR_EACH (j, WIDTH) guesses[i + j] += weight * whole[j];
    }
  }
}

// Turns the outside guesses into errors. The changes have QUICK_TAPS zeros ahead of them.
OUTLINE void subtract_guesses(QuickFit fit, const int64_t *restrict changes, const int64_t *restrict sums,
                              uint32_t count, int64_t *restrict guesses) {
  FOR_EACH (i, count) {
    int64_t guess = guesses[i] + fit.weights[QUICK_SUM] * sums[i];
    _Pragma("GCC unroll 8") FOR_EACH (tap, QUICK_TAPS) guess +=
        fit.weights[tap] * (changes - QUICK_TAPS + tap)[i];
    guesses[i] = changes[i] - (guess >> WEIGHT_BITS);
  }
}

// Turns errors into changes.
OUTLINE void add_guesses(QuickFit fit, const int64_t *restrict guesses, uint32_t count,
                         int64_t *restrict errors) {
  int64_t sum = 0, last = 0, last_weight = fit.weights[QUICK_TAPS - 1] + fit.weights[QUICK_SUM];
  FOR_EACH (i, count) {
    int64_t guess = guesses[i] + fit.weights[QUICK_SUM] * sum;
    _Pragma("GCC unroll 8") FOR_EACH (tap, QUICK_TAPS - 1) guess +=
        fit.weights[tap] * (errors - QUICK_TAPS + tap)[i];
    __asm__("" : "+r"(guess));  // so that the last change is added last
    sum += last;
    last = errors[i] += (guess + last_weight * last) >> WEIGHT_BITS;
  }
}

static QuickFit fit_series(const int64_t *changes, uint32_t count, const Trace *others, int other_count,
                           int64_t *sums) {
  int64_t sum = 0;
  double mean = 0;
  int stride = MAX(count / 512, MIN(count / 64, 5)) | 1, used = 0;
  FOR_EACH (i, count) sums[i] = sum, sum += changes[i];
  for (uint32_t i = QUICK_TAPS; i < count; i += stride) mean += sums[i], used++;
  mean /= used;
  float usual = 1e-3f;
  for (uint32_t i = QUICK_TAPS; i < count; i += stride) usual += (float)absolute(changes[i]) / used;

  Moments moments = {0}, more;
  for (uint32_t i = QUICK_TAPS; i < count;) {
    Terms samples[LANES] = {0};
    int filled = 0;
    for (; filled < LANES && i < count; i += stride) {
      Terms *sample = &samples[filled++];
      float size = usual;  // loud stretches and spikes must not outweigh the rest
      FOR_EACH (tap, QUICK_TAPS)
        size += magnitude(sample->terms[tap] = changes[(int)i - QUICK_TAPS + tap]) / 2;
      sample->terms[QUICK_SUM] = sums[i] - mean;
      sample->terms[QUICK_ONE] = 1;
      FOR_EACH (other, other_count) sample->terms[QUICK_OTHERS + other] = others[other].changes[i];
      size += magnitude(sample->terms[TARGET] = changes[i]);
      FOR_EACH (half, 2)
        FOR_PARTS (p) sample->halves[half].f[p] = floats_within(sample->halves[half].f[p] * (8 / size), 1e9f);
    }
    moments_of(&more, samples, filled);
    moments_add(&moments, &more, 1);
  }
  Terms weights;
  solve_moments(&moments, &(Terms){0}, &weights);
  QuickFit fit;
  FOR_EACH (i, QUICK_TERMS) fit.weights[i] = rounded(weights.terms[i] * (1 << WEIGHT_BITS));
  fit.weights[QUICK_ONE] -= rounded(fit.weights[QUICK_SUM] * mean);
  return fit;
}

// In 16ths of a bit, roughly.
static uint64_t errors_cost(const int64_t *errors, uint32_t count) {
  uint64_t cost = 0;
  FOR_EACH (i, count) {
    float size = (float)errors[i];
    uint32_t bits;
    size = magnitude(size) + 0.25f;
    memcpy(&bits, &size, sizeof bits);
    cost += bits >> 19;
  }
  return cost;
}

// Returns whether any fit beats none, and then has filled in its errors.
static bool choose_fit(Scratch *scratch, const Series *series, const Trace *others, int other_count,
                       QuickFit *fit, int64_t *restrict errors) {
  enum { FIT_COST = 16 * 200, STEADY_COST = 16 * 60 };
  const int64_t *changes = series->changes;
  uint32_t count = series->count;
  int64_t *sums = TAKE(scratch, int64_t, count);
  FOR_EACH (i, count) sums[i] = changes[i] - changes[i - 1];
  uint64_t plain_cost = errors_cost(changes, count), steady_cost = errors_cost(sums, count) + STEADY_COST;
  *fit = fit_series(changes, count, others, other_count, sums);
  guess_outside(fit, others, other_count, count, errors);
  subtract_guesses(*fit, changes, sums, count, errors);
  uint64_t cost = errors_cost(errors, count) + FIT_COST;
  if (steady_cost < MIN(cost, plain_cost)) {
    *fit = (QuickFit){.weights[QUICK_TAPS - 1] = 1 << WEIGHT_BITS};
    guess_outside(fit, others, 0, count, errors);
    subtract_guesses(*fit, changes, sums, count, errors);
  }
  return MIN(cost, steady_cost) < plain_cost;
}
