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
  Tolerance tolerance = choose_points(coding, &plan->grid, error, &channel->planner->strategy, &ranges);
  if (!tolerance.spacing) return;
  bool pure = !batch->numbers;
  FOR_EACH (i, batch->numbers ? 0 : count)
    if (!(size_of(sample_at(&coding->options, &tolerance.grid, ranges.indices[i]) - values[i]) <= error) ||
        (coding->options.form == FORM_UNSIGNED && ranges.indices[i] < 0))
      return;
  if (batch->numbers)
    pure = settle_numbers(&tolerance.grid, coding->float_size, error, &ranges, batch->numbers);
  batch->indices = ranges.indices;
  if (coding->options.spectral)
    copy_similar_points(coding, batch, &tolerance.grid, &ranges, error, first_row);
  *plan = (Plan){tolerance.grid, pure, 0, ranges.lags};
}
