// The model of one channel at the default and max levels: frames, a predictor, a spread and a distribution.
#pragma once

#include "distribution.h"
#include "frames.h"
#include "predictor.h"
#include "spread.h"

// Followed by the long filter's weights, and by the top halves of the errors that it and the matches read.
typedef struct {
  Predictor predictor;
  Spread spread;
  Distribution distribution;
  Frames frames;
  float changes[KEPT_CHANGES];
  uint64_t age, frame_count;       // the samples that were sent, and all frames
  int64_t value;                   // the sum of all changes
  int64_t last_change, last_move;  // a move is a change that is not 0
  int64_t stride;                  // of a clock or counter. It is taken off, since floats could not hold it.
  float level;
  uint32_t quiet;     // changes since the last move
  uint8_t stillness;  // one bit for each of the last changes
  uint8_t symbol, paces;
  bool has_fallen, steady;
} SignalModel;

typedef struct {
  uint64_t all, unsent;
} FrameCounts;

INLINE size_t kept_errors(const SensorOptions *options) {
  return MAX(options->history + FRAME, options->taps + FRAME);
}

INLINE size_t signal_size(const SensorOptions *options) {
  return sizeof(SignalModel) + options->taps * sizeof(float) + kept_errors(options) * sizeof(uint16_t);
}

static void signal_init(SignalModel *model) {
  spread_init(&model->spread);
  distribution_init(&model->distribution);
}

// A series while it is coded. The changes, as floats, and the first stage's errors have their history ahead.
typedef struct {
  Coding *coding;
  SignalModel *model;
  Series *series;
  const Trace *others;
  int other_count;
  uint32_t context;
  float *changes, *errors;
} Pass;

INLINE float follow_change(SignalModel *model, int64_t change) {
  float size = change - model->stride;
  model->steady = change == model->last_change;
  model->value += model->last_change = change;
  model->last_move = change ? change : model->last_move;
  model->quiet = change ? 0 : model->quiet + 1;
  model->stillness = model->stillness << 1 | !change;
  model->level = next_level(model->level, size);
  return size;
}

INLINE void notice_stride(SignalModel *model, int64_t change) {
  model->has_fallen |= change < 0;
  if (LIKELY(model->has_fallen)) return;
  bool keeps_pace = absolute(change - model->last_change) < absolute(change - model->stride) / 16;
  model->paces = keeps_pace ? model->paces + 1 : 0;
  if (model->paces < 4) return;
  model->stride = change;
  model->level = 0;
}

INLINE void choose_rows(const Pass *pass, uint32_t at, int place, int jump, Expectation *expected) {
  const SignalModel *model = pass->model;
  int *rows = expected->rows, others = 0;
  rows[0] = BY_SCALE + (jump ? 11 + jump : (int)within(1.5f * model->spread.log_scale + 5, 0, 11));
  rows[1] = BY_SYMBOL + model->symbol;
  rows[2] = BY_HISTORY + (model->stillness & 7);
  rows[3] = BY_GUESS + (int)within(expected->guess / MAX(0.5f * expected->scale, 0.1f) + 6.5f, 0, 12);
  if (pass->other_count) {
    const Trace *first = pass->others, *second = first + (pass->other_count > 1);
    float surprise = first->surprises[at];
    others = 4 * ((surprise > 0.7f) + (surprise > 3)) + 2 * !first->changes[at] + !second->changes[at];
  }
  rows[4] = BY_OTHERS + others;
  // A new frame has a change somewhere, so its last quiet values are less likely than they seem.
  bool overdue = place > FRAME - 5 && model->quiet >= (uint32_t)place;
  rows[5] = BY_QUIET + (overdue ? 12 + FRAME - 1 - place
                                : 2 * MIN(bit_length(model->quiet), 5) + (model->last_move > 0));
  rows[6] = BY_VALUE + (model->value & 31);
}

