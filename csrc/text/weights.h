// Starting weights, which let a model predict well from its first byte.
//
// They are a series of parts. Each has a shape that says which model it is for, a count, and that many 16-bit
// numbers. A model has one routine that visits its weights in order. The codec loads them through it, and
// scripts/text_training.c saves them through it, so the two cannot disagree.
#pragma once

#include "common/memory.h"

typedef struct Weights {
  // Begins the part of this shape. False if there is none.
  bool (*begin)(struct Weights *weights, uint32_t shape);
  // Visits the part's next `count` floats, which are stored as multiples of `grain`.
  void (*visit)(struct Weights *weights, void *floats, size_t count, float grain);
  bool loads;
  Span all;
  const uint8_t *at, *end;  // what is left of the current part
} Weights;

typedef struct {
  uint32_t shape, count;
} PartHeader;

static bool find_part(Weights *weights, uint32_t shape) {
  PartHeader header;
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

static void load_part(Weights *weights, void *floats, size_t count, float grain) {
  float *values = floats;
  const int16_t *numbers = (const int16_t *)weights->at;
  require(count * sizeof *numbers <= (size_t)(weights->end - weights->at));
  for (size_t i = 0; i < count; i++) values[i] = numbers[i] * grain;
  weights->at += count * sizeof *numbers;
}

static Weights weights_to_load(Span all) {
  return (Weights){.begin = find_part, .visit = load_part, .loads = true, .all = all};
}
