// What is kept of each channel from block to block. A channel is a column of text, or one of the interleaved
// signals of binary samples. A block is some thousands of rows, and is coded one channel after the other.
#pragma once

#include "details.h"
#include "quick.h"
#include "signal_model.h"

// What a channel was at for one device.
typedef struct {
  int64_t index;
  float change;
  uint32_t known;
} DeviceState;

// See bases.h.
typedef struct {
  uint32_t slot;  // among the block's channels, plus 1. It is 0 for none.
  int exponent;   // of the unit in which both are whole
} Base;

typedef struct Planner Planner;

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
  DeviceState *device_states;
  uint32_t device_key, device;
  Flag is_pure, is_tracked, is_keyed;
  Series series;
  uint64_t block;    // that `series` belongs to
  Planner *planner;  // the encoder's own
} Channel;

// Starts zeroed.
typedef struct {
  Channel **all;
  uint32_t count;
  Base *bases;  // of the first channels, as far as any has had one
  QuickTable *shared;
  bool is_shared_in_use;
  Flag new_grid[2], new_references[2], new_model[2], new_base;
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
  // Each value's device, and the earlier one whose name is most like it. NULL if devices are not followed.
  const uint32_t *devices, *similar_devices;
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

INLINE uint32_t device_state_count(const Channel *channel) {
  return piece_size(channel->device_states) / sizeof(DeviceState);
}

INLINE int cache_bits_of(const Channel *channel) { return bit_length(channel->details.cache_mask); }

OUTLINE void move_to_grid(Channel *channel, const Grid *grid) {
  if (same_grid(&channel->grid, grid)) return;
  index_near(grid, grid_point(&channel->grid, channel->index) - grid->offset, &channel->index);
  FOR_EACH (i, device_state_count(channel)) {
    DeviceState *state = &channel->device_states[i];
    index_near(grid, grid_point(&channel->grid, state->index) - grid->offset, &state->index);
    state->change = 0;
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

INLINE const Series *series_of(const Channels *channels, uint32_t id) {
  const Channel *channel = id < channels->count ? channels->all[id] : NULL;
  return channel && channel->block == channels->block ? &channel->series : NULL;
}

INLINE size_t model_size(const SensorOptions *options) {
  return options->refit ? signal_size(options) : sizeof(QuickTable);
}

// With room for one more ahead, which `link_changes` reads.
INLINE int64_t *new_indices(Scratch *scratch, uint32_t count) {
  int64_t *indices = TAKE(scratch, int64_t, count + 8) + 8;
  indices[-1] = 0;
  return indices;
}
