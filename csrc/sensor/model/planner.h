// The encoder's choices for a channel: its grid, the size of its cache of details, and which other channels
// predict it. All are sent, so they can change without a new version of the format. Searches are costly, so
// they are repeated at growing intervals, or when the values stop fitting.
#pragma once

#include "channel.h"
#include "grid_search.h"
#include "references.h"
#include "sensor/lossy/bounds.h"
#include "sensor/parse/roles.h"

enum { RECENT_NUMBERS = 32, MOST_CANDIDATES = 256, MOST_UNALIGNED = 8 };

struct Planner {
  GridScore natural;  // the grid of the values as they came
  bool had_strays;
  uint64_t next_search, no_search_until, backoff;  // counts of values
  uint64_t next_references;
  Number recent[RECENT_NUMBERS];  // so that a stream of single lines can be searched too
  uint32_t recent_count;
  ColumnStats stats;
  double error;  // of this channel alone, or below 0
  Strategy strategy;
  double drift;                                  // the sum of the errors that the bound has let in
  float *device_values, last_value, keyed_gain;  // see devices.h
  struct DeviceDetector *detectors;              // see anomaly/former_room.h
};

static int plan_references(Coding *coding, const Channels *channels, Channel *channel, uint32_t *chosen) {
  Planner *planner = channel->planner;
  const Series *series = &channel->series;
  int most = coding->options.references, count = 0;
  bool measurable = series->count >= 2 * LANES;
  if (!most || !channels->coded_count || channel->count < planner->next_references) return -1;
  if (!measurable && channel->reference_count >= MIN(channels->coded_count, (uint32_t)most)) return -1;
  planner->next_references = (measurable ? 8 : 2) * (channel->count + series->count);

  const float *candidates[MOST_CANDIDATES];
  uint32_t ids[MOST_CANDIDATES];
  int found = 0, unaligned = 0, picks[MOST_REFERENCES];
  FOR_EACH (back, MIN(channels->coded_count, coding->options.refit ? MOST_CANDIDATES : MOST_CANDIDATES / 8)) {
    const Series *other = series_of(channels, ids[found] = channels->coded[channels->coded_count - 1 - back]);
    if (same_rows(other, series) || (can_align(other, series) && unaligned++ < MOST_UNALIGNED))
      candidates[found++] = trace_beside(&coding->scratch, other, series, channels->places).changes;
  }
  if (measurable) count = choose_references(&coding->scratch, series, candidates, found, most, picks);
  FOR_EACH (i, count) chosen[i] = ids[picks[i]];
  // A neighbour tells at least when things get lively.
  int least = MIN(most, !coding->options.refit ? 0 : measurable ? 2 : MOST_REFERENCES);
  for (int i = 0; i < found && count < least; i++) {
    bool taken = false;
    FOR_EACH (j, count) taken |= chosen[j] == ids[i];
    if (!taken) chosen[count++] = ids[i];
  }
  bool same =
      count == (int)channel->reference_count && !memcmp(chosen, channel->references, count * sizeof *chosen);
  return same ? -1 : count;
}

// Divides integer samples by what they have in common.
static Grid plan_integer_grid(Channel *channel, Batch *batch) {
  Planner *planner = channel->planner;
  Grid *grid = &planner->natural.grid;
  if (channel->count >= planner->next_search || grid->multiple > 1) {
    Grid found = grid_of_counts(batch->indices, batch->count, 0);
    if (found.multiple > 1 || !grid->multiple) *grid = found;
    planner->next_search = 2 * (channel->count + batch->count);
  }
  bool fits = true;
  FOR_EACH (i, grid->multiple > 1 ? batch->count : 0)
    fits &= (batch->indices[i] - grid->remainder) % grid->multiple == 0;
  if (!fits) *grid = plain_grid(0, 1, 0);
  return *grid;
}

static void search_grid(Coding *coding, Channel *channel, const Batch *batch) {
  Planner *planner = channel->planner;
  Sample *sample = TAKE(&coding->scratch, Sample, 1);
  sample->count = 0;
  if (batch->count < SAMPLE_SIZE)
    add_to_sample(sample, coding->float_size, planner->recent, planner->recent_count);
  add_to_sample(sample, coding->float_size, batch->numbers, batch->count);
  Grid before = planner->natural.grid;
  planner->natural = find_grid(coding, sample, before);
  uint64_t total = channel->count + batch->count;
  planner->backoff =
      same_grid(&before, &planner->natural.grid) ? 2 * planner->backoff + batch->count : planner->backoff;
  planner->no_search_until = total + planner->backoff;
  if (total >= planner->next_search)
    planner->next_search = total + MIN(total < SAMPLE_SIZE ? total : 7 * total, 1 << 19);
}

