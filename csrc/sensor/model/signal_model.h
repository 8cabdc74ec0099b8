// The model of one channel at the default and max levels. For each change from one value to the next,
// predictor.h gives the expected change, spread.h the expected size of the error, and distribution.h turns
// the two into chances for the range coder. All three learn as they go, in the decoder too, so no weights are
// sent. They update their weights once a frame of 16 values, which lets the work for a frame run in vectors.
//
// The options: `refit` is the fewest values between two least-squares fits, `references` how many other
// channels are inputs, `taps` the length of the filter for tones, and `history` how many values back a
// similar frame is looked for.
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
  uint32_t quiet;        // changes since the last move
  uint8_t zero_history;  // one bit for each of the last changes
  uint8_t symbol, steady_steps;
  bool has_fallen, steady;
} SignalModel;

enum { FILTER_DELAY = 128, FILTER_TRIAL = 2048 };  // in frames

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
  model->predictor.filter_rest = FILTER_DELAY;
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
} SeriesPass;

INLINE float follow_change(SignalModel *model, int64_t change) {
  float size = change - model->stride;
  model->steady = change == model->last_change;
  model->value += model->last_change = change;
  model->last_move = change | (model->last_move & -(int64_t)!change);
  model->quiet = (model->quiet + 1) & -!change;
  model->zero_history = model->zero_history << 1 | !change;
  model->level = next_level(model->level, size);
  return size;
}

INLINE void notice_stride(SignalModel *model, int64_t change) {
  model->has_fallen |= change < 0;
  if (LIKELY(model->has_fallen)) return;
  bool is_steady = absolute(change - model->last_change) < absolute(change - model->stride) / 16;
  model->steady_steps = is_steady ? model->steady_steps + 1 : 0;
  if (model->steady_steps < 4) return;
  model->stride = change;
  model->level = 0;
}

// What is known ahead about how large a frame's errors will be.
typedef struct {
  Lanes each[HINTS];
  Lanes widening;  // their sum, in the logarithm of the scale
  Lanes rows;      // the context that the other channels give
} ScaleHints;

static void gather_scale_hints(const SeriesPass *pass, uint32_t start, int count, bool matched,
                               const FrameInputs *frame_inputs, ScaleHints *scale_hints) {
  const Spread *spread = &pass->model->spread;
  const Trace *first = pass->others, *second = first + (pass->other_count > 1);
  memset(scale_hints, 0, sizeof *scale_hints);
  FOR_EACH (i, pass->series->jumps ? count : 0)
    scale_hints->each[HINT_JUMP].real[i] = pass->series->jumps[start + i].kind;
  FOR_PARTS (p) {
    uint32_t at = start + p * WIDTH;
    scale_hints->rows.i[p] = ints(BY_OTHERS);
    if (matched) {
      const Lanes *echoes = frame_inputs->echoes;
      Floats size = (magnitudes(echoes[ECHO_BEFORE].f[p]) + magnitudes(echoes[ECHO_AFTER].f[p])) / 4 +
                    magnitudes(echoes[ECHO_AT].f[p]) / 2;
      scale_hints->each[HINT_MATCH].f[p] =
          floats_within(rough_log2(size * exp2_of(-spread->log_base) + 0.25f), 12);
    }
    if (pass->other_count) {
      Floats surprise = load_floats(first->surprises + at);
      scale_hints->each[HINT_OTHER].f[p] = rough_log2(surprise + 0.25f);
      scale_hints->each[HINT_SECOND].f[p] = rough_log2(load_floats(second->surprises + at) + 0.25f);
      scale_hints->each[HINT_AHEAD].f[p] = rough_log2(load_floats(first->surprises + at + 1) + 0.25f);
      scale_hints->rows.i[p] -= 4 * ((surprise > 0.7f) + (surprise > 3)) +
                                2 * (load_floats(first->changes + at) == 0) +
                                (load_floats(second->changes + at) == 0);
    }
    FOR_EACH (i, HINTS) scale_hints->widening.f[p] += scale_hints->each[i].f[p] * spread->hint_weights[i];
  }
}

