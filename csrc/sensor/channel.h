// Codes one channel's values in one block: its plan, the changes of its grid index, and then the details.
#pragma once

#include "distinct.h"
#include "palette.h"
#include "quick.h"
#include "signal_frames.h"

// What a channel was at for one device.
typedef struct {
  int64_t index;
  float change;
  uint32_t known;
} Recall;

typedef struct Scout Scout;

// The bytes that an encoder's channel takes without a model, at most.
enum { BARE_CHANNEL = 2048 };

// Starts zeroed.
typedef struct {
  Grid grid;
  Details details;
  int64_t index;  // of the last value
  uint64_t count;
  Quick quick;
  QuickTable *table;  // at the fast level. A channel with neither this nor a model shares the stream's.
  SignalModel *signal;
  uint32_t references[MOST_REFERENCES], reference_count;
  Recall *recalls;
  uint32_t recall_key, device;
  Flag is_pure, is_tracked, is_keyed;
  Series series;
  uint64_t block;  // that `series` belongs to
  Scout *scout;    // the encoder's own
} Channel;

// Starts zeroed.
typedef struct {
  Channel **all;
  uint32_t count;
  QuickTable *shared;
  bool is_shared_in_use;
  Flag new_grid[2], new_references[2], new_model[2];
  // Of the current block.
  uint64_t block;
  uint32_t *coded, coded_count;  // the channels so far whose values change
  uint32_t *places;              // see `trace_beside`
  uint32_t waiting;              // channels still to come
} Channels;

// A channel's values in one block. Keyed ones are sorted by device, and each follows its device's last.
typedef struct {
  uint32_t id, count;
  Number *numbers;   // NULL for integer samples
  int64_t *indices;  // integer samples come and go in here
  const uint32_t *rows;
  const uint32_t *devices, *elders;  // of each value; NULL if the channel does not follow devices
  bool keyed;
} Batch;

// What the encoder has decided.
typedef struct {
  Grid grid;
  bool pure;
  int cache_bits;
  const uint16_t *lags;
} Plan;

static Channel *channel_at(Coding *coding, Channels *channels, uint32_t id) {
  channels->count = MAX(channels->count, id + 1);
  Channel **channel = FIT(&coding->heap, channels->all, channels->count) + id;
  return *channel ? *channel : (*channel = heap_new(&coding->heap, sizeof **channel));
}

static void begin_block(Coding *coding, Channels *channels, uint32_t count, uint32_t row_count) {
  if (!channels->is_shared_in_use) heap_drop(&coding->heap, channels->shared), channels->shared = NULL;
  channels->is_shared_in_use = false;
  channels->block++;
  channels->coded = TAKE(&coding->scratch, uint32_t, channels->waiting = count);
  channels->coded_count = 0;
  channels->places = TAKE_ZEROS(&coding->scratch, uint32_t, row_count);
}

static QuickTable *shared_table(Coding *coding, Channels *channels) {
  if (!channels->shared) quick_table_init(channels->shared = heap_new(&coding->heap, sizeof(QuickTable)));
  channels->is_shared_in_use = true;
  return channels->shared;
}

INLINE uint32_t recall_count(const Channel *channel) { return piece_size(channel->recalls) / sizeof(Recall); }

INLINE int cache_bits_of(const Channel *channel) { return bit_length(channel->details.cache_mask); }

OUTLINE void move_to_grid(Channel *channel, const Grid *grid) {
  if (same_grid(&channel->grid, grid)) return;
  index_near(grid, grid_point(&channel->grid, channel->index) - grid->offset, &channel->index);
  FOR_EACH (i, recall_count(channel)) {
    Recall *recall = &channel->recalls[i];
    index_near(grid, grid_point(&channel->grid, recall->index) - grid->offset, &recall->index);
    recall->change = 0;
  }
  channel->grid = *grid;
}

OUTLINE Details details_on(const Channel *channel, const Grid *grid) {
  if (same_grid(&channel->grid, grid)) return channel->details;
  Details details = {0};
  index_near(grid, grid_point(&channel->grid, channel->index) - grid->offset, &details.index);
  details.value = is_finite(grid_point(grid, details.index)) ? grid_point(grid, details.index) : 0;
  return details;
}

static void code_plan(Coding *coding, Channels *channels, Channel *channel, Plan *plan) {
  bool changed = !same_grid(&plan->grid, &channel->grid) || plan->cache_bits != cache_bits_of(channel);
  if (!code_decision(coding, &channels->new_grid[!channel->count], changed)) return;
  code_grid(coding, &plan->grid);
  int bits = code_at_most(coding, ABOUT_PLAN, 9, plan->cache_bits, MOST_CACHE_BITS);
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
    Recall recall = channel->recalls[batch->devices[i]];
    jumps[i] = (Jump){recall.change, recall.known ? JUMP_TO_KNOWN : JUMP_TO_NEW};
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
    Recall *own = &channel->recalls[channel->device = batch->devices[i]];
    const Recall *source = own->known || !batch->elders[i] ? own : &channel->recalls[batch->elders[i]];
    int64_t base = batch->keyed && source->known ? source->index : last;
    last = decoding ? (indices[i] = base + changes[i]) : indices[i];
    changes[i] = last - base;
    *own = (Recall){last, own->known ? last - own->index : 0, true};
  }
  channel->index = indices[count - 1];
}

INLINE const Series *series_of(const Channels *channels, uint32_t id) {
  const Channel *channel = id < channels->count ? channels->all[id] : NULL;
  return channel && channel->block == channels->block ? &channel->series : NULL;
}

// See scout.h. Returns how many it put in `chosen`, or -1 to keep those there are.
static int scout_references(Coding *coding, const Channels *channels, Channel *channel, uint32_t *chosen);

static void code_references(Coding *coding, Channels *channels, Channel *channel, uint32_t id) {
  uint32_t chosen[MOST_REFERENCES] = {0};
  int count = coding->decoding ? 0 : scout_references(coding, channels, channel, chosen);
  if (!code_decision(coding, &channels->new_references[!channel->count], count >= 0)) return;
  channel->reference_count = code_at_most(coding, ABOUT_PLAN, 10, count, coding->options.references);
  FOR_EACH (i, channel->reference_count)
    channel->references[i] = id - code_signed(coding, ABOUT_PLAN, 11, (int32_t)(id - chosen[i]));
  if (channel->signal)
    memset(channel->signal->predictor.moments, 0, sizeof channel->signal->predictor.moments);
}

INLINE size_t model_size(const SensorOptions *options) {
  return options->refit ? signal_size(options) : sizeof(QuickTable);
}

// A channel gets a model of its own once it shows that it needs one.
static void code_model_choice(Coding *coding, Channels *channels, Channel *channel) {
  const Series *series = &channel->series;
  bool adaptive = coding->options.refit, wanted = adaptive && coding->options.lossy && series->count >= FRAME;
  if (!coding->decoding && channel->count + series->count >= (adaptive ? 4 : 256)) {
    int64_t course = series->count > 1 ? series->changes[series->count - 1] : channel->quick.last_change;
    for (uint32_t i = !channel->count; i < series->count && !wanted; i++)
      wanted = series->changes[i] != course;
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
    channel->index = code_signed(coding, ABOUT_PLAN, 12, coding->decoding ? 0 : batch->indices[0]);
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

// With room for one more ahead, which `link_changes` reads.
INLINE int64_t *new_indices(Scratch *scratch, uint32_t count) {
  int64_t *indices = TAKE(scratch, int64_t, count + 8) + 8;
  indices[-1] = 0;
  return indices;
}
