// Replaces stretches of a signal by earlier ones that sound alike. Every Hann window of 256 samples, at steps
// of 128, keeps its FFT magnitudes: their root-mean-square difference, scaled to the unit of the samples,
// stays within the bound. Samples that are each within the bound meet that by themselves.
#pragma once

#include "sensor/numbers.h"

enum { WINDOW = 256, HOP = WINDOW / 2, MOST_HOPS_BACK = 6 };

typedef struct {
  double cosines[WINDOW];
} CosineTable;

// By halving an angle, since libm differs between machines.
static void cosine_table_init(CosineTable *table) {
  double cosine = 0, sine = 1, x = 1, y = 0;
  for (int parts = 4; parts < WINDOW; parts *= 2)
    cosine = __builtin_sqrt((1 + cosine) / 2), sine /= 2 * cosine;
  FOR_EACH (i, WINDOW) {
    table->cosines[i] = x;
    x = x * cosine - y * sine;
    y = y * cosine + table->cosines[i] * sine;
  }
}

// In the order of reversed bits, which serves for comparing.
OUTLINE void find_magnitudes(const CosineTable *table, const double *samples, double *magnitudes) {
  double real[WINDOW], imaginary[WINDOW] = {0};
  FOR_EACH (i, WINDOW) real[i] = samples[i] * (1 - table->cosines[i]) / 2;
  for (int half = WINDOW / 2; half; half /= 2)
    for (int start = 0; start < WINDOW; start += 2 * half)
      for (int i = start, turn = 0; i < start + half; i++, turn += WINDOW / 2 / half) {
        double cosine = table->cosines[turn], sine = table->cosines[turn + WINDOW / 4];
        double x = real[i] - real[i + half], y = imaginary[i] - imaginary[i + half];
        real[i] += real[i + half], imaginary[i] += imaginary[i + half];
        real[i + half] = x * cosine - y * sine, imaginary[i + half] = x * sine + y * cosine;
      }
  FOR_EACH (i, WINDOW) magnitudes[i] = __builtin_sqrt(real[i] * real[i] + imaginary[i] * imaginary[i]);
}

static bool sounds_alike(const CosineTable *table, const double *samples, const double *wanted,
                         double error) {
  double magnitudes[WINDOW], sum = 0, window_squares = 3. / 8 * WINDOW;
  find_magnitudes(table, samples, magnitudes);
  FOR_EACH (i, WINDOW) sum += (magnitudes[i] - wanted[i]) / error * ((magnitudes[i] - wanted[i]) / error);
  return sum <= 0.9999 * WINDOW * window_squares;
}

// The lag from which a copy joins on most smoothly.
static uint32_t smoothest_lag(const double *original, const double *restored, uint32_t reach) {
  uint32_t best = HOP;
  double least = __builtin_inf();
  for (uint32_t lag = HOP; lag <= reach; lag++) {
    double sum = 0;
    for (int i = 0; i < HOP && sum < least; i += 5)
      sum += (original[i] - restored[i - (int)lag]) * (original[i] - restored[i - (int)lag]);
    if (sum < least) least = sum, best = lag;
  }
  return best;
}

// Changes `restored`, and gives each sample the lag that it was copied from, or leaves its 0.
// `first` is where a window starts.
static void copy_similar(const double *original, double *restored, uint32_t count, uint32_t first,
                         uint32_t history, double error, uint16_t *lags) {
  CosineTable table;
  cosine_table_init(&table);
  uint32_t last = 0;
  for (uint32_t start = first + HOP; start + WINDOW <= count; start += HOP) {
    uint32_t reach = MIN(start, history);
    double own[HOP], before[WINDOW], after[WINDOW];
    memcpy(own, restored + start, sizeof own);
    find_magnitudes(&table, original + start - HOP, before);
    find_magnitudes(&table, original + start, after);
    uint32_t found = 0;
    for (uint32_t attempt = !last; attempt < 2 + MOST_HOPS_BACK && !found; attempt++) {
      uint32_t lag = attempt > 1 ? (attempt - 1) * HOP
                     : attempt   ? smoothest_lag(original + start, restored + start, reach)
                                 : last;
      if (lag > reach) break;
      memcpy(restored + start, restored + start - lag, sizeof own);
      if (sounds_alike(&table, restored + start - HOP, before, error) &&
          sounds_alike(&table, restored + start, after, error))
        found = lag;
    }
    if (!found) memcpy(restored + start, own, sizeof own);
    FOR_EACH (i, HOP) lags[start + i] = found;
    last = found;
  }
}