INLINE void code_new_frame(Pass *pass, uint32_t start, int count, uint32_t lag, Terms *samples,
                           bool decoding) {
  SignalModel *model = pass->model;
  Predictor *predictor = &model->predictor;
  Spread *spread = &model->spread;
  Series *series = pass->series;
  int taps = predictor->filter_rest ? 0 : pass->coding->options.taps;
  float *filter = (float *)(model + 1), filter_step = 0;
  if (taps)
    filter_step = TUNE(23, 0.02f) / (dot(pass->errors + start - taps, pass->errors + start - taps, taps) + 1);
  float most_step = __builtin_sqrtf(filter_step) * 0.1f;
  Lanes recent = load_lanes(pass->changes + start - FRAME);
  FOR_EACH (i, count) {
    uint32_t at = start + i;
    int jump = series->jumps ? series->jumps[at].kind : JUMP_NONE;
    if (UNLIKELY(jump)) {
      recent = (Lanes){.real[LANES - 1] = series->jumps[at].change - (float)model->stride};
      model->last_change = model->last_move = rounded(series->jumps[at].change);
      model->level = 0;
    }
    series->trace.levels[at] = model->level;
    float first = first_guess(predictor, &samples[i], recent, model->level), *errors = pass->errors + at;
    Quad echoes = {0};
    if (lag) echoes = (Quad){errors[-(int)lag - 1], errors[-(int)lag], errors[1 - (int)lag]};
    if (taps) echoes[ECHO_FILTER] = within(dot(errors - taps - 1, filter, taps), -4e18f, 4e18f);
    Quad echoed = echoes * predictor->echo_weights;

    float guess = within(first + ((echoed[0] + echoed[1]) + (echoed[2] + echoed[3])), -4e18f, 4e18f);

    Lanes hints = {0};
    set_lane(&hints, HINT_GUESS, magnitude(guess));
    set_lane(&hints, HINT_CHANGE, magnitude(recent.real[LANES - 1]));
    set_lane(&hints, HINT_MATCH,
             lag ? (magnitude(echoes[ECHO_BEFORE]) + magnitude(echoes[ECHO_AFTER])) / 4 +
                       magnitude(echoes[ECHO_AT]) / 2
                 : 0.75f * spread->base);
    set_lane(&hints, HINT_JUMP, spread->base * (0.75f + 3 * jump));
    set_lane(&hints, HINT_LAST, spread->scale);
    if (pass->other_count) {
      set_lane(&hints, HINT_OTHER, spread->base * pass->others[0].surprises[at]);
      set_lane(&hints, HINT_AHEAD, spread->base * pass->others[0].surprises[at + 1]);
      set_lane(&hints, HINT_SECOND, spread->base * pass->others[pass->other_count > 1].surprises[at]);
    }
    predict_spread(spread, &hints);

    Expectation expected = {.guess = guess,
                            .scale = spread->scale,
                            .origin = model->stride,
                            .exacts = {0, model->last_change, -model->last_move},
                            .youth = 1 / (float)(int64_t)++model->age,
                            .context = pass->context};
    choose_rows(pass, at, count == FRAME ? i : 0, jump, &expected);
    Outcome outcome =
        code_change(pass->coding, &model->distribution, &expected, &series->changes[at], decoding);
    model->symbol = outcome.symbol;
    notice_stride(model, series->changes[at]);
    float change = pass->changes[at] = follow_change(model, series->changes[at]), error = change - guess;
    series->trace.changes[at] = change;
    // A leap to another level says nothing about what follows, so the channel's own history leaves it out.
    if (UNLIKELY(magnitude(error) > TUNE(41, 40) * (spread->scale + spread->errors.real[5] + 0.5f) &&
                 model->age > 4))
      pass->changes[at] = change = first = model->level = 0;
    lanes_push(&recent, change);
    *errors = within(change - first, -1e17f, 1e17f);

    float scale = spread->scale + TUNE(24, 0.15f), surprise = MIN(magnitude(error) / scale, 1e4f);
    series->trace.surprises[at] = MIN(surprise, 30);
    spread_learn(spread, magnitude(error), outcome.slope, outcome.share, expected.youth);
    // Outliers count for less, as they would under a distribution with heavy tails. So does what only a match
    // could foresee.
    float echo = guess - first;
    float weight =
        1 / __builtin_sqrtf(2.5f * scale * scale + TUNE(26, 0.2f) * *errors * *errors + 3 * echo * echo);
    set_lane(&samples[i].halves[1], LANES - 1, change);
    FOR_EACH (half, 2)
      FOR_PARTS (p) samples[i].halves[half].f[p] = floats_within(samples[i].halves[half].f[p] * weight, 1e6f);
    if (taps) {
      float miss = within(*errors - echoes[ECHO_FILTER], -4 * scale, 4 * scale);
      add_scaled(filter, errors - taps - 1, within(miss * filter_step, -most_step, most_step), taps);
    }
    if (!decoding && lag) {
      float without = (error + echoed[ECHO_BEFORE] + echoed[ECHO_AT] + echoed[ECHO_AFTER]) / scale;
      model->frames.earned += 1.44f * (__builtin_sqrtf(4 + MIN(without * without, 1e8f)) -
                                       __builtin_sqrtf(4 + surprise * surprise));
    }
    if (lag || taps) {
      weight = 1 / (scale * __builtin_sqrtf(2.5f + 0.2f * surprise * surprise));
      FOR_EACH (e, 4) echoes[e] = within(echoes[e] * weight, -100, 100);
      echoes_learn(predictor, echoes, within(error * weight, -100, 100));
    }
  }
}

