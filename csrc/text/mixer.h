// Mixes predictions in two layers. Each neuron of the first has many sets of weights, and a selector picks
// one for the situation. The second layer weighs the neurons.
#pragma once

#include "logistic.h"
#include "weights.h"

enum { MOST_NEURONS = 12, MOST_VECTORS = 10, FINAL_SETS = 512 };
enum { TRAINED_NEURONS = 2 };  // the first ones have few sets, and starting weights for them

typedef struct {
  int neurons, vectors;  // of inputs
  Lanes *sets[MOST_NEURONS];
  float *ages[MOST_NEURONS];  // grow with the errors, and slow the learning; 0 for a set without weights
  Quad final[FINAL_SETS][MOST_NEURONS / 4];
} Mixer;

// One decision.
typedef struct {
  Lanes inputs[MOST_VECTORS];
  uint32_t selectors[MOST_NEURONS], final_selector;
  Lanes *weights[MOST_NEURONS];
  Quad odds[MOST_NEURONS / 4];
  float chance;
} Mixing;

// `sizes` has the count of each neuron's sets.
static void mixer_init(Mixer *mixer, Pool *pool, int neurons, int vectors, const int *sizes) {
  mixer->neurons = neurons;
  mixer->vectors = vectors;
  size_t total = 0;
  FOR_EACH (i, neurons) total += sizes[i];
  Lanes *sets = pool_table(pool, total * (vectors * sizeof(Lanes) + sizeof(float)));
  float *ages = (float *)(sets + total * vectors);
  FOR_EACH (i, neurons) {
    mixer->sets[i] = sets;
    mixer->ages[i] = ages;
    sets += sizes[i] * vectors;
    ages += sizes[i];
  }
  FOR_EACH (set, sizes[0] + sizes[1]) {
    mixer->ages[0][set] = 1;
    FOR_EACH (i, vectors)
      FOR_PARTS (p) mixer->sets[0][set * vectors + i].f[p] = floats(0.25f / vectors);
  }
  FOR_EACH (set, FINAL_SETS)
    FOR_EACH (i, neurons / 4) mixer->final[set][i] += 1.f / neurons;
}

static void mixer_carry(Mixer *mixer, Weights *weights, const int *sizes) {
  FOR_EACH (i, TRAINED_NEURONS) {
    weights_carry(weights, mixer->sets[i], sizes[i] * mixer->vectors * LANES, 1.f / 1024);
    FOR_EACH (set, sizes[i]) mixer->ages[i][set] = 100;
  }
  weights_carry(weights, mixer->final, sizeof mixer->final / sizeof(float), 1.f / 1024);
}

INLINE void mixer_prefetch(const Mixer *mixer, const Mixing *mixing, int neuron, int vectors) {
  FOR_EACH (i, vectors) __builtin_prefetch(mixer->sets[neuron] + mixing->selectors[neuron] * vectors + i);
}

INLINE float mixer_predict(Mixer *mixer, Mixing *mixing, int vectors) {
  Quad sum = {0};
  FOR_EACH (group, mixer->neurons / 4) {
    Quad sums[4];
    _Pragma("GCC unroll 4") FOR_EACH (k, 4) {
      int i = 4 * group + k;
      Lanes *weights = mixing->weights[i] = mixer->sets[i] + mixing->selectors[i] * vectors;
      float *age = &mixer->ages[i][mixing->selectors[i]];
      if (UNLIKELY(!*age)) {  // a new set starts from what the first neuron knows
        memcpy(weights, mixing->weights[0], vectors * sizeof(Lanes));
        *age = 3;
      }
      sums[k] = dot(weights, mixing->inputs, vectors);
    }
    mixing->odds[group] = quad_within(quad_totals(sums), MOST_ODDS);
    sum += mixing->odds[group] * mixer->final[mixing->final_selector][group];
  }
  return mixing->chance = squash(quad_within(quad_total(sum), MOST_ODDS))[0];
}

INLINE void mixer_update(Mixer *mixer, const Mixing *mixing, int vectors, bool bit) {
  float error = bit - mixing->chance;
  if (error * error < 2e-6f) return;
  float final_rate = 0.008f / mixer->neurons, least_rate = 0.007f / vectors;
  FOR_EACH (group, mixer->neurons / 4) {
    mixer->final[mixing->final_selector][group] += mixing->odds[group] * (error * final_rate);
    Quad errors = (float)bit - squash(mixing->odds[group]), ages;
    FOR_EACH (k, 4) ages[k] = mixer->ages[4 * group + k][mixing->selectors[4 * group + k]];
    Quad steps = errors * (least_rate + 0.85f / (ages + 100));
    ages += errors * errors * 4;
    _Pragma("GCC unroll 4") FOR_EACH (k, 4) {
      mixer->ages[4 * group + k][mixing->selectors[4 * group + k]] = ages[k];
      add_scaled(mixing->weights[4 * group + k], mixing->inputs, steps[k], vectors);
    }
  }
}
