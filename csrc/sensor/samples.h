// Binary samples with their channels interleaved. Bytes ahead of the first whole row and after the last are
// spelled out. With the option `realign`, so are gaps between rows.
#pragma once

#include "sensor/parse/gaps.h"
#include "state.h"

INLINE void read_samples(const SensorOptions *options, int size, const uint8_t *at, size_t stride,
                         Batch *batch) {
  int spare = 64 - 8 * size;
  bool swaps = options->big_endian, is_signed = options->form == FORM_SIGNED;
  int64_t *restrict indices = batch->indices;
  FOR_EACH (i, batch->count) {
    uint64_t bits = 0;
    memcpy(&bits, at + i * stride, size);
    bits = swaps ? __builtin_bswap64(bits) : bits << spare;
    indices[i] = is_signed ? (int64_t)bits >> spare : (int64_t)(bits >> spare);
  }
  FOR_EACH (i, batch->numbers ? batch->count : 0) batch->numbers[i] = (Number){.digits = indices[i]};
}

INLINE void write_samples(SensorOptions options, int size, uint8_t *at, size_t stride, Grid grid,
                          Batch batch) {
  options.sample_size = size;
  FOR_EACH (i, batch.count) {
    uint64_t bits =
        batch.numbers ? batch.numbers[i].digits : (uint64_t)sample_at(&options, &grid, batch.indices[i]);
    if (options.big_endian) bits = __builtin_bswap64(bits << (64 - 8 * size));
    memcpy(at + i * stride, &bits, size);
  }
}

#define WITH_SIZE(size, function, options, ...)      \
  ((size) == 1   ? function(options, 1, __VA_ARGS__) \
   : (size) == 2 ? function(options, 2, __VA_ARGS__) \
   : (size) == 3 ? function(options, 3, __VA_ARGS__) \
   : (size) == 4 ? function(options, 4, __VA_ARGS__) \
                 : function(options, 8, __VA_ARGS__))

// Rows of a chunk. An encoder has `input`, and `output` too if it is lossy.
typedef struct {
  const uint8_t *input;
  uint8_t *output;
  size_t offset, row_size;
  uint64_t first_row;
  uint32_t count;
  bool is_signal;
} Rows;

static void encode_samples(Model *model, Channel *channel, Batch *batch, Rows rows, size_t first) {
  Coding *coding = &model->coding;
  const SensorOptions *options = &coding->options;
  WITH_SIZE(options->sample_size, read_samples, options, rows.input + first, rows.row_size, batch);
  uint8_t digits[32];
  Span path = {digits, write_digits(digits, batch->id + 1, count_digits(batch->id + 1)) - digits};
  Planner *planner = planner_of(model, channel, path);
  double error = !rows.is_signal ? 0 : planner->error < 0 ? options->error : planner->error;
  encode_batch(model, channel, batch, error ? values_of(coding, batch) : NULL, error, rows.first_row);
}

// The models ask the options for the type of the channel that they code.
static void turn_to_type(Coding *coding, SampleType type) {
  coding->options.form = type.form;
  coding->options.sample_size = type.size;
  coding->options.big_endian = type.big_endian;
  coding->float_size = type.form == FORM_FLOAT ? type.size : 0;
}

static void code_rows(Model *model, Rows rows) {
  Coding *coding = &model->coding;
  Scratch *scratch = &coding->scratch;
  Channels *channels = &model->learned.channels;
  size_t first = rows.offset;
  begin_block(coding, channels, coding->options.channels, 0);
  FOR_EACH (id, coding->options.channels) {
    if (model->types) turn_to_type(coding, model->types[id]);
    int size = coding->options.sample_size;
    Channel *channel = channel_at(coding, channels, id);
    Batch batch = {.id = id, .count = rows.count};
    open_series(coding, channel, &batch);
    ScratchTop top = scratch->top;
    batch.indices = new_indices(scratch, rows.count);
    if (coding->float_size) batch.numbers = TAKE(scratch, Number, rows.count);
    if (coding->decoding) {
      code_channel(coding, channels, channel, &batch, &(Plan){0}, &model->frames);
    } else {
      encode_samples(model, channel, &batch, rows, first);
    }
    if (rows.output)
      WITH_SIZE(size, write_samples, coding->options, rows.output + first, rows.row_size, channel->grid,
                batch);
    scratch->top = top;
    first += size;
  }
}

static void code_loose_bytes(Coding *coding, Rows rows, size_t count) {
  if (rows.input && rows.output) memcpy(rows.output + rows.offset, rows.input + rows.offset, count);
  code_letters(coding, (rows.input ? (uint8_t *)rows.input : rows.output) + rows.offset, count, 0);
}

// Each block costs each channel some time, so many channels get larger blocks.
static uint32_t usual_rows(int channels) {
  uint32_t fewest = MIN(MAX((2 << 20) / channels, FEWEST_BLOCK_ROWS), 512);
  return MIN(MAX((uint32_t)BLOCK_VALUES / channels, fewest), BLOCK_ROWS) / FRAME * FRAME;
}

static void code_samples(Model *model, Span chunk, Place place) {
  Coding *coding = &model->coding;
  const SensorOptions *options = &coding->options;
  size_t row_size = model->types ? 0 : (size_t)options->sample_size * options->channels;
  FOR_EACH (id, model->types ? options->channels : 0) row_size += model->types[id].size;
  Rows rows = {.input = chunk.data, .row_size = row_size, .first_row = place.first_row};
  if (coding->decoding || options->lossy)
    rows.output = buffer_resize(&coding->scratch.pool, &model->call.content, chunk.size);
  bool finds_gaps = options->realign && !coding->decoding && !model->types && options->sample_size > 1;
  if (place.lead < row_size) place.lead = (place.lead + model->shift) % row_size;
  size_t lead = code_at_most(coding, ABOUT_BLOCK, BLOCK_LEAD, MIN(place.lead, chunk.size), chunk.size);
  code_loose_bytes(coding, rows, lead);
  uint32_t usual = usual_rows(options->channels);
  for (rows.offset = lead; chunk.size - rows.offset >= row_size;) {
    uint32_t most = MIN((chunk.size - rows.offset) / row_size, usual);
    rows.is_signal = rows.offset + row_size <= place.signal_end;
    rows.count = rows.is_signal ? MIN(most, (place.signal_end - rows.offset) / row_size) : most;
    size_t gap = 0;
    if (finds_gaps)
      gap = find_gap(options, (Span){chunk.data + rows.offset, chunk.size - rows.offset}, model->had_gaps,
                     &rows.count);
    if (code_decision(coding, &model->is_full, rows.count == most)) {
      rows.count = most;
    } else {
      rows.count = code_at_most(coding, ABOUT_BLOCK, BLOCK_ROW_COUNT, rows.count - 1, most - 1) + 1;
    }
    ScratchTop top = coding->scratch.top;
    code_rows(model, rows);
    coding->scratch.top = top;
    rows.first_row += rows.count;
    rows.offset += rows.count * row_size;
    if (options->realign && rows.count < most) {
      gap = code_at_most(coding, ABOUT_BLOCK, BLOCK_GAP, gap, chunk.size - rows.offset);
      code_loose_bytes(coding, rows, gap);
      rows.offset += gap;
      model->had_gaps |= gap > 0;
      model->shift = (model->shift + gap) % row_size;
    }
    end_block(model, chunk.size - rows.offset < row_size);
  }
  code_loose_bytes(coding, rows, chunk.size - rows.offset);
}
