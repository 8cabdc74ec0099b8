// Weighted least squares over 31 inputs. Unlike a gradient method it needs only a few dozen samples, however
// alike the inputs are, and so finds exact relations between channels.
#pragma once

#include "sensor/lane_math.h"

enum { TERMS = 2 * LANES, TARGET = TERMS - 1 };

// The inputs of one sample, and last what they predict.
typedef union {
  Lanes halves[2];
  float terms[TERMS];
} Terms;

// The sums of products of terms. It is symmetric, so the last rows have only their second half.
typedef struct {
  Terms first[LANES];
  Lanes last[LANES];
} Moments;

// Of samples that are already scaled by their weight.
OUTLINE void moments_of(Moments *restrict moments, const Terms *restrict samples, int count) {
  enum { ROWS = 8 / PARTS };
  for (int row = 0; row < LANES; row += ROWS) {
    Lanes sums[ROWS][3] = {0};
    FOR_EACH (i, count) _Pragma("GCC unroll 8") FOR_EACH (r, ROWS) FOR_PARTS (p) {
        float first = samples[i].terms[row + r], last = samples[i].terms[LANES + row + r];
        sums[r][0].f[p] += samples[i].halves[0].f[p] * first;
        sums[r][1].f[p] += samples[i].halves[1].f[p] * first;
        sums[r][2].f[p] += samples[i].halves[1].f[p] * last;
      }
    _Pragma("GCC unroll 8") FOR_EACH (r, ROWS) {
      moments->first[row + r] = (Terms){{sums[r][0], sums[r][1]}};
      moments->last[row + r] = sums[r][2];
    }
  }
}

INLINE void moments_add(Moments *restrict moments, const Moments *restrict more, float kept) {
  Floats *sums = (Floats *)moments;
  // The small term keeps the sums of idle inputs clear of denormals.
  FOR_EACH (i, sizeof *moments / sizeof *sums)
    sums[i] = sums[i] * kept + (((const Floats *)more)[i] + 1e-15f);
}

INLINE float *moment(Moments *moments, int row, int column) {
  return row < LANES ? &moments->first[row].terms[column]
                     : &moments->last[row - LANES].real[column & (LANES - 1)];
}

// `ridges` holds each weight towards 0, with the force of about so many samples.
OUTLINE void solve_moments(const Moments *moments, const Terms *ridges, Terms *weights) {
  Moments left = *moments;
  float inverses[TERMS], target = *moment(&left, TARGET, TARGET) + 1e-6f;
  Terms floors;
  FOR_EACH (i, TARGET) {
    float *diagonal = moment(&left, i, i);
    floors.terms[i] = *diagonal * 1e-6f + 1e-9f;
    *diagonal += *diagonal * (ridges->terms[i] / target + 2e-7f);
  }
  FOR_EACH (i, TARGET) {
    float pivot = *moment(&left, i, i), inverse = inverses[i] = pivot > floors.terms[i] ? 1 / pivot : 0;
    if (!inverse) continue;
    Terms row, factors;
    row.halves[0] = left.first[i % LANES].halves[0];
    row.halves[1] = i < LANES ? left.first[i].halves[1] : left.last[i - LANES];
    FOR_EACH (half, 2)
      FOR_PARTS (p) factors.halves[half].f[p] = row.halves[half].f[p] * inverse;
    for (int below = i + 1; below < LANES; below++)
      FOR_EACH (half, 2)
        FOR_PARTS (p)
          left.first[below].halves[half].f[p] -= factors.halves[half].f[p] * *moment(&left, i, below);
    for (int below = MAX(i + 1, LANES); below < TARGET; below++)
      FOR_PARTS (p) left.last[below - LANES].f[p] -= factors.halves[1].f[p] * *moment(&left, i, below);
  }
  float rests[TERMS];
  FOR_EACH (i, TARGET) rests[i] = *moment(&left, i, TARGET);
  weights->terms[TARGET] = 0;
  for (int i = TARGET - 1; i >= 0; i--) {
    float weight = rests[i] * inverses[i];
    weights->terms[i] = weight = magnitude(weight) < 1e9f ? weight : 0;
    FOR_EACH (above, weight ? i : 0) rests[above] -= *moment(&left, above, i) * weight;
  }
}
