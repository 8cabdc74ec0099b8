// A stream's state, and the steps that text and samples share.
#pragma once

#include "sensor/anomaly/former_room.h"
#include "sensor/lossy/plan.h"
#include "sensor/messages/cells.h"
#include "sensor/model/channel_coder.h"
#include "sensor/model/words.h"
#include "sensor/parse/names.h"

enum { BLOCK_VALUES = 1 << 16, BLOCK_ROWS = 1 << 14, MOST_BLOCK_CELLS = 1 << 19 };

// All that a stream has learned. It lies in the coding's heap, and is dropped when that gets too large.
typedef struct {
  Vocabulary vocabulary;
  WordModel words;
  Channels channels;
  uint32_t key;  // the column that names devices, plus 1
  uint64_t rows, next_key_search;
  Flag new_key;
  MessageMemory messages;
} Learned;

struct Model {
  Pool pool;
  Coding coding;
  Learned learned;
  Parser parser;
  Names names;
  const SampleType *types;  // of each channel, or NULL if all are as the options say
  Flag forgets, is_full, ends_chunk;
  FrameCounts frames;
  uint32_t shift;  // how far gaps have moved the rows, modulo their size
  bool had_gaps, is_broken;
  // These last for one call, in the scratch pool.
  struct {
    Buffer payload, content, readings, roles, bound_uses, column_names, column_keys, device_names;
    Span message_ends;
    bool keeps_readings;
  } call;
};

static void start_afresh(Model *model) {
  Coding *coding = &model->coding;
  uint32_t column = model->learned.words.column < FIXED_COLUMNS ? model->learned.words.column : COLUMN_TEXT;
  heap_clear(&coding->heap);
  model->learned = (Learned){.words.column = model->parser.column = column};
  uint32_t nodes = 1 << MIN(MAX(bit_length(coding->options.state) - 11, 7), 13);
  coding->nodes = (NodeTable){heap_new(&coding->heap, nodes * sizeof(Node)), nodes - 1};
  if (coding->options.form != FORM_TEXT) return;
  vocabulary_init(&coding->heap, &model->learned.vocabulary);
  parser_init(&model->parser);
}

static void end_block(Model *model, bool is_last) {
  Coding *coding = &model->coding;
  bool too_large = coding->heap.size > coding->options.state + (is_last ? 0 : WORKING_STATE);
  if (code_decision(coding, &model->forgets, too_large)) return start_afresh(model);
  require(!too_large);
}

// The encoder's part of a channel. `path` is as a column has it.
static Planner *planner_of(Model *model, Channel *channel, Span path) {
  if (channel->planner) return channel->planner;
  Planner *planner = channel->planner = heap_new(&model->coding.heap, sizeof(Planner));
  planner->stats.named_role = role_of_path(&model->names, path);
  planner->error = find_error(&model->names.errors, path, planner->stats.named_role);
  if (planner->error < 0 && model->coding.options.lists_columns && !is_listed(&model->names, path))
    planner->error = 0;
  return planner;
}

// `values` are the batch's own, which only a bound needs. With an `error` they may be changed.
static void encode_batch(Model *model, Channel *channel, Batch *batch, const double *values, double error,
                         uint64_t first_row) {
  Coding *coding = &model->coding;
  Channels *channels = &model->learned.channels;
  Planner *planner = channel->planner;
  Plan plan = plan_exactly(coding, channels, channel, batch);
  const int64_t *exact = batch->indices;
  if (error > 0) plan_within(coding, channel, batch, values, error, first_row, &plan);
  plan.pure &= !set_outliers_aside(coding, &plan.grid, batch);
  if (!batch->numbers && batch->indices == exact && plan.grid.multiple > 1)
    FOR_EACH (i, batch->count) batch->indices[i] = (exact[i] - plan.grid.remainder) / plan.grid.multiple;
  planner->had_strays =
      code_channel(coding, channels, channel, batch, &plan, &model->frames) > batch->count / 16;
  if (keeps_room_for_detectors(&coding->options) && role_of(&planner->stats) == ROLE_MEASUREMENT)
    set_room_aside(coding, channels, planner, batch);
}
