// The encoder's choices for a channel: its grid, its cache and its references.
#pragma once

#include "bounds.h"
#include "channel.h"
#include "grid_search.h"
#include "references.h"
#include "roles.h"

enum { RECENT_NUMBERS = 32, MOST_CANDIDATES = 256, MOST_UNALIGNED = 8 };

struct Scout {
  Appraisal natural;  // the grid of the values as they came
  bool had_strays;
  uint64_t next_search, calm_until, patience;  // counts of values
  uint64_t next_references;
  Number recent[RECENT_NUMBERS];  // so that a stream of single lines can be searched too
  uint32_t recent_count;
  Habits habits;
  double error;  // of this channel alone, or below 0
  Tactic tactic;
  float *device_values, last_value, keyed_gain;  // see devices.h
  struct Watcher *watchers;                      // see alerts.h
};

static int scout_references(Coding *coding, const Channels *channels, Channel *channel, uint32_t *chosen) {
  Scout *scout = channel->scout;
  const Series *series = &channel->series;
  int most = coding->options.references, count = 0;
  bool measurable = series->count >= 2 * LANES;
  if (!most || !channels->coded_count || channel->count < scout->next_references) return -1;
  if (!measurable && channel->reference_count >= MIN(channels->coded_count, (uint32_t)most)) return -1;
  scout->next_references = (measurable ? 8 : 2) * (channel->count + series->count);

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
static Grid scout_integers(Channel *channel, Batch *batch) {
  Scout *scout = channel->scout;
  Grid *grid = &scout->natural.grid;
  if (channel->count >= scout->next_search || grid->multiple > 1) {
    Grid found = grid_of_counts(batch->indices, batch->count, 0);
    if (found.multiple > 1 || !grid->multiple) *grid = found;
    scout->next_search = 2 * (channel->count + batch->count);
  }
  bool fits = true;
  FOR_EACH (i, grid->multiple > 1 ? batch->count : 0)
    fits &= (batch->indices[i] - grid->remainder) % grid->multiple == 0;
  if (!fits) *grid = plain_grid(0, 1, 0);
  return *grid;
}

static void search_grid(Coding *coding, Channel *channel, const Batch *batch) {
  Scout *scout = channel->scout;
  Sample *sample = TAKE(&coding->scratch, Sample, 1);
  sample->count = 0;
  if (batch->count < SAMPLE_SIZE)
    add_to_sample(sample, coding->float_size, scout->recent, scout->recent_count);
  add_to_sample(sample, coding->float_size, batch->numbers, batch->count);
  Grid before = scout->natural.grid;
  scout->natural = find_grid(coding, sample, before);
  uint64_t total = channel->count + batch->count;
  scout->patience =
      same_grid(&before, &scout->natural.grid) ? 2 * scout->patience + batch->count : scout->patience;
  scout->calm_until = total + scout->patience;
  if (total >= scout->next_search)
    scout->next_search = total + MIN(total < SAMPLE_SIZE ? total : 7 * total, 1 << 19);
}

static void remember_numbers(Scout *scout, const Batch *batch) {
  for (uint32_t i = batch->count - MIN(batch->count, RECENT_NUMBERS); i < batch->count; i++) {
    if (scout->recent_count && same_number(scout->recent[scout->recent_count - 1], batch->numbers[i]))
      continue;
    if (scout->recent_count == RECENT_NUMBERS)
      memmove(scout->recent, scout->recent + 8, (scout->recent_count -= 8) * sizeof(Number));
    scout->recent[scout->recent_count++] = batch->numbers[i];
  }
}

// What the channels still to come in the first block may need.
INLINE size_t room_promised(const Coding *coding, const Channels *channels) {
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
  size_t promised = room_promised(coding, channels), sharers = MIN(channels->waiting, 3);
  while (bits > held && !has_room(coding, cache_size(grid, bits) * sharers + promised)) bits--;
  return bits < 4 ? 0 : bits;
}

// Fills the batch's indices for exact coding.
static Plan plan_exactly(Coding *coding, const Channels *channels, Channel *channel, Batch *batch) {
  Scout *scout = channel->scout;
  if (!batch->numbers) return (Plan){.grid = scout_integers(channel, batch)};
  const Grid *grid = &scout->natural.grid;
  bool due = channel->count + batch->count >= scout->next_search, pure = false;
  if (!due) {
    pure = find_indices(grid, details_on(channel, grid), coding->float_size, batch->numbers, batch->count,
                        batch->indices);
    due = !pure && (grid->kind == GRID_PLAIN || scout->had_strays) && channel->count >= scout->calm_until;
  }
  if (due) {
    search_grid(coding, channel, batch);
    pure = find_indices(grid, details_on(channel, grid), coding->float_size, batch->numbers, batch->count,
                        batch->indices);
  }
  remember_numbers(scout, batch);
  int bits = cache_bits_of(channel);
  if (due)
    bits = scout->natural.wants_cache ? affordable_cache_bits(coding, channels, channel, grid, batch) : 0;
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
