// Codes lines of text in blocks: first every cell's word, then the numbers, channel by channel.
#pragma once

#include "column_encoder.h"
#include "sensor/messages/encoded_frames.h"
#include "sensor/model/bases.h"

// A lossy number may be longer than its original, but no cell by more than this.
enum { MOST_GROWTH = 128 };
enum { LONGEST_ROW = 2 << 20 };
// A binary message starts with a cell for its topic, whose letters are not written.
enum { MOST_CELLS_A_BYTE = 2, MOST_LETTERS_A_BYTE = 1 + TOPIC_LETTERS };

// Bases and frames in strings change what a column's numbers are, and a bound or a reader needs the true
// ones.
INLINE bool relates_cells(const Model *model) {
  const SensorOptions *options = &model->coding.options;
  return models_messages(options) && !options->lossy && !model->call.keeps_readings;
}

// Settles whether the batch follows devices, and returns its cells in the order that they are coded in.
static const uint32_t *code_device_use(Model *model, Channel *channel, const TextBlock *block, uint32_t slot,
                                       Batch *batch) {
  Coding *coding = &model->coding;
  const Vocabulary *vocabulary = &model->learned.vocabulary;
  const Layout *layout = &block->layout;
  uint32_t key = model->learned.key, start = layout->starts[slot];
  if (!key) return layout->cells + start;
  uint32_t device_count = vocabulary->columns[key - 1].word_count + 1;
  if (channel->device_key != key) {
    heap_drop(&coding->heap, channel->device_states);
    channel->device_states = NULL;
    channel->device_key = key;
  }
  bool fits =
      device_count <= device_state_count(channel) || has_room(coding, 2 * device_count * sizeof(DeviceState));
  if (!code_decision(coding, &channel->is_tracked, fits)) return layout->cells + start;
  require(device_count <= device_state_count(channel) ||
          coding->heap.size < coding->options.state + WORKING_STATE);
  FIT(&coding->heap, channel->device_states, device_count);
  bool gains = !coding->decoding && gains_by_key(&coding->heap, channel->planner, vocabulary, &block->cells,
                                                 layout, slot, device_count);
  batch->keyed = code_decision(coding, &channel->is_keyed, gains);

  const uint32_t *cells = (batch->keyed ? layout->sorted : layout->cells) + start;
  uint32_t *devices = TAKE(&coding->scratch, uint32_t, batch->count),
           *similar_devices = TAKE(&coding->scratch, uint32_t, batch->count);
  FOR_EACH (i, batch->count) {
    const Word *device = &vocabulary->words[layout->devices[block->cells.rows[cells[i]]]];
    devices[i] = device->rank, similar_devices[i] = device->similar_rank;
  }
  batch->devices = devices, batch->similar_devices = similar_devices;
  return cells;
}

static void code_numbers(Model *model, TextBlock *block) {
  Coding *coding = &model->coding;
  Scratch *scratch = &coding->scratch;
  Channels *channels = &model->learned.channels;
  const Vocabulary *vocabulary = &model->learned.vocabulary;
  const Layout *layout = &block->layout;
  begin_block(coding, channels, layout->count, block->cells.row_count);
  BaseSearch bases = {vocabulary, &block->cells, .layout = layout};
  FOR_EACH (slot, layout->count) {
    Batch batch = {.id = layout->ids[slot], .count = layout->starts[slot + 1] - layout->starts[slot]};
    Channel *channel = channel_at(coding, channels, batch.id);
    if (!coding->decoding && !channel->planner)
      planner_of(model, channel, path_of(vocabulary, &vocabulary->columns[batch.id]));
    Base base = relates_cells(model) ? code_base(coding, channels, &bases, slot) : (Base){0};
    if (base.slot && !coding->decoding) apply_base(&block->cells, layout, slot, base, -1);
    const uint32_t *cells = code_device_use(model, channel, block, slot, &batch);
    coding->float_size = float_size_of(vocabulary->words[block->cells.words[cells[0]]].style);
    uint32_t *rows = TAKE(scratch, uint32_t, batch.count);
    FOR_EACH (i, batch.count) rows[i] = block->cells.rows[cells[i]];
    batch.rows = rows;
    open_series(coding, channel, &batch);

    ScratchTop top = scratch->top;
    batch.indices = new_indices(scratch, batch.count);
    batch.numbers = TAKE(scratch, Number, batch.count);
    if (coding->decoding) {
      code_channel(coding, channels, channel, &batch, &(Plan){0}, &model->frames);
    } else {
      encode_column(model, channel, block, cells, &batch);
    }
    if (coding->decoding || coding->options.lossy)
      FOR_EACH (i, batch.count) block->cells.numbers[cells[i]] = batch.numbers[i];
    if (base.slot) apply_base(&block->cells, layout, slot, base, 1);
    scratch->top = top;
  }
}

