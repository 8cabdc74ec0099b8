// Learns how long a sensor may pause, and so when it has fallen silent. Times are seconds.
#pragma once

#include "common/base.h"

enum { BEATS_TO_LEARN = 10 };

static const double SHORTEST_BEAT = 0.5;  // a burst of messages shows no rhythm
static const double PAUSES_ALLOWED = 5, LEAST_SILENCE = 30;
static const double PAUSE_LIFETIME = 500;  // a long pause fades within so many of its lengths

// Starts zeroed.
typedef struct {
  double heard, beat, longest_pause;
  uint32_t beats;
  bool is_silent;
} Rhythm;

// `fixed` is the user's own limit, or 0.
INLINE double silence_allowed(const Rhythm *rhythm, double fixed) {
  if (fixed) return rhythm->beats ? fixed : __builtin_inf();
  return rhythm->beats > BEATS_TO_LEARN ? MAX(PAUSES_ALLOWED * rhythm->longest_pause, LEAST_SILENCE)
                                        : __builtin_inf();
}

// An outage counts only as the longest pause that was allowed, or it would hide the next.
static void rhythm_hear(Rhythm *rhythm, double time) {
  if (rhythm->beats) {
    double pause = MIN(time - rhythm->heard, silence_allowed(rhythm, 0));
    rhythm->longest_pause = MAX(pause, rhythm->longest_pause - pause / PAUSE_LIFETIME);
  }
  if (!rhythm->beats || time - rhythm->beat >= SHORTEST_BEAT)
    rhythm->beat = time, rhythm->beats = MIN(rhythm->beats, BEATS_TO_LEARN) + 1;
  rhythm->heard = time;
  rhythm->is_silent = false;
}