INLINE void choose_rows(const SignalModel *model, int place, int *rows) {
  rows[0] = BY_SYMBOL + model->symbol;
  rows[1] = BY_HISTORY + (model->zero_history & 7);
  // A new frame has a change somewhere, so its last quiet values are less likely than they seem.
  bool must_move_soon = (place > FRAME - 5) & (model->quiet >= (uint32_t)place);
  int quiet = 2 * MIN(bit_length(2 * (uint64_t)model->quiet + 1) - 1, 5) + (model->last_move > 0);
  rows[2] = BY_QUIET + (UNLIKELY(must_move_soon) ? 12 + FRAME - 1 - place : quiet);
  rows[3] = BY_VALUE + (model->value & (VALUE_ROWS - 1));
}

// How a frame's values came out. Lanes past its end are 0.
typedef struct {
  Lanes scales, misses;
  SpreadSlopes slopes;
} Results;

INLINE void code_values(SeriesPass *pass, uint32_t start, int count, int taps, FrameInputs *frame_inputs,
                        const ScaleHints *scale_hints, Results *results, bool decoding) {
  SignalModel *model = pass->model;
  Spread *spread = &model->spread;
  Series series = *pass->series;
  Window window = open_window(&model->predictor, pass->changes + start, pass->errors + start);
  float inverse_age = 1 / (float)(int64_t)(model->age + count / 2 + 1);
  Expectation expected = {.rate = 0.008f + 0.7f * __builtin_sqrtf(inverse_age),
                          .excess_rate = 0.004f + inverse_age / 2,
                          .context = pass->context};
  FOR_EACH (i, count) {
    uint32_t at = start + i;
    int jump = series.jumps ? series.jumps[at].kind : JUMP_NONE;
    if (UNLIKELY(jump)) {
      window.recent = (Lanes){0};
      window.older = model->level = 0;
      push_change(&window, series.jumps[at].change - (float)model->stride);
      model->last_change = model->last_move = rounded(series.jumps[at].change);
    }
    series.trace.levels[at] = model->level;
    if (taps)
      near_echo(&model->predictor, frame_inputs, i, &window, pass->errors + at,
                (float *)(model + 1) + taps - LANES);
    float first = first_guess(&model->predictor, frame_inputs, i, &window, model->level);
    float guess = expected.guess = within(first + frame_inputs->echo.real[i], -4e18f, 4e18f);
    float log_scale = within(spread->log_scale + scale_hints->widening.real[i], -2.05f, 58),
          usual = exp2_of(log_scale);
    float for_error = spread->of_error * spread->error, for_guess = spread->of_guess * magnitude(guess);
    float scale = expected.scale = usual + for_error + for_guess;
    Lanes inputs = spread->inputs;
    advance_spread(spread, window.last, ++model->age > 400 ? 0 : 1 / (float)(int64_t)model->age);

    expected.origin = model->stride;
    expected.exacts[1] = model->last_change, expected.exacts[2] = -model->last_move;
    choose_rows(model, count == FRAME ? i : 0, expected.rows);
    expected.rows[4] = scale_hints->rows.lane[i];
    expected.rows[5] = BY_SCALE + (jump ? 11 + jump : (int)within(1.5f * log_scale + 5, 0, 11));
    expected.rows[6] = BY_GUESS + (int)within(guess * (1 / MAX(0.6f * usual, 0.1f)) + 6.5f, 0, 12);
    int64_t coded = decoding ? 0 : series.changes[at];
    Outcome outcome = code_change(pass->coding, &model->distribution, &expected, &coded, decoding);
    model->symbol = outcome.symbol;
    notice_stride(model, series.changes[at] = coded);
    float change = series.trace.changes[at] = follow_change(model, coded), miss = change - guess;

    spread->error = magnitude(miss);
    spread->share = outcome.share;
    // A leap to another level says nothing about what follows, so the channel's own history leaves it out.
    float leap = 40 * (scale + spread->means.real[SLOWEST_ERRORS] + 0.5f);
    if (UNLIKELY(spread->error > leap && model->age > 4))
      spread->error = leap, change = first = model->level = 0;
    push_change(&window, pass->changes[at] = frame_inputs->samples[i].terms[TARGET] = change);
    pass->errors[at] = within(change - first, -1e17f, 1e17f);

    results->scales.real[i] = scale + 0.3f;
    results->misses.real[i] = miss;
    float slope = outcome.share * MIN(outcome.slope, 5.f) / scale;
    SpreadSlopes *slopes = &results->slopes;
    add_scaled(slopes->of_weights.real, inputs.real, slopes->of_values.real[i] = slope * usual, LANES);
    slopes->of_error += slope * for_error;
    slopes->of_guess += slope * for_guess;
  }
}

