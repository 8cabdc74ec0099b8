// Mixes predictions into one chance: a weighted sum of their log-odds, whose weights learn by gradient
// descent.
//
// The best weights depend on the situation, so they are a sum of several sets, one from each bank. A bank has
// a set for each value of its selector, such as the longest match's length. That is both faster and better
// than a second layer over a neuron for each bank. A set learns more slowly as its errors add up.
//
//   mixers  How many banks there are.
#pragma once

#include "logistic.h"
#include "weights.h"

enum { MOST_BANKS = 12, MOST_VECTORS = 10 };
enum { TRAINED_BANKS = 3 };  // the first ones have few sets, and starting weights for them

typedef struct {
  int vectors;  // of inputs
  Lanes *sets[MOST_BANKS];
  float *ages[MOST_BANKS];  // grow with the errors, and slow the learning
} Mixer;

// One decision.
typedef struct {
  Lanes inputs[MOST_VECTORS];
  uint32_t selectors[MOST_BANKS];
} Mixing;

// `sizes` has the count of each bank's sets.
static void mixer_init(Mixer *mixer, Pool *pool, int banks, int vectors, const int *sizes) {
  mixer->vectors = vectors;
  size_t total = 0;
  FOR_EACH (i, banks) total += sizes[i];
  Lanes *sets = pool_table(pool, total * (vectors * sizeof(Lanes) + sizeof(float)));
  float *ages = (float *)(sets + total * vectors);
  FOR_EACH (i, banks) {
    mixer->sets[i] = sets;
    mixer->ages[i] = ages;
    sets += sizes[i] * vectors;
    ages += sizes[i];
  }
  FOR_EACH (i, sizes[0] * vectors)
    FOR_PARTS (p) mixer->sets[0][i].f[p] = floats(0.25f / vectors);
}

static void mixer_visit_weights(Mixer *mixer, Weights *weights, const int *sizes) {
  FOR_EACH (i, TRAINED_BANKS) {
    weights->visit(weights, mixer->sets[i], sizes[i] * mixer->vectors * LANES, 1.f / 1024);
    FOR_EACH (set, sizes[i]) mixer->ages[i][set] = 100;
  }
}

INLINE void mixer_prefetch(const Mixer *mixer, int bank, uint32_t selector, int vectors) {
  FOR_EACH (i, vectors) __builtin_prefetch(mixer->sets[bank] + selector * vectors + i);
}

INLINE float mixer_predict(const Mixer *mixer, const Mixing *mixing, int banks, int vectors) {
  Lanes sums[MOST_VECTORS];
  _Pragma("GCC unroll 4") FOR_EACH (i, vectors) {
    sums[i] = mixer->sets[banks - 1][mixing->selectors[banks - 1] * vectors + i];
    // The first selectors are the last to be known.
    _Pragma("GCC unroll 4") for (int bank = banks - 2; bank >= 0; bank--) FOR_PARTS (p) sums[i].f[p] +=
        mixer->sets[bank][mixing->selectors[bank] * vectors + i].f[p];
  }
  return squash(weighted_odds(sums, mixing->inputs, vectors))[0];
}

INLINE void mixer_update(Mixer *mixer, const Mixing *mixing, int banks, int vectors, float error) {
  float share = error * (1.f / (banks * vectors)), boost = 24.f / vectors;
  _Pragma("GCC unroll 4") FOR_EACH (bank, banks) {
    uint32_t set = mixing->selectors[bank];
    float *age = &mixer->ages[bank][set];
    add_scaled((float *)(mixer->sets[bank] + set * vectors), (const float *)mixing->inputs,
               share * (0.003f + boost / (*age + 100)), vectors * LANES);
    *age += error * error * 4;
  }
}
