// The entry points of the text codec. This file, with all that it includes, is compiled once for each
// instruction set.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
// The models take their types from the interface.
#include "common/dispatch.h"
#include "common/quick_text.h"
#include "common/span.h"
#include "ensemble.h"

struct Model {
  Pool pool;
  TextOptions options;
  Buffer result;
  union {
    Quick quick;  // with no mixers and no network
    struct {
      History history;
      Tree trees[TREES];
      Ensemble ensemble;  // with no mixers, only its network
    };
  };
};

static void init_model(Model **result, const TextOptions *options, Span starting) {
  Model *model = *result = object_new(sizeof *model);
  model->options = *options;
  if (!options->units && !options->mixers)
    return quick_init(&model->quick, &model->pool, options->table_bits);
  Weights weights = weights_to_load(starting);
  history_init(&model->history, &model->pool);
  trees_init(model->trees);
  if (options->units) lstm_init(&model->ensemble.lstm, &model->pool, options, &weights);
  if (options->mixers) ensemble_init(&model->ensemble, &model->pool, options, &weights);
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
    quick_code(&model->quick, &coder, text, size);
  }
  coder_close(&coder);
  return span_of(&model->result);
}

static Span encode_text(Model *model, Span text) {
  return code_text(model, stream_into(&model->pool, &model->result), (uint8_t *)text.data, text.size);
}

static Span decode_text(Model *model, Span payload, size_t size) {
  uint8_t *text = memset(buffer_resize(&model->pool, &model->result, size), 0, size);
  return code_text(model, stream_from(payload), text, size);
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

const TextKernels FOR_THIS_PATH(text_kernels) = {new_model, object_free, encode, decode};
