// Codes a channel frame by frame (frames.h). A repeated frame is copied, and only a new one goes through
// signal_model.h. With the option `credit`, a frame is sent after at most that many that were not.
#pragma once

#include "signal_model.h"

// The first stage's errors, which the encoder can know ahead, as the weights change only between frames.
static Lanes preview_errors(const SeriesPass *pass, uint32_t start, const FrameInputs *frame_inputs) {
  const SignalModel *model = pass->model;
  float *changes = pass->changes + start, level = model->level;
  Lanes errors, guesses = frame_inputs->outside;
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
INLINE int64_t repeated_change(const SeriesPass *pass, uint32_t at, uint32_t lag, int64_t steady_change) {
  return lag ? pass->model->stride + rounded(pass->changes[(int)at - (int)lag]) : steady_change;
}

static bool repeats(const SeriesPass *pass, uint32_t start, int count, uint32_t lag, int64_t steady_change) {
  FOR_EACH (i, count)
    if (pass->series->changes[start + i] != repeated_change(pass, start + i, lag, steady_change))
      return false;
  return true;
}

static void copy_frame(SeriesPass *pass, uint32_t start, int count, uint32_t lag, int64_t steady_change) {
  Series *series = pass->series;
  for (uint32_t at = start; at < start + count; at++) {
    series->trace.levels[at] = pass->model->level;
    series->trace.surprises[at] = 0;
    series->trace.changes[at] = pass->changes[at] =
        follow_change(pass->model, series->changes[at] = repeated_change(pass, at, lag, steady_change));
    pass->errors[at] = lag ? pass->errors[(int)at - (int)lag] : 0;
  }
}

// A copy pays for a new lag, or for breaking a run of new frames, only if it holds a few moves.
static int choose_kind(const SeriesPass *pass, uint32_t start, int count, int64_t steady_change,
                       uint32_t *lag) {
  const Frames *frames = &pass->model->frames;
  const Series *series = pass->series;
  uint32_t credit = pass->coding->options.credit, moves = 0;
  if (credit && frames->unsent_run >= credit) return FRAME_NEW;
  if (repeats(pass, start, count, 0, steady_change)) return FRAME_REPEAT;
  if (series->lags && series->lags[start / FRAME]) *lag = series->lags[start / FRAME];
  if (!*lag || *lag > start + KEPT_CHANGES || !repeats(pass, start, count, *lag, 0)) return FRAME_NEW;
  FOR_EACH (i, count) moves += series->changes[start + i] != 0;
  return moves > (*lag == frames->lag ? 1u : 3u) || frames->unsent_run ? FRAME_BACK : FRAME_NEW;
}

// Codes the header of a frame, and returns its kind.
INLINE int code_frame_header(SeriesPass *pass, uint32_t start, int count, FrameInputs *frame_inputs) {
  Coding *coding = pass->coding;
  SignalModel *model = pass->model;
  Frames *frames = &model->frames;
  uint32_t reach = MIN((uint32_t)coding->options.history, model->frame_count * FRAME), lag = frames->lag;
  int64_t steady_change = model->steady ? model->last_change : 0;
  int kind = code_frame_kind(coding->coder, frames,
                             coding->decoding ? 0 : choose_kind(pass, start, count, steady_change, &lag));
  frames->unsent_run = kind == FRAME_NEW ? 0 : frames->unsent_run + 1;
  if (kind == FRAME_BACK) {
    if (code_decision(coding, &frames->moved[frames->unsent_run > 1], lag != frames->lag))
      frames->lag = code_lag(coding->coder, lag, reach);
    require(frames->lag && frames->lag <= start + KEPT_CHANGES);
  }
  if (kind != FRAME_NEW)
    return copy_frame(pass, start, count, kind == FRAME_BACK ? frames->lag : 0, steady_change), kind;

  gather_outside(&model->predictor, frame_inputs, pass->others, pass->other_count, start,
                 pass->changes + start);
  if (count < FRAME) return kind;
  int match = MATCH_NONE, before = frames->match;
  if (!coding->decoding) {
    Lanes errors = preview_errors(pass, start, frame_inputs);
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

static void code_frames(SeriesPass *pass, FrameCounts *counts) {
  SignalModel *model = pass->model;
  const SensorOptions *options = &pass->coding->options;
  for (uint32_t start = 0; start < pass->series->count; start += FRAME) {
    int count = MIN(FRAME, pass->series->count - start), kind = FRAME_NEW;
    bool has_header = options->history && count >= SHORTEST_FRAME;
    FrameInputs ahead, *frame_inputs = &ahead;
    if (has_header) {
      kind = code_frame_header(pass, start, count, frame_inputs);
    } else {
      gather_outside(&model->predictor, frame_inputs, pass->others, pass->other_count, start,
                     pass->changes + start);
    }
    if (kind == FRAME_NEW) {
      code_new_frame(pass, start, count, frame_inputs);
      review_filter(&model->predictor, model->frame_count);
    }
    if (has_header)
      forecaster_learn(&model->frames.forecaster, kind,
                       MIN(sum_of_squares(load_lanes(pass->changes + start)) / count, 1e30f));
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
  SeriesPass pass = {
      coding, model, series, others, other_count, context, changes + KEPT_CHANGES, (float *)errors + kept};
  code_frames(&pass, counts);
  series->trace.changes[-1] = pass.changes[-1];
  memcpy(model->changes, changes + series->count, sizeof model->changes);
  FOR_EACH (i, kept) history[i] = (errors + series->count)[i] >> 16;
}