// `budget` is what is left of the chunk for new words. `limit` bounds the chunk's text.
static void code_text_block(Model *model, TextBlock *block, size_t *budget, size_t limit) {
  Coding *coding = &model->coding;
  Learned *learned = &model->learned;
  Vocabulary *vocabulary = &learned->vocabulary;
  code_words(coding, vocabulary, &learned->words, &block->cells, budget);
  uint32_t key =
      coding->decoding ? 0 : choose_key(vocabulary, learned->key, learned->rows + block->cells.row_count);
  if (!key && learned->messages.formats.count > 1 &&
      vocabulary->columns[COLUMN_START].word_count < MOST_DEVICES)
    key = COLUMN_START + 1;
  if (code_decision(coding, &learned->new_key, key != learned->key))
    learned->key = code_at_most(coding, ABOUT_BLOCK, BLOCK_KEY, key, vocabulary->column_count);
  require(!learned->key || vocabulary->columns[learned->key - 1].word_count < MOST_DEVICES);
  block->layout = lay_out(&coding->scratch, vocabulary, &block->cells, learned->key);
  code_numbers(model, block);
  learned->rows += block->cells.row_count - (learned->words.column != COLUMN_START);
  if (coding->decoding || coding->options.lossy)
    write_cells(vocabulary, &block->cells, &coding->scratch.pool, &model->call.content, limit);
}

static Cells new_cells(Scratch *scratch, uint32_t room) {
  Cells cells = {.count = room, .words = TAKE(scratch, uint32_t, room)};
  cells.rows = TAKE(scratch, uint32_t, room);
  cells.numbers = TAKE(scratch, Number, room);
  return cells;
}

// Returns whether a column of numbers turned out to name devices.
static bool notice_numbered_key(Model *model, Cells *cells) {
  Learned *learned = &model->learned;
  Scratch *scratch = &model->coding.scratch;
  if (model->parser.label_path || learned->rows < learned->next_key_search ||
      cells->count < 4 * FEWEST_BLOCK_ROWS)
    return false;
  uint32_t row = 0;
  FOR_EACH (i, cells->count)
    cells->rows[i] = row, row += learned->vocabulary.words[cells->words[i]].next == COLUMN_START;
  cells->row_count = cells->rows[cells->count - 1] + 1;
  learned->next_key_search = 4 * (learned->rows + row);
  ScratchTop top = scratch->top;
  Layout layout = lay_out(scratch, &learned->vocabulary, cells, 0);
  uint32_t key =
      row < FEWEST_BLOCK_ROWS ? 0 : find_numbered_key(&model->coding, &learned->vocabulary, cells, &layout);
  scratch->top = top;
  if (key) take_for_labels(model, key - 1);
  return key;
}

static uint32_t code_cell_count(Model *model, uint32_t count, size_t most) {
  count = code_at_most(&model->coding, ABOUT_BLOCK, BLOCK_CELL_COUNT, count, MIN(most, MOST_BLOCK_CELLS));
  require(count);
  return count;
}

static void encode_text(Model *model, Span chunk, Place place) {
  Coding *coding = &model->coding;
  Scratch *scratch = &coding->scratch;
  size_t budget = MOST_LETTERS_A_BYTE * chunk.size;
  uint32_t room = MIN(MOST_CELLS_A_BYTE * chunk.size, MOST_BLOCK_CELLS);
  Span ends = model->call.message_ends;
  MessageParser messages = {&model->parser,
                            &model->learned.messages,
                            chunk,
                            (const MessageEnd *)ends.data,
                            ends.size / sizeof(MessageEnd),
                            .reader.pool = &scratch->pool,
                            .scout.pool = &scratch->pool};
  model->parser.parse_frame = relates_cells(model) ? parse_encoded_frame : NULL;
  model->parser.frame_context = &messages;
  TextBlock block = {.cells = new_cells(scratch, room), .chunk = chunk, .lead = place.lead};
  block.cells.row_starts = TAKE(scratch, const uint8_t *, MIN(room, BLOCK_VALUES + USUAL_BLOCK_ROWS) + 2);
  for (const uint8_t *at = chunk.data, *end = at + chunk.size; at < end;) {
    model->parser.is_endless |=
        !coding->options.lossy && end - at > LONGEST_ROW && !memchr(at, '\n', LONGEST_ROW);
    const uint8_t *after = ends.size ? parse_messages(&messages, at, &block.cells, BLOCK_VALUES, room)
                                     : parse_cells(&model->parser, at, end, &block.cells, BLOCK_VALUES, room);
    if (notice_numbered_key(model, &block.cells) && !model->learned.channels.block) {
      start_afresh(model);
      continue;
    }
    ScratchTop top = scratch->top;
    code_cell_count(model, block.cells.count, room);
    code_text_block(model, &block, &budget, SIZE_MAX);
    scratch->top = top;
    end_block(model, code_decision(coding, &model->ends_chunk, (at = after) == end));
  }
}

static void decode_text(Model *model, size_t size) {
  Coding *coding = &model->coding;
  size_t budget = MOST_LETTERS_A_BYTE * size, cells_left = MOST_CELLS_A_BYTE * size;
  for (bool ended = false; !ended; end_block(model, ended)) {
    ScratchTop top = coding->scratch.top;
    TextBlock block = {.cells = new_cells(&coding->scratch, code_cell_count(model, 0, cells_left))};
    cells_left -= block.cells.count;
    code_text_block(
        model, &block, &budget,
        size + (coding->options.lossy ? MIN(MOST_CELLS_A_BYTE * size - cells_left, size) * MOST_GROWTH : 0));
    coding->scratch.top = top;
    ended = code_decision(coding, &model->ends_chunk, false);
  }
  require(coding->options.lossy || model->call.content.size == size);
}
