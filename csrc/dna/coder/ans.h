// An entropy coder that is itself vectors: rANS, with a 32-bit state in each lane and one stream of 16-bit
// words for all. It is several times as fast as a range coder in each lane (common/lanes.h), but a lane costs
// three bytes and a chance has only ANS_BITS bits, so it is for long runs of symbols.
//
// A step codes one interval in each of LANES lanes. Steps go to the `sets` sets of lanes in turn, so that one
// need not wait for the one before. rANS decodes in the reverse order of encoding, so an encoder only notes
// its intervals, and codes them from last to first when it closes. Its part of a stream is a size, the words
// and the states, and a decoder reads it from its end.
#pragma once

#include "common/lanes.h"

enum { ANS_BITS = 15, ANS_TOTAL = 1 << ANS_BITS, ANS_FLOOR = 1 << 16, ANS_MOST_SETS = 4 };

// An encoder's, with 6 bytes for each symbol.
typedef struct {
  Buffer intervals, words;
} AnsBuffers;

typedef struct {
  Lanes states[ANS_MOST_SETS];
  int sets;
  const uint8_t *start, *at;  // a decoder's words that are left
  Pool *pool;
  AnsBuffers *buffers;
} AnsCoder;

// Gives the elements that `mask` marks the next of `words`, in order. It may read WIDTH words.
INLINE Words spread_words(const uint8_t *words, uint32_t mask) {
#if VECTOR_BYTES == 64
  return (Words)_mm512_maskz_expand_epi32(mask, _mm512_cvtepu16_epi32(_mm256_loadu_si256((void *)words)));
#elif VECTOR_BYTES == 32
  const uint64_t ONES = 0x0101010101010101;
  uint64_t marked = ((mask * ONES & 0x8040201008040201) + 0x7F * ONES) >> 7 & ONES;
  __m256i before = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(marked * (ONES << 8)));
  return (Words)_mm256_permutevar8x32_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128((void *)words)), before);
#else
  uint64_t four = load64(words);
  uint32_t second = (mask & 1) * 16, third = second + (mask & 2) * 8, fourth = third + (mask & 4) * 4;
  return (Words){four, four >> second, four >> third, four >> fourth} & 0xFFFF;
#endif
}

// The reverse: writes the low words of the marked elements. It may write WIDTH words.
INLINE void collect_words(uint8_t *words, Words values, uint32_t mask) {
#if VECTOR_BYTES == 64
  _mm256_storeu_si256((void *)words,
                      _mm512_cvtepi32_epi16(_mm512_maskz_compress_epi32(mask, (__m512i)values)));
#else
  uint32_t value[WIDTH];
  memcpy(value, &values, sizeof value);
  __asm__("" : "+m"(value));
  _Pragma("GCC unroll 8") FOR_EACH (i, WIDTH) {
    memcpy(words, &value[i], 2);
    words += (mask >> i & 1) * 2;
  }
#endif
}

// A decoder takes its part off `stream`. `sets` is 1, 2 or 4, and `buffers` belong to the stream's pool.
INLINE void ans_open(AnsCoder *ans, Stream *stream, int sets, AnsBuffers *buffers) {
  *ans = (AnsCoder){.sets = sets, .pool = stream->pool, .buffers = buffers};
  buffers->intervals.size = 0;
  if (!stream->input) return;
  Stream part = stream_take(stream);
  ans->start = ans->at = part.input;
  if (!part.input_size) return;  // there were no steps, and states of 0 make `ans_take` refuse any
  require(part.input_size >= sets * sizeof(Lanes));
  ans->at += part.input_size - sets * sizeof(Lanes);
  memcpy(ans->states, ans->at, sets * sizeof(Lanes));
}

// Where in ANS_TOTAL a decoder's next symbols lie.
INLINE Ints ans_peek(const AnsCoder *ans, int set, int part) {
  return ans->states[set].i[part] & (ANS_TOTAL - 1);
}

// Where an encoder puts the intervals of its next `steps`, which is not aligned. An interval has its start in
// the low half of a word, and its end in the high one.
INLINE uint32_t *ans_note(AnsCoder *ans, int steps) {
  return buffer_extend(ans->pool, &ans->buffers->intervals, steps * sizeof(Lanes));
}

// A decoder's step, once it has found the intervals.
INLINE void ans_take(AnsCoder *ans, int set, const Lanes *intervals) {
  FOR_PARTS (back) {
    int p = PARTS - 1 - back;
    Words start = intervals->u[p] & 0xFFFF, size = (intervals->u[p] >> 16) - start;
    Words state = (ans->states[set].u[p] >> ANS_BITS) * size + (Words)ans_peek(ans, set, p) - start;
    Ints low = (Ints)(state >> 16) == 0;
    uint32_t mask = element_bits(low), taken = 2 * __builtin_popcount(mask);
    require(ans->at - ans->start >= taken);
    ans->at -= taken;
    ans->states[set].i[p] = choose(low, (Ints)(state << 16 | spread_words(ans->at, mask)), (Ints)state);
  }
}

// Up to ANS_BITS bits in each lane that nothing predicts.
INLINE void ans_code_plain(AnsCoder *ans, int set, Lanes *values, const Lanes *bits, bool decoding) {
  Lanes intervals;
  FOR_PARTS (p) {
    Ints spare = ANS_BITS - bits->i[p];
    if (decoding) values->i[p] = ans_peek(ans, set, p) >> spare;
    intervals.u[p] = (values->u[p] * 0x10001 + 0x10000) << (Words)spare;
  }
  if (decoding) return ans_take(ans, set, &intervals);
  memcpy(ans_note(ans, 1), &intervals, sizeof intervals);
}

INLINE Words ans_push(Words state, Words interval, uint8_t **words) {
  Words start = interval & 0xFFFF, size = (interval >> 16) - start;
  Ints fits = (Ints)(state >> (32 - ANS_BITS)) < (Ints)size;
  uint32_t mask = element_bits(~fits);
  collect_words(*words, state, mask);
  *words += 2 * __builtin_popcount(mask);
  state = (Words)choose(fits, (Ints)state, (Ints)(state >> 16));
  // The quotient is below 2^17, so floats that lean downwards give it or one less.
  Floats whole = to_floats((Ints)(state >> 8)) * 256.f + to_floats((Ints)state & 255);
  Words quotient = (Words)to_ints(whole * (0.999999f / to_floats((Ints)size)));
  quotient -= (Words)((Ints)(state - quotient * size) >= (Ints)size);
  return state + start + quotient * (ANS_TOTAL - size);
}

OUTLINE void ans_close(AnsCoder *ans, Stream stream) {
  if (stream.input) return require(ans->at == ans->start);
  Lanes states[ANS_MOST_SETS];
  FOR_EACH (set, ANS_MOST_SETS)
    FOR_PARTS (p) states[set].i[p] = ints(ANS_FLOOR);
  Buffer *output = &ans->buffers->words;
  const uint8_t *intervals = ans->buffers->intervals.data;
  size_t steps = ans->buffers->intervals.size / sizeof(Lanes), last_set = ans->sets - 1;
  uint8_t *words = buffer_reserve(stream.pool, output, steps * LANES * 2);
  while (steps--) {
    Lanes *state = &states[steps & last_set];
    FOR_PARTS (p) {
      Words interval = (Words)load_bytes(intervals + steps * sizeof(Lanes) + p * VECTOR_BYTES);
      state->u[p] = ans_push(state->u[p], interval, &words);
    }
  }
  output->size = words - output->data;
  if (ans->buffers->intervals.size) buffer_append(stream.pool, output, states, ans->sets * sizeof(Lanes));
  stream_put(stream, output);
}
