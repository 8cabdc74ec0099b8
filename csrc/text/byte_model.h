// The model that codes a text byte by byte: the quick one, the ensemble, or the ensemble's network alone.
#pragma once

#include "common/quick_text.h"
#include "ensemble.h"

typedef struct {
  TextOptions options;
  union {
    Quick quick;  // with no mixers and no network
    struct {
      History history;
      Tree trees[TREES];
      Ensemble ensemble;  // with no mixers, only its network
    };
  };
} ByteModel;

static void byte_model_init(ByteModel *model, Pool *pool, const TextOptions *options, Span starting) {
  model->options = *options;
  if (!options->units && !options->mixers) return quick_init(&model->quick, pool, options->table_bits);
  Weights weights = weights_to_load(starting);
  history_init(&model->history, pool);
  trees_init(model->trees);
  if (options->units) lstm_init(&model->ensemble.lstm, pool, options, &weights);
  if (options->mixers) ensemble_init(&model->ensemble, pool, options, &weights);
}

OUTLINE void code_with_network_alone(ByteModel *model, Coder *coder, uint8_t *text, size_t size) {
  Lstm *lstm = &model->ensemble.lstm;
  for (size_t i = 0; i < size; i++) {
    lstm_advance(lstm, &model->history, model->trees);
    Walk walk = walk_start(model->trees, model->history.recent);
    while (walk.node) {
      float odds = lstm_predict(lstm, lstm->blocks, walk_node(&walk));
      bool bit = code_with_float(coder, squash((Quad){odds})[0], walk_bit(&walk, text[i]));
      lstm_update(lstm, lstm->blocks, walk_node(&walk), odds, bit);
      walk_down(&walk, bit);
    }
    history_push(&model->history, walk_byte(&walk));
    if (coder->decoding) text[i] = walk_byte(&walk);
  }
}

// An encoder only reads `text`. A decoder reads it too, to no effect, before it writes each byte.
INLINE void byte_model_code(ByteModel *model, Coder *coder, uint8_t *text, size_t size) {
  if (model->options.mixers) {
    ensemble_code(&model->ensemble, coder, &model->history, model->trees, text, size);
  } else if (model->options.units) {
    code_with_network_alone(model, coder, text, size);
  } else {
    quick_code(&model->quick, coder, text, size);
  }
}

// Shows the model bytes that it need not code, as the context of the next. Only the ensemble gains from that.
INLINE void byte_model_skim(ByteModel *model, const uint8_t *text, size_t size) {
  if (model->options.mixers) ensemble_skim(&model->ensemble, &model->history, text, size);
}
