// The entry points of the text codec. This file, with all that it includes, is compiled once for each
// instruction set.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
// The models take their types from the interface.
#include "common/dispatch.h"
#include "common/span.h"
#include "contest.h"

struct Model {
  Pool pool;
  Buffer result;
  ByteModel bytes;
  Contest contest;
};

static void init_model(Model **result, const TextOptions *options, Span starting) {
  Model *model = *result = object_new(sizeof *model);
  byte_model_init(&model->bytes, &model->pool, options, starting);
  contest_init(&model->contest, &model->pool, &model->bytes, options->fields);
}

OUTLINE Span code_text(Model *model, Stream stream, uint8_t *text, size_t size) {
  Coder coder = coder_open(stream);
  contest_code(&model->contest, &coder, text, size);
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
