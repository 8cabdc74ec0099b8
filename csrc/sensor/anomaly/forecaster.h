// Forecasts whether the next frame is new, repeats the previous one or repeats an earlier one. The state is
// the last frame's activity (any measure of how much the signal moved in it), whether that rose, and the
// count of repeats, since signals change in bursts and mostly while they are loud. The forecast drives the
// range coder, and its surprise scores anomalies.
//
// It learns by temporal differences: a state's forecast moves towards the kind that came, blended with the
// next state's forecast. A rare state so borrows from the common ones that follow it.
#pragma once

#include "common/base.h"

enum { FRAME_NEW, FRAME_REPEAT, FRAME_BACK, FRAME_KINDS };

enum { FORECAST_HISTORIES = 7, FORECAST_ACTIVITIES = 6, FORECAST_MEMORY = 1000 };

// The rest is the chance of FRAME_REPEAT.
typedef struct {
  float fresh, back;
} Forecast;

typedef struct {
  Forecast forecast;
  float visits;
} ForecastState;

// Starts zeroed.
typedef struct {
  ForecastState states[FORECAST_HISTORIES * FORECAST_ACTIVITIES], overall;
  float activity, usual_activity;
  uint16_t state, repeats;
} Forecaster;

INLINE Forecast forecast_towards(Forecast from, Forecast to, float share) {
  return (Forecast){from.fresh + (to.fresh - from.fresh) * share, from.back + (to.back - from.back) * share};
}

// A state counts for more than the overall rates once it has had 16 visits. No chance is 0.
INLINE Forecast current_forecast(const Forecaster *forecaster) {
  const ForecastState *state = &forecaster->states[forecaster->state], *overall = &forecaster->overall;
  Forecast prior =
      forecast_towards(overall->forecast, (Forecast){1.f / 3, 1.f / 3}, 3 / (overall->visits + 3));
  return forecast_towards(state->forecast, prior, 16 / (state->visits + 16));
}

INLINE void forecast_kind(const Forecaster *forecaster, float chances[FRAME_KINDS]) {
  Forecast forecast = current_forecast(forecaster);
  chances[FRAME_NEW] = forecast.fresh;
  chances[FRAME_REPEAT] = 1 - forecast.fresh - forecast.back;
  chances[FRAME_BACK] = forecast.back;
}

// Moves on to the state after a frame, as a frozen forecaster does. `activity` is finite and not negative.
INLINE void forecaster_follow(Forecaster *forecaster, int kind, float activity) {
  int repeats = forecaster->repeats = kind == FRAME_NEW ? 0 : MIN(forecaster->repeats + 1, 64);
  int history = (repeats > 0) + (repeats > 3) + (repeats > 63) + 3 * (kind == FRAME_BACK);
  float usual = forecaster->usual_activity += (activity - forecaster->usual_activity) / 32;
  int level = (2 * activity > usual) + (activity > 2 * usual);
  forecaster->state = history * FORECAST_ACTIVITIES + 2 * level + (activity > forecaster->activity);
  forecaster->activity = activity;
  if (usual < 1e-30f) forecaster->usual_activity = 0;  // denormals are slow
}

INLINE void forecast_state_learn(ForecastState *state, Forecast target) {
  state->visits = MIN(state->visits + 1, FORECAST_MEMORY);
  state->forecast = forecast_towards(state->forecast, target, 1 / state->visits);
}

INLINE void forecaster_learn(Forecaster *forecaster, int kind, float activity) {
  const float never = 1e-9f, discount = 0.25f;  // `never` keeps the chances clear of denormals
  ForecastState *left = &forecaster->states[forecaster->state];
  Forecast seen = {kind == FRAME_NEW ? 1 : never, kind == FRAME_BACK ? 1 : never};
  forecaster_follow(forecaster, kind, activity);
  forecast_state_learn(left, forecast_towards(seen, current_forecast(forecaster), discount));
  forecast_state_learn(&forecaster->overall, seen);
}
