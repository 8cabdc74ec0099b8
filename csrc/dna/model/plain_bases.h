// Codes novel bases without a network: from a tally, or as they are.
#pragma once

#include "dna/coder/wide_tally.h"

// Whether some triplets are far commoner than others, as in bisulfite reads, by a sample.
static bool skewed(const Buffer *bases) {
  enum { SAMPLES = 2048 };
  uint32_t counts[64] = {0}, repeats = 0;
  FOR_EACH (i, SAMPLES) {
    const uint8_t *triplet = bases->data + bases->size * i / SAMPLES;
    repeats += counts[triplet[0] | triplet[1] << 2 | triplet[2] << 4]++;
  }
  return bases->size > SAMPLES && repeats > 1.6f * (SAMPLES * SAMPLES / 2 / 64);
}

// The first byte says whether a tally is worth its time. If not, a byte holds a base of each quarter.
static void code_plain_bases(Tally *tally, LaneCoders *lanes, Buffer *novel, WideCoder *wide, Stream stream) {
  bool decoding = stream.input;
  require(!decoding || stream.input_size--);
  bool tallied =
      decoding ? *stream.input++ : (*(uint8_t *)buffer_extend(stream.pool, stream.output, 1) = skewed(novel));
  if (tallied) return code_with_wide_tally(tally, lanes, stream, novel->data, novel->size, wide);
  size_t quarter = (novel->size + 3) / 4;
  uint8_t *restrict bases = novel->data;
  if (decoding) {
    require(stream.input_size == quarter);
    FOR_EACH (part, 4)
      for (size_t i = 0; i < quarter; i++) bases[part * quarter + i] = stream.input[i] >> 2 * part & 3;
  } else {
    uint8_t *restrict packed = buffer_extend(stream.pool, stream.output, quarter);
    for (size_t i = 0; i < quarter; i++)
      packed[i] =
          bases[i] | bases[quarter + i] << 2 | bases[2 * quarter + i] << 4 | bases[3 * quarter + i] << 6;
  }
}
