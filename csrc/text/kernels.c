// The entry points of the text codec. This file, with all that it includes, is compiled once for each
// instruction set.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
// The models take their types from the interface.
#include "common/dispatch.h"
#include "common/span.h"
#include "ensemble.h"
#include "quick.h"

struct Model {
  Pool pool;
  TextOptions options;
  Buffer result;
  History history;
  Tree trees[TREES];
  union {
    Quick quick;        // with no mixers and no network
    Ensemble ensemble;  // with no mixers, only its network
  };
};

static void init_model(Model **result, const TextOptions *options, Span starting) {
  Model *model = *result = object_new(sizeof *model);
  Weights weights = {.all = starting};
  model->options = *options;
  history_init(&model->history, &model->pool);
  trees_init(model->trees);
  if (options->units) lstm_init(&model->ensemble.lstm, &model->pool, options, &weights);
  if (options->mixers) ensemble_init(&model->ensemble, &model->pool, options, &weights);
  if (!options->units && !options->mixers) quick_init(&model->quick, &model->pool, options);
}

static void code_with_network_alone(Model *model, Coder *coder, uint8_t *text, size_t size) {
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
OUTLINE Span code_text(Model *model, Stream stream, uint8_t *text, size_t size) {
  Coder coder = coder_open(stream);
  if (model->options.mixers) {
    ensemble_code(&model->ensemble, &coder, &model->history, model->trees, text, size);
  } else if (model->options.units) {
    code_with_network_alone(model, &coder, text, size);
  } else {
    quick_code(&model->quick, &coder, &model->history, model->trees, text, size);
  }
  coder_close(&coder);
  return span_of(&model->result);
}

static Span encode_text(Model *model, Span text) {
  buffer_resize(&model->pool, &model->result, 0);
  Stream stream = {.pool = &model->pool, .output = &model->result};
  return code_text(model, stream, (uint8_t *)text.data, text.size);
}

static Span decode_text(Model *model, Span payload, size_t size) {
  uint8_t *text = memset(buffer_resize(&model->pool, &model->result, size), 0, size);
  // An empty payload is valid, and may come without a pointer.
  return code_text(model, (Stream){.input = payload.size ? payload.data : text, .input_size = payload.size},
                   text, size);
}

static void study_text(Model *model, Span text, int batches, float rate) {
  require(model->options.units && text.size <= WINDOW);
  model->history.size = 0;
  for (size_t i = 0; i < text.size; i++) history_push(&model->history, text.data[i]);
  FOR_EACH (i, batches)
    lstm_replay(&model->ensemble.lstm, &model->history, model->trees, text.size, STUDY_SPAN, rate);
}

static Span save_weights(Model *model) {
  buffer_resize(&model->pool, &model->result, 0);
  Weights weights = {.pool = &model->pool, .saved = &model->result};
  if (model->options.mixers) {
    ensemble_carry(&model->ensemble, &weights);
  } else if (model->options.units) {
    lstm_carry(&model->ensemble.lstm, &weights);
  }
  return span_of(&model->result);
}

static int new_model(Model **model, const TextOptions *options, Span weights) {
  RETURN_STATUS_OF(init_model(model, options, weights));
}

static int encode(Model *model, Span text, Span *payload) {
  RETURN_STATUS_OF(*payload = encode_text(model, text));
}

static int decode(Model *model, Span payload, size_t size, Span *text) {
  RETURN_STATUS_OF(*text = decode_text(model, payload, size));
}

static int study(Model *model, Span text, int batches, float rate) {
  RETURN_STATUS_OF(study_text(model, text, batches, rate));
}

static int save(Model *model, Span *weights) { RETURN_STATUS_OF(*weights = save_weights(model)); }

const TextKernels FOR_THIS_PATH(text_kernels) = {new_model, object_free, encode, decode, study, save};
