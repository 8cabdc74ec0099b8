// Replaces a channel's exact plan by one that uses its error bound.
#pragma once

#include "sensor/model/planner.h"
#include "spectral.h"

// The nearest integer sample to a grid point.
INLINE int64_t sample_at(const SensorOptions *options, const Grid *grid, int64_t index) {
  int64_t value = index * grid->multiple + grid->remainder,
          span = 1ll << MIN(8 * options->sample_size - 1, 62);
  if (options->sample_size == 8) return value;
  int64_t lowest = options->form == FORM_UNSIGNED ? 0 : -span;
  return MAX(lowest, MIN(value, lowest + 2 * span - 1));
}

static void copy_similar_points(Coding *coding, Batch *batch, const Grid *grid, PointRanges *ranges,
                                double error, uint64_t first_row) {
  double *restored = values_of(coding, batch);
  FOR_EACH (i, batch->numbers ? 0 : batch->count)
    restored[i] = sample_at(&coding->options, grid, batch->indices[i]);
  uint16_t *lags = TAKE_ZEROS(&coding->scratch, uint16_t, batch->count);
  copy_similar(ranges->values, restored, batch->count, -first_row % HOP, coding->options.history, error,
               lags);
  FOR_EACH (i, batch->count) {
    if (!lags[i]) continue;
    batch->indices[i] = batch->indices[i - lags[i]];
    if (batch->numbers) batch->numbers[i] = batch->numbers[i - lags[i]];
    ranges->lags[i / FRAME] = lags[i];
  }
}

// Values in clusters can pass for a coarse grid, but their details then hold much that the bound would let
// go.
static bool strays_from_grid(const Grid *grid, const Batch *batch, const double *values, double error) {
  uint32_t far = 0;
  FOR_EACH (i, grid->kind == GRID_TIGHT || grid->kind == GRID_DRIFTING ? batch->count - 1 : 0)
    far +=
        size_of(values[i + 1] - values[i] - (batch->indices[i + 1] - batch->indices[i]) * grid->step) > error;
  return 4 * far > batch->count;
}

// Rounding can spoil what was regular, such as a ramp or a few set values. The estimates are rough.
static bool is_cheaper_exactly(const Plan *exact, const Batch *batch, const PointRanges *ranges) {
  return (exact->pure || !batch->numbers) && 2 * estimate_bits(batch->indices, NULL, batch->count) <=
                                                 estimate_bits(ranges->indices, ranges->lags, batch->count);
}

// Moves the batch's values within `error`, unless they cost no more as they are.
static void plan_within(Coding *coding, const Channel *channel, Batch *batch, const double *values,
                        double error, uint64_t first_row, Plan *plan) {
  uint32_t count = batch->count, fixed = 0;
  FOR_EACH (i, batch->numbers ? count : 0) fixed += batch->numbers[i].fixed;
  if (fixed > count / 8 + (count > 1)) return;
  double *starts = TAKE(&coding->scratch, double, count);
  FOR_EACH (i, count) {
    const DeviceState *state = batch->keyed ? &channel->device_states[batch->devices[i]] : NULL;
    bool begins = !i || (state && batch->devices[i] != batch->devices[i - 1]);
    starts[i] =
        begins ? grid_point(&channel->grid, state ? state->index : channel->index) : __builtin_nan("");
  }
  PointRanges ranges = {count, values, starts, .indices = new_indices(&coding->scratch, count),
                        .lags = TAKE(&coding->scratch, uint16_t, count / FRAME + 1)};
  Planner *planner = channel->planner;
  ranges.is_unbiased = rounds_without_bias(&coding->options) && !coding->options.spectral;
  ranges.drift = planner->drift;
  double usual = 0;
  FOR_EACH (i, count) {
    if (!is_finite(values[i])) continue;
    ranges.lowest = MIN(ranges.lowest, values[i]), ranges.highest = MAX(ranges.highest, values[i]);
    usual += size_of(values[i]) / count;
  }
  ranges.most_drift = drift_to_aim_for(error, usual, channel->count + count);
  Grid natural = plan->grid;
  if (ranges.is_unbiased && strays_from_grid(&natural, batch, values, error)) natural.kind = GRID_LOOSE;
  Tolerance tolerance = choose_points(coding, &natural, error, &planner->strategy, &ranges);
  if (!tolerance.spacing) return;
  if (ranges.is_unbiased && count >= FEWEST_TO_COMPARE && is_cheaper_exactly(plan, batch, &ranges)) return;
  bool pure = !batch->numbers;
  FOR_EACH (i, batch->numbers ? 0 : count)
    if (!(size_of(sample_at(&coding->options, &tolerance.grid, ranges.indices[i]) - values[i]) <= error) ||
        (coding->options.form == FORM_UNSIGNED && ranges.indices[i] < 0))
      return;
  if (batch->numbers)
    pure = settle_numbers(&tolerance.grid, coding->float_size, error, &ranges, batch->numbers);
  batch->indices = ranges.indices;
  FOR_EACH (i, count) {
    double restored = batch->numbers ? number_value(batch->numbers[i], coding->float_size)
                                     : sample_at(&coding->options, &tolerance.grid, ranges.indices[i]);
    if (is_finite(restored - values[i])) planner->drift += restored - values[i];
  }
  if (coding->options.spectral)
    copy_similar_points(coding, batch, &tolerance.grid, &ranges, error, first_row);
  *plan = (Plan){tolerance.grid, pure, 0, ranges.lags};
}
