// Predicts a channel's next change in two stages. Least squares weighs its last changes and those of other
// channels, over a short memory and a long one. What that leaves is predicted from the matched frame, and by
// a long filter that picks up tones and echoes.
#pragma once

#include "least_squares.h"
#include "series.h"

enum { SHORT_MEMORY, LONG_MEMORY, MEMORIES, KEPT_CHANGES = 64 };

// The inputs of the second stage.
enum { ECHO_BEFORE, ECHO_AT, ECHO_AFTER, ECHO_FILTER };

typedef struct {
  Moments moments[MEMORIES];
  Terms fits[MEMORIES], weights;  // the last is a blend of the two
  Quad echo_products, echo_squares, echo_weights;
  float blend_product, blend_square, blend;
  float filter_energy;
  uint32_t unfitted[MEMORIES];  // samples since each fit
  uint32_t filter_rest;         // frames for which the long filter stays off, as it did not help
  float filter_gain;
} Predictor;

// The inputs that are known for a whole frame ahead: other channels, then older changes of this one.
INLINE void gather_outside(Terms *samples, const Trace *others, int other_count, uint32_t at,
                           const float *changes) {
  Lanes inputs[LANES], rows[LANES];
  int count = 0;
  FOR_EACH (i, other_count) {
    inputs[count++] = load_lanes(others[i].changes + at);
    inputs[count++] = load_lanes(others[i].levels + at);
    if (i >= 2) continue;
    inputs[count++] = load_lanes(others[i].changes + at - 1);
    inputs[count++] = load_lanes(others[i].changes + at + 1);
  }
  for (int lag = FRAME; count < LANES - 1; lag++) inputs[count++] = load_lanes(changes - lag);
  inputs[count] = (Lanes){0};
  transpose(rows, inputs);
  FOR_LANES (i) samples[i].halves[1] = rows[i];
}

// `recent` has the last 16 changes. The oldest gives way to the level.
INLINE float first_guess(const Predictor *predictor, Terms *sample, Lanes recent, float level) {
  set_lane(&recent, 0, level);
  sample->halves[0] = recent;
  Lanes products;
  FOR_PARTS (p)
    products.f[p] = recent.f[p] * predictor->weights.halves[0].f[p] +
                    sample->halves[1].f[p] * predictor->weights.halves[1].f[p];
  return within(lanes_sum(&products), -4e18f, 4e18f);
}

INLINE float next_level(float level, float change) { return (level + change) * TUNE(9, 0.99f) + 1e-9f; }

static void fit_predictor(Predictor *predictor, int memory, int other_count) {
  Terms doubts;
  int outside = 2 * other_count + 2 * MIN(other_count, 2);
  FOR_LANES (i) {
    doubts.terms[i] = TUNE(10, 1.f) * (i ? LANES - i : 2);
    doubts.terms[LANES + i] = i < outside ? TUNE(11, 3.f) : TUNE(10, 1.f) * (LANES + i - outside);
  }
  solve_moments(&predictor->moments[memory], &doubts, &predictor->fits[memory]);
  predictor->unfitted[memory] = 0;
}

// Learns from a frame's samples, each with its target and scaled by its weight. `age` counts all before.
static void predictor_learn(Predictor *predictor, const Terms *samples, int count, int other_count,
                            uint32_t refit, uint64_t age) {
  Terms apart;
  FOR_EACH (i, TERMS)
    apart.terms[i] = predictor->fits[SHORT_MEMORY].terms[i] - predictor->fits[LONG_MEMORY].terms[i];
  Moments more;
  moments_of(&more, samples, count);
  float product = 0, square = 0;
  FOR_EACH (i, count) {
    float difference = within(dot(samples[i].terms, apart.terms, TERMS), -100, 100);
    float error = samples[i].terms[TARGET] - dot(samples[i].terms, predictor->fits[LONG_MEMORY].terms, TERMS);
    product += difference * within(error, -100, 100);
    square += difference * difference;
  }
  float kept = 1 - count * TUNE(12, 0.002f);
  predictor->blend_product = predictor->blend_product * kept + product + 1e-12f;
  predictor->blend_square = predictor->blend_square * kept + square + 1e-12f;
  float blend = within(predictor->blend_product / (predictor->blend_square + 1), 0, 1);

  moments_add(&predictor->moments[SHORT_MEMORY], &more, 1 - count * TUNE(13, 0.008f));
  moments_add(&predictor->moments[LONG_MEMORY], &more, 1 - count * TUNE(14, 0.00008f));
  uint32_t waits[MEMORIES] = {blend > TUNE(15, 0.3f) ? refit : 4 * refit, 16 * refit};
  FOR_EACH (memory, MEMORIES)
    if ((predictor->unfitted[memory] += count) >= MIN(waits[memory], age / 8))
      fit_predictor(predictor, memory, other_count);
  FOR_EACH (i, TERMS) {
    float steady = predictor->fits[LONG_MEMORY].terms[i];
    predictor->weights.terms[i] = steady + blend * (predictor->fits[SHORT_MEMORY].terms[i] - steady);
  }
}

// Each input gets the weight that best explains what the others leave. All is in units of the spread.
INLINE void echoes_learn(Predictor *predictor, Quad inputs, float error) {
  Quad kept = 1 - (Quad)((inputs != 0) & (__typeof__(inputs != 0))(Quad){TUNE(16, 0.003f), TUNE(16, 0.003f),
                                                                         TUNE(16, 0.003f), 0.002f});
  predictor->echo_products =
      predictor->echo_products * kept + inputs * (error + predictor->echo_weights * inputs);
  predictor->echo_squares = predictor->echo_squares * kept + inputs * inputs;
  predictor->echo_weights = predictor->echo_products / (predictor->echo_squares + 20);
}
