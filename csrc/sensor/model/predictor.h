// Predicts a channel's next change in two stages.
//
// The first is a weighted sum of 31 inputs: the channel's last 15 changes, its distance from its recent mean,
// and the changes and levels of other channels, filled up with older changes. The weights are a least-squares
// fit. There are two fits, one that remembers about 125 values and one about 12,500, and they are blended by
// which has done better lately.
//
// The second predicts the first one's error from "echoes" of earlier errors: the three around the same place
// in the matched frame (frames.h), and the output of an adaptive filter over the last `taps` errors, which
// picks up steady tones.
#pragma once

#include "least_squares.h"
#include "series.h"

enum { SHORT_MEMORY, LONG_MEMORY, MEMORIES, KEPT_CHANGES = 64 };

// The inputs of the second stage.
enum { ECHO_BEFORE, ECHO_AT, ECHO_AFTER, ECHO_FILTER, ECHOES };

// A running estimate of the factor that best turns one quantity into another.
typedef struct {
  float product, square;
} Ratio;

// `ridge` holds the result towards 0.
INLINE float update_ratio(Ratio *ratio, const Lanes *inputs, const Lanes *targets, float kept, float ridge) {
  ratio->product = ratio->product * kept + dot(inputs->real, targets->real, LANES) + 1e-9f;
  ratio->square = ratio->square * kept + dot(inputs->real, inputs->real, LANES) + 1e-9f;
  return ratio->product / (ratio->square + ridge);
}

typedef struct {
  Moments moments[MEMORIES];
  Terms fits[MEMORIES], weights;  // the last is a blend of the two
  Ratio echo_ratios[ECHOES];
  float echo_weights[ECHOES];
  Ratio blend, trust;  // how far towards the short memory to go, and how far to trust the result

  uint32_t unfitted[MEMORIES];  // samples since each fit
  uint32_t filter_rest;         // frames for which the long filter stays off, as it did not help

} Predictor;

// What is known of a frame before its first value, and then what its values teach.
typedef struct {
  Terms samples[FRAME];
  Lanes outside;  // the first stage's guess, but for the last 15 changes and the level
  Lanes echoes[ECHOES], echo;
} FrameInputs;

// The inputs that are known for a whole frame ahead: other channels, then older changes of this one.
OUTLINE void gather_outside(const Predictor *predictor, FrameInputs *frame_inputs, const Trace *others,
                            int other_count, uint32_t at, const float *changes) {
  Lanes inputs[LANES], rows[LANES], sum = {0};
  int count = 0;
  FOR_EACH (i, other_count) {
    inputs[count++] = load_lanes(others[i].changes + at);
    inputs[count++] = load_lanes(others[i].levels + at);
    if (i >= 2) continue;
    inputs[count++] = load_lanes(others[i].changes + at - 1);
    inputs[count++] = load_lanes(others[i].changes + at + 1);
  }
  for (int lag = FRAME; count < LANES - 1; lag++) inputs[count++] = load_lanes(changes - lag);
  FOR_EACH (i, LANES - 1)
    FOR_PARTS (p) sum.f[p] += inputs[i].f[p] * predictor->weights.terms[LANES + i];
  frame_inputs->outside = sum;
  inputs[LANES - 1] = (Lanes){0};
  transpose(rows, inputs);
  FOR_LANES (i) frame_inputs->samples[i].halves[1] = rows[i];
}

// `errors` points to the frame's place among the first stage's errors. The filter's last weights are for
// errors within the frame, and are left to `near_echo`.
INLINE void gather_echoes(const Predictor *predictor, FrameInputs *frame_inputs, const float *errors,
                          uint32_t lag, const float *filter, int taps) {
  enum { SUMS = 4 };
  Lanes sums[SUMS] = {0};
  for (int tap = 0; tap < taps - LANES; tap += SUMS)
    _Pragma("GCC unroll 4") FOR_EACH (i, SUMS)
        add_scaled(sums[i].real, errors - taps - 1 + tap + i, filter[tap + i], LANES);
  FOR_PARTS (p) {
    Floats sum = (sums[0].f[p] + sums[1].f[p]) + (sums[2].f[p] + sums[3].f[p]);
    frame_inputs->echoes[ECHO_FILTER].f[p] = floats_if(magnitudes(sum) < 1e17f, sum);
  }
  frame_inputs->echo = (Lanes){0};
  FOR_EACH (i, ECHOES) {
    if (i < ECHO_FILTER) frame_inputs->echoes[i] = lag ? load_lanes(errors - lag - ECHO_AT + i) : (Lanes){0};
    add_scaled(frame_inputs->echo.real, frame_inputs->echoes[i].real, predictor->echo_weights[i], LANES);
  }
}

// A channel's last changes while a frame is coded. All but the newest are weighed one value ahead, so that
// little work waits for it.
typedef struct {
  Lanes recent, older_weights, errors;
  float older, last;
} Window;

INLINE Window open_window(const Predictor *predictor, const float *changes, const float *errors) {
  Window window = {load_lanes(changes - FRAME), .errors = load_lanes(errors - LANES - 1),
                   .last = changes[-1]};
  for (int i = 2; i < LANES; i++) window.older_weights.real[i] = predictor->weights.terms[i - 1];
  window.older = dot(changes - FRAME - 1, window.older_weights.real, LANES);
  return window;
}

