// Predicts each bit from the byte before and the bits above it. It is built for one CPU path.
#include "common/adaptive.h"
// After the headers, which bring the integer types.
#include "api.h"

struct Model {
  Pool pool;
  Buffer payload, chunk;
  Flag flags[256][256];
};

// Encodes `model->chunk`, or decodes `payload` into it.
OUTLINE void code_chunk(Model *model, Span payload) {
  model->payload.size = 0;
  Coder coder = coder_open((Stream){payload.data, payload.size, &model->pool, &model->payload});
  uint8_t *bytes = model->chunk.data, before = 0;
  FOR_EACH (i, model->chunk.size) {
    int node = 1;
    FOR_EACH (bit, 8) node = 2 * node + code_flag(&coder, &model->flags[before][node], bytes[i] << bit & 128);
    bytes[i] = before = node;
  }
  coder_close(&coder);
}

static int new_model(Model **model) { RETURN_STATUS_OF(*model = object_new(sizeof **model)); }

static int encode(Model *model, Span chunk, Span *payload) {
  RETURN_STATUS_OF(memcpy(buffer_resize(&model->pool, &model->chunk, chunk.size), chunk.data, chunk.size);
                   code_chunk(model, (Span){0});
                   *payload = ((Span){model->payload.data, model->payload.size}));
}

static int decode(Model *model, Span payload, size_t size, Span *chunk) {
  RETURN_STATUS_OF(buffer_resize(&model->pool, &model->chunk, size); code_chunk(model, payload);
                   *chunk = ((Span){model->chunk.data, size}));
}

const Kernels *order1_kernels(const char *cpu_path) {
  static const Kernels kernels = {new_model, object_free, encode, decode};
  (void)cpu_path;
  return &kernels;
}
