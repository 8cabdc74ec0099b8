// Codes one channel's values in one block, in three steps:
//
// 1. The plan, if it has changed: the grid that the values lie on, which turns each into a whole number, its
//    index (grid.h).
// 2. The indices. A few values that come in any order are listed (palette.h). Otherwise the changes from one
//    index to the next are coded, by quick.h if the option `refit` is 0, and else by signal_frames.h. Both
//    predict from up to `references` earlier channels of the same block.
// 3. The details that lead from each grid point to the value's exact digits or bits (details.h).
#pragma once

#include "distinct.h"
#include "palette.h"
#include "planner.h"
#include "signal_frames.h"

static void code_plan(Coding *coding, Channels *channels, Channel *channel, Plan *plan) {
  bool changed = !same_grid(&plan->grid, &channel->grid) || plan->cache_bits != cache_bits_of(channel);
  if (!code_decision(coding, &channels->new_grid[!channel->count], changed)) return;
  code_grid(coding, &plan->grid);
  int bits = code_at_most(coding, ABOUT_PLAN, PLAN_CACHE_BITS, plan->cache_bits, MOST_CACHE_BITS);
  Details details = details_on(channel, &plan->grid);
  heap_drop(&coding->heap, channel->details.cache);
  require(!bits || coding->heap.size + cache_size(&plan->grid, bits) <= coding->options.state);
  details.cache = bits ? heap_new(&coding->heap, cache_size(&plan->grid, bits)) : NULL;
  details.cache_mask = (1 << bits) - 1;
  channel->details = details;
  move_to_grid(channel, &plan->grid);
}

static Jump *find_jumps(Scratch *scratch, const Channel *channel, const Batch *batch) {
  Jump *jumps = TAKE_ZEROS(scratch, Jump, batch->count);
  FOR_EACH (i, batch->count) {
    if (batch->devices[i] == (i ? batch->devices[i - 1] : channel->device)) continue;
    DeviceState state = channel->device_states[batch->devices[i]];
    jumps[i] = (Jump){state.change, state.known ? JUMP_TO_KNOWN : JUMP_TO_NEW};
  }
  return jumps;
}

// Turns indices into changes, or back. A new device starts from the one whose name is most like its own.
INLINE void link_changes(Channel *channel, const Batch *batch, int64_t *restrict changes, bool decoding) {
  int64_t *restrict indices = batch->indices, last = channel->index;
  uint32_t count = batch->count;
  if (!batch->devices) {
    if (decoding)
      FOR_EACH (i, count) indices[i] = last += changes[i];
    if (!decoding)
      FOR_EACH (i, count) changes[i] = indices[i] - indices[i - 1];
    if (!decoding) changes[0] = indices[0] - last;
  }
  FOR_EACH (i, batch->devices ? count : 0) {
    DeviceState *own = &channel->device_states[channel->device = batch->devices[i]];
    const DeviceState *source =
        own->known || !batch->similar_devices[i] ? own : &channel->device_states[batch->similar_devices[i]];
    int64_t base = batch->keyed && source->known ? source->index : last;
    last = decoding ? (indices[i] = base + changes[i]) : indices[i];
    changes[i] = last - base;
    *own = (DeviceState){last, own->known ? last - own->index : 0, true};
  }
  channel->index = indices[count - 1];
}

static void code_references(Coding *coding, Channels *channels, Channel *channel, uint32_t id) {
  uint32_t chosen[MOST_REFERENCES] = {0};
  int count = coding->decoding ? 0 : plan_references(coding, channels, channel, chosen);
  if (!code_decision(coding, &channels->new_references[!channel->count], count >= 0)) return;
  channel->reference_count =
      code_at_most(coding, ABOUT_PLAN, PLAN_REFERENCE_COUNT, count, coding->options.references);
  FOR_EACH (i, channel->reference_count)
    channel->references[i] = id - code_signed(coding, ABOUT_PLAN, PLAN_REFERENCE, (int32_t)(id - chosen[i]));
  if (channel->signal)
    memset(channel->signal->predictor.moments, 0, sizeof channel->signal->predictor.moments);
}

