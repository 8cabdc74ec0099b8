// A codec declares `Span` in its api.h, since cffi follows no includes. Include that first.
#pragma once

#include "range_coder.h"

INLINE Span span_of(const Buffer *buffer) { return (Span){buffer->data, buffer->size}; }

// An encoder's stream, which replaces what `output` holds.
INLINE Stream stream_into(Pool *pool, Buffer *output) {
  buffer_resize(pool, output, 0);
  return (Stream){.pool = pool, .output = output};
}

// A decoder's stream. An empty payload is valid, and may come without a pointer.
INLINE Stream stream_from(Span payload) {
  return (Stream){.input = payload.size ? payload.data : (const uint8_t *)"", .input_size = payload.size};
}
