// The range coder of every modelling codec. One struct serves both directions, so that a model is one
// routine: it passes a value in and takes a value back, and only the decoder's differs.
//
// The state is 64 bits wide and moves 32 bits at a time; a carry runs back into the bytes written.
// A decoder reads zeros past its input, so a flush drops trailing zeros and takes about one byte.
#pragma once

#include "memory.h"

typedef struct {
  uint64_t low;  // in a decoder: how far the code lies above the low end
  uint64_t range;
  uint8_t *at, *end;
  bool decoding;
  Pool *pool;
  Buffer *output;
} Coder;

// The payload that a model writes, or reads.
typedef struct {
  const uint8_t *input;  // NULL when encoding
  size_t input_size;
  Pool *pool;
  Buffer *output;
} Stream;

INLINE uint32_t coder_read_word(Coder *coder) {
  uint32_t word = 0;
  if (LIKELY(coder->end - coder->at >= 4)) {
    memcpy(&word, coder->at, 4);
    coder->at += 4;
    return __builtin_bswap32(word);
  }
  FOR_EACH (i, 4) word = word << 8 | (coder->at < coder->end ? *coder->at++ : 0);
  return word;
}

INLINE void coder_write_word(Coder *coder) {
  if (UNLIKELY(coder->end - coder->at < 4)) {
    Buffer *output = coder->output;
    size_t size = coder->at - output->data;
    buffer_grow(coder->pool, output, size + 4096);
    coder->at = output->data + size;
    coder->end = output->data + output->capacity;
  }
  uint32_t word = __builtin_bswap32(coder->low >> 32);
  memcpy(coder->at, &word, 4);
  coder->at += 4;
}

// An encoder appends to the stream's output.
INLINE Coder coder_open(Stream stream) {
  Coder coder = {.range = UINT64_MAX, .decoding = stream.input, .pool = stream.pool, .output = stream.output};
  if (coder.decoding) {
    coder.at = (uint8_t *)stream.input;
    coder.end = coder.at + stream.input_size;
    FOR_EACH (i, 2) coder.low = coder.low << 32 | coder_read_word(&coder);
  } else {
    coder.at = buffer_extend(stream.pool, stream.output, 0);
    coder.end = stream.output->data + stream.output->capacity;
  }
  return coder;
}

INLINE void coder_raise_low(Coder *coder, uint64_t by) {
  if (UNLIKELY(__builtin_add_overflow(coder->low, by, &coder->low))) {
    for (uint8_t *byte = coder->at - 1; !++*byte; byte--) continue;
  }
}

// Keeps `size` of the range, from `start` on.
INLINE void coder_narrow(Coder *coder, uint64_t start, uint64_t size, bool decoding) {
  if (decoding) {
    coder->low -= start;
  } else {
    coder_raise_low(coder, start);
  }
  coder->range = size;
  if (LIKELY(size >> 32)) return;
  if (!decoding) coder_write_word(coder);
  coder->low = coder->low << 32 | (decoding ? coder_read_word(coder) : 0);
  coder->range <<= 32;
}

// Where in a total of 2^bits the next symbol lies. A decoder finds the symbol by it, then calls
// `code_interval` as the encoder did. `bits` is at most 24.
INLINE uint32_t coder_peek(const Coder *coder, int bits) {
  uint64_t point = coder->low / (coder->range >> bits);
  return MIN(point, (1u << bits) - 1);
}

INLINE void code_interval(Coder *coder, uint32_t start, uint32_t size, int bits, bool decoding) {
  uint64_t unit = coder->range >> bits;
  coder_narrow(coder, unit * start, unit * size, decoding);
}

// `chance` is that of a 1, from 1 to 65535 in 65536.
INLINE bool code_with_chance(Coder *coder, uint32_t chance, bool bit) {
  uint64_t split = (coder->range >> 16) * chance;
  if (coder->decoding) bit = coder->low < split;
  coder_narrow(coder, bit ? 0 : split, bit ? split : coder->range - split, coder->decoding);
  return bit;
}

// The same with no branch on the bit, which is faster where bits are hard to predict.
INLINE bool code_open_bit(Coder *coder, uint32_t chance, bool bit) {
  uint64_t split = (coder->range >> 16) * chance;
  uint64_t zero = (uint64_t)(coder->decoding ? coder->low < split : bit) - 1;
  __asm__("" : "+r"(zero));  // or the compiler brings the branch back
  coder_narrow(coder, split & zero, split + ((coder->range - 2 * split) & zero), coder->decoding);
  return zero + 1;
}

// Up to 24 bits that nothing predicts.
INLINE uint32_t code_plain(Coder *coder, uint32_t value, int bits) {
  if (coder->decoding) value = coder_peek(coder, bits);
  code_interval(coder, value, 1, bits, coder->decoding);
  return value;
}

INLINE void coder_close(Coder *coder) {
  if (coder->decoding) return;
  // Of the codes in range, take the one that ends in the most zeros.
  uint64_t step = 1ull << (bit_length(coder->range) - 1);
  coder_raise_low(coder, -coder->low & (step - 1));
  coder_write_word(coder);
  Buffer *output = coder->output;
  while (coder->at > output->data + output->size && !coder->at[-1]) coder->at--;
  output->size = coder->at - output->data;
}