// The bits that the match saved.
static float match_savings(const Predictor *predictor, const FrameInputs *frame_inputs,
                           const Results *results) {
  Lanes gains;
  FOR_PARTS (p) {
    Floats unit = 1 / (results->scales.f[p] + 1e-9f), miss = results->misses.f[p];
    Floats without = miss + frame_inputs->echo.f[p] -
                     frame_inputs->echoes[ECHO_FILTER].f[p] * predictor->echo_weights[ECHO_FILTER];
    Floats gain = bell_fall(magnitudes(floats_within(without * unit, 1e4f))) -
                  bell_fall(magnitudes(floats_within(miss * unit, 1e4f)));
    gains.f[p] = floats_if(results->scales.f[p] > 0, gain);
  }
  return lanes_sum(&gains);
}

static void learn_from_frame(SeriesPass *pass, uint32_t start, int count, bool matched, int taps,
                             FrameInputs *frame_inputs, const Results *results) {
  SignalModel *model = pass->model;
  Lanes errors = load_lanes(pass->errors + start), weights, echo_weights, surprises;
  FOR_PARTS (p) {
    // Outliers count for less, as they would under a distribution with heavy tails. So does what only a match
    // could foresee.
    Ints is_value = LANE_INDEX.i[p] < count;
    Floats unit = 1 / (results->scales.f[p] + 1e-9f),
           surprise = floats_within(magnitudes(results->misses.f[p] * unit), 1e4f);
    Floats error = floats_within(errors.f[p] * unit, 1e9f),
           echo = floats_within(frame_inputs->echo.f[p] * unit, 1e9f);
    weights.f[p] = unit * rough_inverse_root(2.5f + 0.2f * error * error + 3 * echo * echo);
    echo_weights.f[p] = floats_if(is_value, unit * rough_inverse_root(2.5f + 0.2f * surprise * surprise));
    surprises.f[p] = floats_within(surprise, 30);
  }
  store_lanes(pass->series->trace.surprises + start, &surprises);
  FOR_EACH (i, count)
    FOR_EACH (half, 2)
      FOR_PARTS (p) {
        Floats *terms = &frame_inputs->samples[i].halves[half].f[p];
        *terms = floats_within(*terms * weights.real[i], 1e6f);
      }
  if (matched && !pass->coding->decoding)
    model->frames.lag_savings += match_savings(&model->predictor, frame_inputs, results);
  if (taps) filter_learn((float *)(model + 1), taps, pass->errors + start, frame_inputs, &results->scales);
  echoes_learn(&model->predictor, frame_inputs, &results->misses, &echo_weights, count,
               matched ? 0 : ECHO_FILTER, taps ? ECHOES : ECHO_FILTER);
  predictor_learn(&model->predictor, frame_inputs->samples, count, pass->other_count,
                  pass->coding->options.refit, model->age);
}

static void code_new_frame(SeriesPass *pass, uint32_t start, int count, FrameInputs *frame_inputs) {
  SignalModel *model = pass->model;
  uint32_t lag = model->frames.match ? model->frames.lag : 0;
  int taps = model->predictor.filter_rest ? 0 : pass->coding->options.taps;
  gather_echoes(&model->predictor, frame_inputs, pass->errors + start, lag, (float *)(model + 1), taps);
  ScaleHints scale_hints;
  gather_scale_hints(pass, start, count, lag, frame_inputs, &scale_hints);
  Results results = {0};
  pass->coding->decoding ? code_values(pass, start, count, taps, frame_inputs, &scale_hints, &results, true)
                         : code_values(pass, start, count, taps, frame_inputs, &scale_hints, &results, false);
  spread_learn(&model->spread, &results.slopes, scale_hints.each, 1 / (float)(int64_t)model->age);
  learn_from_frame(pass, start, count, lag, taps, frame_inputs, &results);
}
