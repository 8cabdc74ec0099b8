// Codes names that describe a sequence in words, which have no fixed fields for names.h to follow. A chunk's
// names are joined as lines, and go through common/quick_text.h.
//
//   title_bits  That model's `table_bits`. 0 leaves the names to names.h.
#pragma once

#include "common/quick_text.h"
#include "common/span.h"
#include "dna/parse/reads.h"

struct TextModel {
  Pool pool;
  Buffer result;
  Quick quick;
};

static void text_model_init(TextModel **result, int table_bits) {
  TextModel *model = *result = object_new(sizeof *model);
  quick_init(&model->quick, &model->pool, table_bits);
}

static Span text_model_code(TextModel *model, Stream stream, uint8_t *text, size_t size) {
  Coder coder = coder_open(stream);
  quick_code(&model->quick, &coder, text, size);
  coder_close(&coder);
  return span_of(&model->result);
}

static Span text_model_encode(TextModel *model, Span text) {
  return text_model_code(model, stream_into(&model->pool, &model->result), (uint8_t *)text.data, text.size);
}

static Span text_model_decode(TextModel *model, Span payload, size_t size) {
  uint8_t *text = memset(buffer_resize(&model->pool, &model->result, size), 0, size);
  return text_model_code(model, stream_from(payload), text, size);
}

static Span join_titles(Reads *reads) {
  reads->names.size = 0;
  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    buffer_append(&reads->pool, &reads->names, reads->name_text + read->name_at, read->name_size);
    buffer_append(&reads->pool, &reads->names, "\n", 1);
  }
  return span_of(&reads->names);
}

static void split_titles(Reads *reads, Span lines) {
  const uint8_t *text =
      memcpy(buffer_resize(&reads->pool, &reads->names, lines.size), lines.data, lines.size);
  reads->name_text = text;
  uint32_t at = 0;
  FOR_EACH (i, reads->count) {
    const uint8_t *end = memchr(text + at, '\n', lines.size - at);
    require(end);
    read_at(reads, i)->name_at = at;
    read_at(reads, i)->name_size = end - text - at;
    at = end + 1 - text;
  }
}
