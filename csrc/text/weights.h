// Starting weights: parts that each have a shape, a count and that many 16-bit numbers.
// One routine of each model both loads and saves its part.
#pragma once

#include "common/memory.h"

typedef struct {
  Span all;  // to load from
  const uint8_t *at, *end;
  Pool *pool;
  Buffer *saved;  // NULL when loading
  size_t part_start;
} Weights;

typedef struct {
  uint32_t shape, count;
} PartHeader;

// Whether there is a part to carry.
static bool weights_begin(Weights *weights, uint32_t shape) {
  PartHeader header = {shape, 0};
  if (weights->saved) {
    weights->part_start = weights->saved->size;
    buffer_append(weights->pool, weights->saved, &header, sizeof header);
    return true;
  }
  for (size_t at = 0; at + sizeof header <= weights->all.size; at += header.count * sizeof(int16_t)) {
    memcpy(&header, weights->all.data + at, sizeof header);
    at += sizeof header;
    require(header.count <= (weights->all.size - at) / sizeof(int16_t));
    weights->at = weights->all.data + at;
    weights->end = weights->at + header.count * sizeof(int16_t);
    if (header.shape == shape) return true;
  }
  return false;
}

// Carries `count` floats as multiples of `grain`.
static void weights_carry(Weights *weights, void *floats, size_t count, float grain) {
  float *values = floats;
  if (weights->saved) {
    int16_t *numbers = buffer_extend(weights->pool, weights->saved, count * sizeof *numbers);
    for (size_t i = 0; i < count; i++)
      numbers[i] = (int)(MAX(MIN(values[i] / grain, INT16_MAX), -INT16_MAX) + 32768.5) - 32768;
    PartHeader *header = (PartHeader *)(weights->saved->data + weights->part_start);
    header->count += count;
    return;
  }
  const int16_t *numbers = (const int16_t *)weights->at;
  require(count * sizeof *numbers <= (size_t)(weights->end - weights->at));
  for (size_t i = 0; i < count; i++) values[i] = numbers[i] * grain;
  weights->at += count * sizeof *numbers;
}
