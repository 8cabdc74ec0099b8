// Bits that nothing predicts, packed beside the range coder's output, which is far faster than through it.
#pragma once

#include "common/lanes.h"

typedef struct {
  Buffer buffer;     // a decoder's is not its own
  uint64_t used;     // bits
  uint64_t pending;  // an encoder's last, incomplete byte
} PlainBits;

enum { MOST_PLAIN_BITS = 56 };

// Takes its part off a decoder's stream.
static PlainBits plain_bits_open(Stream *stream) {
  PlainBits bits = {0};
  if (!stream->input) return buffer_reserve(stream->pool, &bits.buffer, 0), bits;
  Stream part = stream_take(stream);
  return (PlainBits){.buffer = {.data = (uint8_t *)part.input, .size = part.input_size}};
}

static void plain_bits_close(PlainBits *bits, Stream stream) {
  bits->buffer.size = (bits->used + 7) / 8;
  if (!stream.input) stream_put(stream, &bits->buffer);
}

// An encoder must have reserved the room.
INLINE uint64_t code_plain_bits(PlainBits *bits, uint64_t value, int count, bool decoding) {
  size_t at = bits->used / 8, size = bits->buffer.size;
  int ahead = bits->used % 8;
  uint64_t word = 0, mask = (1ull << count) - 1;
  bits->used += count;
  if (!decoding) {
    word = bits->pending | (value & mask) << ahead;
    memcpy(bits->buffer.data + at, &word, sizeof word);
    bits->pending = word >> ((ahead + count) & 56);
    return value & mask;
  }
  if (LIKELY(at + sizeof word <= size)) {
    word = load64(bits->buffer.data + at);
  } else {
    for (size_t i = size; i > at; i--) word = word << 8 | bits->buffer.data[i - 1];
  }
  return word >> ahead & mask;
}
