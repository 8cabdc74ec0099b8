// When a model over lanes learns: at every step while it is young, then at fewer, down to one in `every`.
#pragma once

#include "vector.h"

typedef struct {
  uint64_t steps, lessons;
  uint32_t dice;
} Schedule;

INLINE bool schedule_step(Schedule *schedule, uint32_t youth, uint32_t every) {
  next_random(&schedule->dice);  // a fixed stride would resonate with read lengths
  uint64_t stride = ++schedule->steps / youth + 1;
  bool learns = (schedule->dice >> 16) * MIN(stride, every) < 1 << 16;
  schedule->lessons += learns;
  return learns;
}

// A factor for the rate of learning, which falls from 1 + `settled` towards `settled`.
INLINE float schedule_decay(const Schedule *schedule, float settled, float half_life) {
  return settled + rough_inverse_root(floats(1.f + (float)schedule->lessons / half_life))[0];
}