// A channel gets a model of its own once it shows that it needs one.
static void code_model_choice(Coding *coding, Channels *channels, Channel *channel) {
  const Series *series = &channel->series;
  bool adaptive = coding->options.refit, wanted = adaptive && coding->options.lossy && series->count >= FRAME;
  if (!coding->decoding && channel->count + series->count >= (adaptive ? 4 : 256)) {
    int64_t steady_change =
        series->count > 1 ? series->changes[series->count - 1] : channel->quick.last_change;
    for (uint32_t i = !channel->count; i < series->count && !wanted; i++)
      wanted = series->changes[i] != steady_change;
  }
  // If the new channels still to come found no room, all would be forgotten.
  size_t size = model_size(&coding->options);
  wanted &= has_room(coding, size + (channel->count ? 0 : (channels->waiting - 1) * BARE_CHANNEL));
  void *model = new_if_chosen(coding, &channels->new_model[!channel->count], wanted, size);
  if (model && adaptive) signal_init(channel->signal = model);
  if (model && !adaptive) channel->table = memcpy(model, shared_table(coding, channels), sizeof(QuickTable));
}

static void code_changes(Coding *coding, Channels *channels, Channel *channel, uint32_t id,
                         FrameCounts *frames) {
  Series *series = &channel->series;
  if (!channel->signal && !channel->table) code_model_choice(coding, channels, channel);
  bool modelled = channel->signal || channel->table;
  if (modelled) code_references(coding, channels, channel, id);
  Trace others[MOST_REFERENCES];
  FOR_EACH (i, channel->reference_count)
    others[i] =
        trace_beside(&coding->scratch, series_of(channels, channel->references[i]), series, channels->places);
  if (channel->signal) {
    code_signal(coding, channel->signal, series, others, channel->reference_count, id, frames);
  } else {
    code_quickly(coding, modelled ? channel->table : shared_table(coding, channels), &channel->quick, series,
                 others, channel->reference_count);
    FOR_EACH (i, modelled ? series->count : 0) series->trace.changes[i] = series->changes[i];
  }
  if (!modelled) return;
  channel->block = channels->block;
  channels->coded[channels->coded_count++] = id;
}

// The trace must outlast the scratch memory that coding takes, so it comes first.
static void open_series(Coding *coding, Channel *channel, const Batch *batch) {
  channel->series = (Series){.count = batch->count, .rows = batch->rows};
  Trace *trace = &channel->series.trace;
  if (coding->options.refit) {
    *trace = new_trace(&coding->scratch, batch->count);
  } else {
    trace->levels = trace->surprises = trace->changes = padded_floats(&coding->scratch, batch->count);
  }
  uint64_t hash = 0;
  FOR_EACH (i, batch->rows ? batch->count : 0)
    hash += (uint64_t)(batch->rows[i] + 1) * ((2 * i + 1) * 0x9E3779B1u);
  channel->series.row_hash = hash;
}

// An encoder has filled in the batch's indices. Returns how many values were strays.
OUTLINE uint32_t code_channel(Coding *coding, Channels *channels, Channel *channel, Batch *batch, Plan *plan,
                              FrameCounts *frames) {
  Series *series = &channel->series;
  code_plan(coding, channels, channel, plan);
  if (!channel->count)
    channel->index =
        code_signed(coding, ABOUT_PLAN, PLAN_FIRST_INDEX, coding->decoding ? 0 : batch->indices[0]);
  series->lags = plan->lags;
  series->changes = (int64_t *)memset(TAKE(&coding->scratch, int64_t, QUICK_TAPS + batch->count), 0,
                                      QUICK_TAPS * sizeof(int64_t)) +
                    QUICK_TAPS;
  if (batch->keyed) series->jumps = find_jumps(&coding->scratch, channel, batch);
  if (!coding->decoding) link_changes(channel, batch, series->changes, false);
  bool has_indices = code_by_palette(coding, batch->indices, series);
  if (!has_indices) code_changes(coding, channels, channel, batch->id, frames);
  if (coding->decoding) link_changes(channel, batch, series->changes, !has_indices);
  channel->count += batch->count;
  channels->waiting--;

  if (!batch->numbers) return 0;
  require(channel->grid.float_size || !coding->float_size);
  if (!code_decision(coding, &channel->is_pure, plan->pure))
    return code_distinct_details(coding, channel->grid, &channel->details, batch->id, batch->indices,
                                 batch->numbers, batch->count);
  if (coding->decoding)
    numbers_from_points(&channel->grid, coding->float_size, batch->indices, batch->numbers, batch->count);
  return 0;
}
