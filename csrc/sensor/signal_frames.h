// Codes a channel frame by frame. A repeated frame is copied, and only a new one goes through the model.
#pragma once

#include "signal_model.h"

// The first stage's errors, which the encoder can know ahead, as the weights change only between frames.
static Lanes preview_errors(const Pass *pass, uint32_t start, const Outlook *outlook) {
  const SignalModel *model = pass->model;
  float *changes = pass->changes + start, level = model->level;
  Lanes errors, guesses = outlook->outside;
  FOR_EACH (i, FRAME) {
    changes[i] = pass->series->changes[start + i] - model->stride;
    guesses.real[i] += model->predictor.weights.terms[0] * level;
    level = next_level(level, changes[i]);
  }
  for (int i = 1; i < LANES; i++)
    add_scaled(guesses.real, changes - LANES + i, model->predictor.weights.terms[i], LANES);
  FOR_PARTS (p) errors.f[p] = floats_within(load_floats(changes + p * WIDTH) - guesses.f[p], 1e17f);
  return errors;
}

// What a repeated frame has at `at`: the change `lag` back or, with no lag, the channel's steady course.
INLINE int64_t repeated_change(const Pass *pass, uint32_t at, uint32_t lag, int64_t course) {
  return lag ? pass->model->stride + rounded(pass->changes[(int)at - (int)lag]) : course;
}

static bool repeats(const Pass *pass, uint32_t start, int count, uint32_t lag, int64_t course) {
  FOR_EACH (i, count)
    if (pass->series->changes[start + i] != repeated_change(pass, start + i, lag, course)) return false;
  return true;
}

static void copy_frame(Pass *pass, uint32_t start, int count, uint32_t lag, int64_t course) {
  Series *series = pass->series;
  for (uint32_t at = start; at < start + count; at++) {
    series->trace.levels[at] = pass->model->level;
    series->trace.surprises[at] = 0;
    series->trace.changes[at] = pass->changes[at] =
        follow_change(pass->model, series->changes[at] = repeated_change(pass, at, lag, course));
    pass->errors[at] = lag ? pass->errors[(int)at - (int)lag] : 0;
  }
}

// A copy pays for a new lag, or for breaking a run of new frames, only if it holds a few moves.
static int choose_kind(const Pass *pass, uint32_t start, int count, int64_t course, uint32_t *lag) {
  const Frames *frames = &pass->model->frames;
  const Series *series = pass->series;
  uint32_t credit = pass->coding->options.credit, moves = 0;
  if (credit && frames->silence >= credit) return FRAME_NEW;
  if (repeats(pass, start, count, 0, course)) return FRAME_REPEAT;
  if (series->lags && series->lags[start / FRAME]) *lag = series->lags[start / FRAME];
  if (!*lag || *lag > start + KEPT_CHANGES || !repeats(pass, start, count, *lag, 0)) return FRAME_NEW;
  FOR_EACH (i, count) moves += series->changes[start + i] != 0;
  return moves > (*lag == frames->lag ? 1u : 3u) || frames->silence ? FRAME_BACK : FRAME_NEW;
}

// Codes the header of a frame, and returns its kind.
INLINE int code_frame_header(Pass *pass, uint32_t start, int count, Outlook *outlook) {
  Coding *coding = pass->coding;
  SignalModel *model = pass->model;
  Frames *frames = &model->frames;
  uint32_t reach = MIN((uint32_t)coding->options.history, model->frame_count * FRAME), lag = frames->lag;
  int64_t course = model->steady ? model->last_change : 0;
  int kind = code_frame_kind(coding->coder, frames,
                             coding->decoding ? 0 : choose_kind(pass, start, count, course, &lag));
  frames->silence = kind == FRAME_NEW ? 0 : frames->silence + 1;
  if (kind == FRAME_BACK) {
    if (code_decision(coding, &frames->moved[frames->silence > 1], lag != frames->lag))
      frames->lag = code_lag(coding->coder, lag, reach);
    require(frames->lag && frames->lag <= start + KEPT_CHANGES);
  }
  if (kind != FRAME_NEW)
    return copy_frame(pass, start, count, kind == FRAME_BACK ? frames->lag : 0, course), kind;

  gather_outside(&model->predictor, outlook, pass->others, pass->other_count, start, pass->changes + start);
  if (count < FRAME) return kind;
  int match = MATCH_NONE, before = frames->match;
  if (!coding->decoding) {
    Lanes errors = preview_errors(pass, start, outlook);
    match = choose_match(frames, &errors, pass->errors + start, reach,
                         model->spread.means.real[SLOWEST_ERRORS], &lag);
  }
  frames->match = code_decision(coding, &frames->matched[before], match != MATCH_NONE);
  if (frames->match && code_decision(coding, &frames->rematched[before], match == MATCH_OTHER)) {
    frames->match = MATCH_OTHER;
    frames->lag = code_lag(coding->coder, lag, reach);
  }
  return kind;
}

// The long filter is tried now and then, and stays on while it helps.
INLINE void review_filter(Predictor *predictor, uint64_t frame_count) {
  if (predictor->filter_rest) {
    predictor->filter_rest--;
  } else if (frame_count % FILTER_TRIAL == FILTER_TRIAL - 1 &&
             predictor->echo_ratios[ECHO_FILTER].product * predictor->echo_weights[ECHO_FILTER] < 0.5f) {
    predictor->filter_rest = 3 * FILTER_TRIAL;
  }
}

static void code_frames(Pass *pass, FrameCounts *counts) {
  SignalModel *model = pass->model;
  const SensorOptions *options = &pass->coding->options;
  for (uint32_t start = 0; start < pass->series->count; start += FRAME) {
    int count = MIN(FRAME, pass->series->count - start), kind = FRAME_NEW;
    bool has_header = options->history && count >= SHORTEST_FRAME;
    Outlook ahead, *outlook = &ahead;
    if (has_header) {
      kind = code_frame_header(pass, start, count, outlook);
    } else {
      gather_outside(&model->predictor, outlook, pass->others, pass->other_count, start,
                     pass->changes + start);
    }
    if (kind == FRAME_NEW) {
      code_new_frame(pass, start, count, outlook);
      review_filter(&model->predictor, model->frame_count);
    }
    if (has_header)
      forecaster_learn(&model->frames.forecaster, kind,
                       MIN(energy_of(load_lanes(pass->changes + start)) / count, 1e30f));
    model->frame_count++;
    counts->all++;
    counts->unsent += kind != FRAME_NEW;
  }
}

// Fills the series' trace.
static void code_signal(Coding *coding, SignalModel *model, Series *series, const Trace *others,
                        int other_count, uint32_t context, FrameCounts *counts) {
  int kept = kept_errors(&coding->options);
  uint16_t *restrict history = (uint16_t *)((float *)(model + 1) + coding->options.taps);
  float *changes = padded_floats(&coding->scratch, KEPT_CHANGES + series->count);
  uint32_t *errors = (uint32_t *)padded_floats(&coding->scratch, kept + series->count);
  memcpy(changes, model->changes, sizeof model->changes);
  FOR_EACH (i, kept) errors[i] = (uint32_t)history[i] << 16;
  Pass pass = {
      coding, model, series, others, other_count, context, changes + KEPT_CHANGES, (float *)errors + kept};
  code_frames(&pass, counts);
  series->trace.changes[-1] = pass.changes[-1];
  memcpy(model->changes, changes + series->count, sizeof model->changes);
  FOR_EACH (i, kept) history[i] = (errors + series->count)[i] >> 16;
}