// Also fills in the sample, where the level takes the place of the oldest change.
INLINE float first_guess(const Predictor *predictor, FrameInputs *frame_inputs, int place, Window *window,
                         float level) {
  const float *weights = predictor->weights.terms;
  float guess = frame_inputs->outside.real[place] + window->older + weights[LANES - 1] * window->last +
                weights[0] * level;
  window->older = dot(window->recent.real, window->older_weights.real, LANES);
  frame_inputs->samples[place].halves[0] = window->recent;
  frame_inputs->samples[place].terms[0] = level;
  return guess;
}

// Completes the filter's echo. `errors` points to the value's place.
INLINE void near_echo(const Predictor *predictor, FrameInputs *frame_inputs, int place, Window *window,
                      const float *errors, const float *last_weights) {
  float echo = within(dot(window->errors.real, last_weights, LANES), -1e17f, 1e17f);
  frame_inputs->echoes[ECHO_FILTER].real[place] += echo;
  frame_inputs->echo.real[place] += echo * predictor->echo_weights[ECHO_FILTER];
  lanes_push(&window->errors, errors[-1]);
}

INLINE void push_change(Window *window, float change) { lanes_push(&window->recent, window->last = change); }

INLINE float next_level(float level, float change) { return (level + change) * 0.99f + 1e-9f; }

static void fit_predictor(Predictor *predictor, int memory, int other_count) {
  Terms ridges;
  int outside = 2 * other_count + 2 * MIN(other_count, 2);
  FOR_LANES (i) {
    ridges.terms[i] = 0.25f * (i ? LANES - i : 2);
    ridges.terms[LANES + i] = i < outside ? 0.75f : 0.25f * (LANES + i - outside);
  }
  solve_moments(&predictor->moments[memory], &ridges, &predictor->fits[memory]);
  predictor->unfitted[memory] = 0;
}

// Learns from a frame's samples, each with its target and scaled by its weight. `age` counts all before.
static void predictor_learn(Predictor *predictor, const Terms *samples, int count, int other_count,
                            uint32_t refit, uint64_t age) {
  // These samples are new to both fits, and so show what each is worth.
  Lanes targets = {0}, steady = {0}, apart = {0}, misses;
  FOR_EACH (i, count) {
    targets.real[i] = samples[i].terms[TARGET];
    steady.real[i] = within(dot(samples[i].terms, predictor->fits[LONG_MEMORY].terms, TERMS), -1e6f, 1e6f);
    apart.real[i] =
        within(dot(samples[i].terms, predictor->fits[SHORT_MEMORY].terms, TERMS) - steady.real[i], -100, 100);
  }
  FOR_PARTS (p) misses.f[p] = floats_within(targets.f[p] - steady.f[p], 100);
  float blend = within(update_ratio(&predictor->blend, &apart, &misses, 1 - count * 0.002f, 1), 0, 1);
  float trust = within(update_ratio(&predictor->trust, &steady, &targets, 1 - count * 0.02f, 1.f), 0, 1);
  if (trust > 0.85f || age > 1000) trust = 1;

  Moments more;
  moments_of(&more, samples, count);
  moments_add(&predictor->moments[SHORT_MEMORY], &more, 1 - count * 0.008f);
  moments_add(&predictor->moments[LONG_MEMORY], &more, 1 - count * 0.00008f);
  uint32_t waits[MEMORIES] = {blend > 0.3f ? refit : 4 * refit, 16 * refit};
  FOR_EACH (memory, MEMORIES)
    if ((predictor->unfitted[memory] += count) >= MIN(waits[memory], age / 8))
      fit_predictor(predictor, memory, other_count);
  FOR_EACH (i, TERMS) {
    float weight = predictor->fits[LONG_MEMORY].terms[i];
    predictor->weights.terms[i] =
        trust * (weight + blend * (predictor->fits[SHORT_MEMORY].terms[i] - weight));
  }
}

// Each echo gets the weight that best explains what the others leave. `weights` are those of the values.
static void echoes_learn(Predictor *predictor, const FrameInputs *frame_inputs, const Lanes *misses,
                         const Lanes *weights, int count, int first, int end) {
  for (int i = first; i < end; i++) {
    Lanes inputs, errors;
    FOR_PARTS (p) {
      inputs.f[p] = floats_within(frame_inputs->echoes[i].f[p] * weights->f[p], 100);
      errors.f[p] =
          floats_within(misses->f[p] * weights->f[p], 100) + inputs.f[p] * predictor->echo_weights[i];
    }
    float weight = update_ratio(&predictor->echo_ratios[i], &inputs, &errors, 1 - count * 0.00025f, 20);
    predictor->echo_weights[i] = within(weight, -4, 4);
  }
}

// One step of normalised least mean squares for each value of a frame.
static void filter_learn(float *filter, int taps, const float *errors, const FrameInputs *frame_inputs,
                         const Lanes *scales) {
  const float *inputs = errors - taps - 1;
  float rate = (0.015f + taps * 1e-4f) / (dot(inputs, inputs, taps) + 1),
        limit = 0.1f * __builtin_sqrtf(rate);
  Lanes steps = load_lanes(errors);
  FOR_PARTS (p) {
    Floats miss = steps.f[p] - frame_inputs->echoes[ECHO_FILTER].f[p];
    Ints size = ints_min((Ints)magnitudes(miss), (Ints)(4 * scales->f[p]));
    steps.f[p] = floats_within((Floats)(size | ((Ints)miss & INT32_MIN)) * rate, limit);
  }
  for (int tap = 0; tap < taps; tap += LANES) {
    Lanes sum = load_lanes(filter + tap);
    _Pragma("GCC unroll 16") FOR_EACH (i, FRAME) add_scaled(sum.real, inputs + tap + i, steps.real[i], LANES);
    store_lanes(filter + tap, &sum);
  }
}