static void remember_numbers(Planner *planner, const Batch *batch) {
  for (uint32_t i = batch->count - MIN(batch->count, RECENT_NUMBERS); i < batch->count; i++) {
    if (planner->recent_count && same_number(planner->recent[planner->recent_count - 1], batch->numbers[i]))
      continue;
    if (planner->recent_count == RECENT_NUMBERS)
      memmove(planner->recent, planner->recent + 8, (planner->recent_count -= 8) * sizeof(Number));
    planner->recent[planner->recent_count++] = batch->numbers[i];
  }
}

// What the channels still to come in the first block may need.
INLINE size_t room_reserved(const Coding *coding, const Channels *channels) {
  size_t each = BARE_CHANNEL + model_size(&coding->options);
  return channels->block > 1 ? 0 : MIN(channels->waiting * each, coding->options.state / 2);
}

// Twice as many places as there have been values, or as their points span.
static int affordable_cache_bits(const Coding *coding, const Channels *channels, const Channel *channel,
                                 const Grid *grid, const Batch *batch) {
  int64_t lowest = channel->count ? channel->index : batch->indices[0], highest = lowest;
  FOR_EACH (i, batch->count)
    lowest = MIN(lowest, batch->indices[i]), highest = MAX(highest, batch->indices[i]);
  uint64_t places = channel->count + batch->count;
  if (batch->count >= SAMPLE_SIZE) places = MIN(places, (uint64_t)(highest - lowest));
  int held = same_grid(grid, &channel->grid) ? cache_bits_of(channel) : 0;
  int bits = MIN(bit_length(places) + (grid->kind != GRID_TIGHT), MOST_CACHE_BITS);
  if (held && bits < held + 3) return held;
  size_t reserved = room_reserved(coding, channels), sharers = MIN(channels->waiting, 3);
  while (bits > held && !has_room(coding, cache_size(grid, bits) * sharers + reserved)) bits--;
  return bits < 4 ? 0 : bits;
}

// Returns whether there were any. On a drifting grid, each index builds on the value before.
static bool set_outliers_aside(const Coding *coding, const Grid *grid, Batch *batch) {
  enum { PROBES = 32 };
  if (!batch->numbers || !minds_outliers(coding, batch->count) || grid->kind == GRID_DRIFTING) return false;
  double probes[PROBES];
  FOR_EACH (i, PROBES) probes[i] = batch->indices[(uint64_t)batch->count * (2 * i + 1) / (2 * PROBES)];
  sort_doubles(probes, PROBES);
  return replace_outliers(usual_interval(probes, PROBES, OUTLIER_RANGES), batch->indices, batch->count);
}

// Fills the batch's indices for exact coding.
static Plan plan_exactly(Coding *coding, const Channels *channels, Channel *channel, Batch *batch) {
  Planner *planner = channel->planner;
  if (!batch->numbers) return (Plan){.grid = plan_integer_grid(channel, batch)};
  const Grid *grid = &planner->natural.grid;
  bool due = channel->count + batch->count >= planner->next_search, pure = false;
  if (!due) {
    pure = find_indices(grid, details_on(channel, grid), coding->float_size, batch->numbers, batch->count,
                        batch->indices);
    due = !pure && (grid->kind == GRID_PLAIN || planner->had_strays) &&
          channel->count >= planner->no_search_until;
  }
  if (due) {
    search_grid(coding, channel, batch);
    pure = find_indices(grid, details_on(channel, grid), coding->float_size, batch->numbers, batch->count,
                        batch->indices);
  }
  remember_numbers(planner, batch);
  int bits = cache_bits_of(channel);
  if (due)
    bits = planner->natural.wants_cache ? affordable_cache_bits(coding, channels, channel, grid, batch) : 0;
  if (!due && !same_grid(grid, &channel->grid)) bits = 0;
  return (Plan){*grid, pure, bits, NULL};
}

OUTLINE double *values_of(Coding *coding, const Batch *batch) {
  double *values = TAKE(&coding->scratch, double, batch->count);
  bool is_unsigned = coding->options.form == FORM_UNSIGNED;
  if (batch->numbers)
    FOR_EACH (i, batch->count) values[i] = number_value(batch->numbers[i], coding->float_size);
  if (!batch->numbers)
    FOR_EACH (i, batch->count)
      values[i] = is_unsigned ? (double)(uint64_t)batch->indices[i] : batch->indices[i];
  return values;
}
