// Decides at which steps a model learns, since learning costs more than predicting and soon gains less.
//
// A model learns at every one of its first `warm_up` steps, at half of the next `warm_up`, then at a third,
// and so on, down to one in `every`. The steps are drawn by a seeded generator, so an encoder and a decoder
// agree.
#pragma once

#include "vector.h"

typedef struct {
  uint64_t steps, updates;
  uint32_t random_bits;
} Schedule;

INLINE bool schedule_step(Schedule *schedule, uint32_t warm_up, uint32_t every) {
  next_random(&schedule->random_bits);  // a fixed stride would resonate with read lengths
  uint64_t stride = ++schedule->steps / warm_up + 1;
  bool learns = (schedule->random_bits >> 16) * MIN(stride, every) < 1 << 16;
  schedule->updates += learns;
  return learns;
}

// A factor for the rate of learning, which falls from 1 + `settled` towards `settled`.
INLINE float schedule_decay(const Schedule *schedule, float settled, float half_life) {
  return settled + rough_inverse_root(floats(1.f + (float)schedule->updates / half_life))[0];
}
