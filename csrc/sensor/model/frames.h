// Cuts a channel into frames of 16 changes. A frame keeps the channel's course, copies an earlier frame, or
// is new. Only a new frame's values are sent. It may name an earlier stretch that is similar, such as the
// last heartbeat, whose prediction errors then help to predict its own.
//
// A lag is how many values back that stretch or copy lies, at most the option `history`. The encoder finds it
// by least squared distance, and sends it only if the bits that it is likely to save exceed its cost.
#pragma once

#include "sensor/anomaly/forecaster.h"
#include "series.h"

enum { MATCH_NONE, MATCH_SAME, MATCH_OTHER, FORECAST_STEPS = 8, SHORTEST_FRAME = 4 };

// Starts zeroed.
typedef struct {
  Forecaster forecaster;
  Flag unsent[FORECAST_STEPS], earlier[FORECAST_STEPS], moved[2], matched[3], rematched[3];
  uint32_t lag;
  uint32_t unsent_run;  // frames since one was sent
  int match;
  float lag_savings,
      lag_penalty;         // the encoder's: the bits that the last lag saved, and what that says of lags
  uint32_t backoff, wait;  // the encoder's: after a search in vain, it skips more frames each time
} Frames;

INLINE int forecast_step(float chance) {
  return (int)within(0.5f * (log2_of(chance + 1e-6f) - log2_of(1.000001f - chance)) + FORECAST_STEPS / 2, 0,
                     FORECAST_STEPS - 1);
}

// The forecast picks the flags that code the kind, which learn how far to trust it.
INLINE int code_frame_kind(Coder *coder, Frames *frames, int kind) {
  float chances[FRAME_KINDS];
  forecast_kind(&frames->forecaster, chances);
  if (!code_flag(coder, &frames->unsent[forecast_step(chances[FRAME_NEW])], kind != FRAME_NEW))
    return FRAME_NEW;
  int step = forecast_step(chances[FRAME_BACK] / (chances[FRAME_BACK] + chances[FRAME_REPEAT]));
  return code_flag(coder, &frames->earlier[step], kind == FRAME_BACK) ? FRAME_BACK : FRAME_REPEAT;
}

OUTLINE uint32_t code_lag(Coder *coder, uint32_t lag, uint32_t reach) {
  require(reach > FRAME);
  return FRAME + 1 + code_uniform(coder, lag - FRAME - 1, reach - FRAME);
}

INLINE float sum_of_squares(Lanes frame) {
  FOR_PARTS (p) frame.f[p] = floats_within(frame.f[p], 1e18f) * floats_within(frame.f[p], 1e18f);
  return lanes_sum(&frame);
}

INLINE float squared_distance(const Lanes *frame, const float *other, float gain) {
  Lanes rest = load_lanes(other);
  FOR_PARTS (p) rest.f[p] = frame->f[p] - rest.f[p] * gain;
  return sum_of_squares(rest);
}

// The lag at which the errors before `now` are most like those of the frame.
static uint32_t closest_lag(const Lanes *frame, const float *now, uint32_t reach) {
  Lanes least, lags = {0};
  FOR_PARTS (p) least.f[p] = floats(3e38f);
  for (uint32_t lag = FRAME + LANES; lag <= reach + LANES - 1; lag += LANES) {
    uint32_t first = MIN(lag, reach);
    FOR_PARTS (p) {
      Floats sums[2] = {0};
      _Pragma("GCC unroll 16") FOR_EACH (i, FRAME) {
        Floats difference = (Floats)load_bytes(now - first + p * WIDTH + i) - frame->real[i];
        sums[i % 2] += difference * difference;
      }
      Ints sum = (Ints)(sums[0] + sums[1]), closer = sum < least.i[p];
      least.i[p] = choose(closer, sum, least.i[p]);
      lags.i[p] = choose(closer, (int)first - LANE_INDEX.i[p], lags.i[p]);
    }
  }
  int best = 0;
  FOR_LANES (lane) best = least.lane[lane] < least.lane[best] ? lane : best;
  return MAX(lags.word[best], FRAME + 1);
}

// Chooses the match of a frame with these errors, and sets `lag` for another one. `usual` is the size of
// errors.
static int choose_match(Frames *frames, const Lanes *errors, const float *now, uint32_t reach, float usual,
                        uint32_t *lag) {
  const float gain = 0.7f, noise = FRAME * (0.5f * usual * usual + 0.06f);
  float squares = sum_of_squares(*errors);
  // Sizes in bits, but for a constant.
  float alone = FRAME / 2 * log2_of(squares + noise), same = alone + 99;
  if (frames->lag) same = FRAME / 2 * log2_of(squared_distance(errors, now - frames->lag, gain) + noise);
  same += frames->match ? -3.f : 6.f;
  float cost = log2_of(reach) + 3, price = cost + 3.f + frames->lag_penalty, best = MIN(alone, same);
  int match = same < alone ? MATCH_SAME : MATCH_NONE;
  if (reach < FRAME + LANES || best - FRAME / 2 * log2_of(noise) < price) return match;
  if (frames->wait && squares < 8 * noise) return frames->wait--, match;
  *lag = closest_lag(errors, now, reach);
  if (FRAME / 2 * log2_of(squared_distance(errors, now - *lag, gain) + noise) + price < best) {
    frames->lag_penalty =
        within(frames->lag_penalty + 0.05f * within(cost * 0.8f - frames->lag_savings, -30, 30), 0, 60);
    frames->lag_savings = frames->backoff = 0;
    return MATCH_OTHER;
  }
  frames->lag_penalty *= 0.998f;
  frames->wait = (frames->backoff = MIN(frames->backoff + 1, 128)) / 8;
  return match;
}