// The first stage's errors, which the encoder can know ahead, as the weights change only between frames.
static Lanes preview_errors(const Pass *pass, uint32_t start, Terms *samples) {
  const SignalModel *model = pass->model;
  Lanes errors, recent = load_lanes(pass->changes + start - FRAME);
  float level = model->level;
  FOR_EACH (i, FRAME) {
    float change = pass->series->changes[start + i] - model->stride;
    errors.real[i] =
        within(change - first_guess(&model->predictor, &samples[i], recent, level), -1e17f, 1e17f);
    lanes_push(&recent, change);
    level = next_level(level, change);
  }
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
INLINE int code_frame_header(Pass *pass, uint32_t start, int count, Terms *samples) {
  Coding *coding = pass->coding;
  SignalModel *model = pass->model;
  Frames *frames = &model->frames;
  uint32_t reach = MIN((uint32_t)coding->options.history, model->frame_count * FRAME), lag = frames->lag;
  int64_t course = model->steady ? model->last_change : 0;
  int kind = code_frame_kind(coding->coder, frames,
                             coding->decoding ? 0 : choose_kind(pass, start, count, course, &lag));
  frames->silence = kind == FRAME_NEW ? 0 : frames->silence + 1;
  if (kind == FRAME_BACK) {
    if (code_flag(coding->coder, &frames->moved[frames->silence > 1], lag != frames->lag))
      frames->lag = code_lag(coding->coder, lag, reach);
    require(frames->lag && frames->lag <= start + KEPT_CHANGES);
  }
  if (kind != FRAME_NEW)
    return copy_frame(pass, start, count, kind == FRAME_BACK ? frames->lag : 0, course), kind;

  gather_outside(samples, pass->others, pass->other_count, start, pass->changes + start);
  if (count < FRAME) return kind;
  int match = MATCH_NONE, before = frames->match;
  if (!coding->decoding) {
    Lanes errors = preview_errors(pass, start, samples);
    match = choose_match(frames, &errors, pass->errors + start, reach, model->spread.errors.real[5], &lag);
  }
  frames->match = code_flag(coding->coder, &frames->matched[before], match != MATCH_NONE);
  if (frames->match && code_flag(coding->coder, &frames->rematched[before], match == MATCH_OTHER)) {
    frames->match = MATCH_OTHER;
    frames->lag = code_lag(coding->coder, lag, reach);
  }
  return kind;
}

// The long filter is tried now and then, and stays on while it helps.
INLINE void review_filter(Predictor *predictor, uint64_t frame_count) {
  if (predictor->filter_rest) {
    predictor->filter_rest--;
  } else if (frame_count % 512 == 511 &&
             predictor->echo_products[ECHO_FILTER] * predictor->echo_weights[ECHO_FILTER] < TUNE(27, 0.5f)) {
    predictor->filter_rest = 2048;
  }
}

INLINE void code_frames(Pass *pass, FrameCounts *counts, bool decoding) {
  SignalModel *model = pass->model;
  const SensorOptions *options = &pass->coding->options;
  for (uint32_t start = 0; start < pass->series->count; start += FRAME) {
    int count = MIN(FRAME, pass->series->count - start), kind = FRAME_NEW;
    bool has_header = options->history && count >= SHORTEST_FRAME;
    Terms samples[FRAME];
    if (has_header) {
      kind = code_frame_header(pass, start, count, samples);
    } else {
      gather_outside(samples, pass->others, pass->other_count, start, pass->changes + start);
    }
    if (kind == FRAME_NEW) {
      code_new_frame(pass, start, count, model->frames.match ? model->frames.lag : 0, samples, decoding);
      predictor_learn(&model->predictor, samples, count, pass->other_count, options->refit, model->age);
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
  coding->decoding ? code_frames(&pass, counts, true) : code_frames(&pass, counts, false);
  series->trace.changes[-1] = pass.changes[-1];
  memcpy(model->changes, changes + series->count, sizeof model->changes);
  FOR_EACH (i, kept) history[i] = (errors + series->count)[i] >> 16;
}
