// Mixes the predictions of the models of bases into one, with a small neural network.
//
// Its inputs are each model's log-odds for the four bases, and measures of how much evidence each has. A
// hidden layer looks at them all. The outputs are a weight for each model and a correction for each base, and
// the result is the weighted sum of the log-odds, plus the correction.
//
//   base_units  The hidden layer's width.
//   base_rate   The rate of learning.
//   base_every  Once warm, the network learns at one step in so many.
#pragma once

#include "common/softmax.h"

enum { MAX_MODELS = 13 };

typedef struct {
  Layer hidden, output;  // the outputs are four corrections, then a weight for each model
  Schedule schedule;
  int models, inputs, every;
  float rate;
} BaseMixer;

// The inputs are four log-odds of each model, then any others. There is room for a bias.
typedef struct {
  Lanes inputs[MAX_UNITS];
  Lanes input_pairs[MAX_UNITS / 2], hidden_pairs[MAX_UNITS / 2], logits[4];
} MixerLanes;

static void mixer_init(BaseMixer *mixer, int models, int inputs, const DnaOptions *options) {
  mixer->models = models;
  mixer->inputs = inputs;
  mixer->every = options->base_every;
  mixer->rate = options->base_rate;
  layer_init(&mixer->hidden, inputs + 1, options->base_units, 0.25f, 1);
  layer_init(&mixer->output, options->base_units, 4 + models, 0.02f, 2);
  FOR_EACH (model, models) *layer_weight(&mixer->output, 4 + model, options->base_units - 1) = 0.3f;
  layer_round(&mixer->output);
}

INLINE void mixer_predict(const BaseMixer *mixer, MixerLanes *lanes) {
  Lanes hidden[MAX_UNITS], outputs[4 + MAX_MODELS + 3];
  FOR_PARTS (p) lanes->inputs[mixer->inputs].f[p] = floats(1.f);
  FOR_EACH (j, mixer->inputs / 2 + 1)
    FOR_PARTS (p) {
      Floats even = lanes->inputs[2 * j].f[p], odd = lanes->inputs[2 * j + 1].f[p];
      lanes->input_pairs[j].i[p] = pair_up(to_ints(even * (float)UNIT_ONE), to_ints(odd * (float)UNIT_ONE));
    }
  layer_forward(&mixer->hidden, lanes->input_pairs, hidden);
  activate(hidden, mixer->hidden.outputs, lanes->hidden_pairs);
  layer_forward(&mixer->output, lanes->hidden_pairs, outputs);
  FOR_PARTS (p) {
    Floats sums[4];
    FOR_EACH (base, 4) sums[base] = to_floats(outputs[base].i[p]);
    FOR_EACH (model, mixer->models) {
      Floats weight = to_floats(outputs[4 + model].i[p]);
      FOR_EACH (base, 4) sums[base] += weight * lanes->inputs[4 * model + base].f[p];
    }
    FOR_EACH (base, 4) lanes->logits[base].i[p] = to_ints(floats_within(sums[base], 1 << 30));
  }
}

// `errors` comes with those of the four bases, and has room for every output's.
static void mixer_learn(BaseMixer *mixer, const MixerLanes *lanes, Lanes *errors) {
  Lanes passed[MAX_UNITS / 2], hidden_errors[MAX_UNITS];
  FOR_EACH (model, mixer->output.outputs - 4)
    FOR_PARTS (p) {
      Floats sum = {0};
      if (model < mixer->models)
        FOR_EACH (base, 4) sum += to_floats(errors[base].i[p]) * lanes->inputs[4 * model + base].f[p];
      errors[4 + model].i[p] = to_ints(floats_within(sum, INT16_MAX));
    }
  layer_backward(&mixer->output, lanes->hidden_pairs, errors, passed);
  unpair(passed, mixer->hidden.outputs, hidden_errors);
  layer_observe(&mixer->output, lanes->hidden_pairs, errors);
  layer_observe(&mixer->hidden, lanes->input_pairs, hidden_errors);
  if (mixer->schedule.updates % (mixer->schedule.updates < 2048u ? 2u : 16u)) return;
  float rate = mixer->rate * schedule_decay(&mixer->schedule, 0.2f, 2000);
  layer_update(&mixer->output, rate);
  layer_update(&mixer->hidden, rate);
}
