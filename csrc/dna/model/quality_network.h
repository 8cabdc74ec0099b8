// The neural network that predicts a quality score.
//
// A context is a hash of up to four features, such as the last two scores. Each context picks a learned
// vector (common/embedding.h). Their sum goes through one or two dense layers, which give a chance for each
// score.
//
//   contexts       Which features each context joins.
//   quality_bits   Each context has 2^n vectors.
//   quality_units  The length of a vector, and the width of the layers.
//   quality_depth  How many dense layers there are.
//   quality_rate   The vectors' rate of learning.
//   quality_every  Once warm, the network learns at one step in so many.
#pragma once

#include "common/embedding.h"
#include "common/softmax.h"
#include "quality_features.h"

enum { SCORES = '~' - '!' + 1, MAX_DEPTH = 2, CONTEXT_FEATURES = 4 };

// Holds no pointers, so that it can be copied.
typedef struct {
  int units, depth, every, warm_up, context_count;
  uint8_t contexts[MAX_CONTEXTS][CONTEXT_FEATURES];
  float rate;
  int32_t rates_by_age[MAX_AGE + 1];
  Schedule schedule;
  Layer layers[MAX_DEPTH];  // the last of `depth` has an output for each score in use
} QualityNetwork;

static void network_init(QualityNetwork *network, const DnaOptions *options) {
  network->units = options->quality_units;
  network->depth = options->quality_depth;
  network->every = options->quality_every;
  network->warm_up = 32768;
  network->rate = options->quality_rate;
  network->context_count = options->context_count;
  memcpy(network->contexts, options->contexts, sizeof network->contexts);
  FOR_EACH (i, network->depth) layer_init(&network->layers[i], network->units, 0, 0, 0);
  if (network->depth == 1) return;
  // The middle layer starts by passing its inputs on, so that the embedding learns from the first step.
  Layer *middle = &network->layers[0];
  layer_init(middle, network->units, network->units, 0.05f, 3);
  FOR_EACH (unit, network->units) *layer_weight(middle, unit, unit) = 1.f;
  layer_round(middle);
}

// Gives a new score its output. Near scores start with like weights, as they turn out to be alike.
static void network_add_score(QualityNetwork *network, int symbol, int score) {
  Layer *last = &network->layers[network->depth - 1];
  last->outputs = (symbol + 4) & -4;
  FOR_EACH (unit, network->units - 1) {
    uint32_t shared = hash_pair(unit, 0), own = hash_pair(unit, (score + 1) << 8);
    float wave = (1.5f + next_random(&shared)) * (unit % 4 + 1) * 0.005f * score + next_random(&shared) + 1.f;
    float phase = wave - (int)wave, triangle = 4.f * MIN(phase, 1.f - phase) - 1.f;
    *layer_weight(last, symbol, unit) = triangle * 0.6f + next_random(&own) * 0.15f;
  }
  // A score that turns up late is a rare one.
  *layer_weight(last, symbol, network->units - 1) = network->schedule.updates > 1000 ? -7.f : 0.f;
  layer_round(last);
}

static void network_set_rates(QualityNetwork *network) {
  // Each layer takes two bits off the errors' scale.
  float rate =
      network->rate * schedule_decay(&network->schedule, 0.25f, 3000) * (1 << (14 + 2 * network->depth));
  FOR_EACH (age, MAX_AGE + 1) {
    float boost = 1.f + 14.f * (MAX_AGE - age) / (MAX_AGE + 16.f * age);
    network->rates_by_age[age] = (int32_t)MIN(rate * boost, INT16_MAX) * 0x10001;
  }
}

INLINE void find_slots(const QualityNetwork *network, const Embedding *embedding,
                       const QualityFeatures *features, Slots *slots) {
  FOR_EACH (context, network->context_count) {
    const uint8_t *parts = network->contexts[context];
    FOR_PARTS (p) {
      Words hash = {0};
      for (int i = 0; i < CONTEXT_FEATURES && parts[i]; i++)
        hash = (hash + features->of[parts[i]].u[p]) * 0x9E3779B1u;
      slots->of[context].u[p] = embedding_slot(embedding, context, hash);
    }
  }
}

INLINE void code_with_network(QualityNetwork *network, Embedding *embedding, LaneCoders *lanes,
                              const QualityFeatures *features, int count, Lanes *symbols, bool decoding) {
  Slots slots;
  Lanes units[MAX_DEPTH][MAX_UNITS / 2], outputs[MAX_UNITS], passed[MAX_UNITS / 2];
  Softmax softmax;
  int last = network->depth - 1;
  find_slots(network, embedding, features, &slots);
  embedding_forward(embedding, &slots, units[0]);
  FOR_EACH (i, network->depth) {
    layer_forward(&network->layers[i], units[i], outputs);
    if (i < last) activate(outputs, network->units, units[i + 1]);
  }
  code_softmax(lanes, &softmax, outputs, count, symbols, decoding);

  Schedule *schedule = &network->schedule;
  if (!schedule_step(schedule, network->warm_up, network->every)) return;
  if (schedule->updates % 256 == 1) network_set_rates(network);
  Lanes *errors = outputs;
  softmax_errors(&softmax, lanes, count, symbols, ERROR_ONE, errors);
  for (int k = count; k < network->layers[last].outputs; k++) errors[k] = (Lanes){0};
  // The layers are shared by all contexts and see plenty, so they can learn from a sample.
  bool young = schedule->updates < 4096u, observes = young || schedule->updates % 2 == 0;
  for (int i = last; i >= 0; i--) {
    Layer *layer = &network->layers[i];
    layer_backward(layer, units[i], errors, passed);
    if (observes) layer_observe(layer, units[i], errors);
    if (schedule->updates % (young ? 4 : 32) == 0) {
      layer_update(layer,
                   (i < last ? 0.001f : 0.32f / network->units) * schedule_decay(schedule, 0.05f, 2000));
    }
    if (i) unpair(passed, network->units, errors);
  }
  embedding_learn(embedding, &slots, passed, lanes->count, network->rates_by_age,
                  schedule->random_bits * 0x9E3779B1u);
}
