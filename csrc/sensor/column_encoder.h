// What an encoder does with a column's numbers: it learns how they behave, and so which bound they may have.
#pragma once

#include "sensor/model/devices.h"
#include "state.h"

typedef struct {
  Cells cells;
  Layout layout;
  Span chunk;
  size_t lead;
} TextBlock;

INLINE bool is_leading(const TextBlock *block, uint32_t row) {
  return (size_t)(block->cells.row_starts[row] - block->chunk.data) < block->lead;
}

static void take_for_labels(Model *model, uint32_t id) {
  Column *column = &model->learned.vocabulary.columns[id];
  model->parser.label_path = hash_span(path_of(&model->learned.vocabulary, column));
  column->labels_only = true;
  column->guess = 0;
}

static void keep_readings(Model *model, const TextBlock *block, const Batch *batch, const double *values) {
  Reading *readings =
      buffer_extend(&model->coding.scratch.pool, &model->call.readings, batch->count * sizeof(Reading));
  FOR_EACH (i, batch->count)
    readings[i] = (Reading){values[i], model->learned.rows + batch->rows[i], batch->id,
                            batch->keyed ? block->layout.devices[batch->rows[i]] : 0};
}

static void encode_column(Model *model, Channel *channel, const TextBlock *block, const uint32_t *cells,
                          Batch *batch) {
  Coding *coding = &model->coding;
  const SensorOptions *options = &coding->options;
  const Vocabulary *vocabulary = &model->learned.vocabulary;
  Planner *planner = channel->planner;
  ColumnStats *stats = &planner->stats;
  FOR_EACH (i, batch->count) batch->numbers[i] = block->cells.numbers[cells[i]];
  const Word *last = &vocabulary->words[block->cells.words[cells[batch->count - 1]]];
  stats->has_dates |= last->style.kind == CELL_DATE;
  stats->is_string |= last->style.prefix && is_json(path_of(vocabulary, &vocabulary->columns[batch->id]));
  stats->is_alone =
      (stats->is_alone || !stats->count) && last->column == COLUMN_START && last->next == COLUMN_START;

  uint32_t leading = 0;
  while (leading < batch->count && is_leading(block, batch->rows[leading])) leading++;
  const double *values = NULL;
  if (options->lossy || keeps_room_for_detectors(options) || model->call.keeps_readings ||
      stats->named_role == ROLE_IDENTIFIER) {
    values = values_of(coding, batch);
    observe(stats, values + leading, batch->count - leading);
    for (uint32_t i = leading; i < batch->count && !stats->has_plain_fractions; i++) {
      int exponent = batch->numbers[i].exponent;
      bool has_comma = vocabulary->words[block->cells.words[cells[i]]].style.marks & STYLE_COMMA;
      stats->has_fractions |= exponent < 0;
      stats->has_plain_fractions =
          exponent < 0 && (exponent != -3 || !has_comma || options->separator == ';');
    }
  }
  if (model->call.keeps_readings) keep_readings(model, block, batch, values);
  FOR_EACH (i, options->lossy ? batch->count : 0)
    batch->numbers[i].fixed =
        is_leading(block, batch->rows[i]) || vocabulary->words[block->cells.words[cells[i]]].fixed;
  double error = planner->error >= 0                  ? planner->error
                 : is_surely_measured(options, stats) ? options->error
                                                      : 0;
  if (stats->has_fractions && !stats->has_plain_fractions) error = 0;
  encode_batch(model, channel, batch, values, error, 0);
  // Short blocks cannot show that numbers name devices, but a name can.
  if (stats->named_role == ROLE_IDENTIFIER && !model->parser.label_path && batch->count < FEWEST_BLOCK_ROWS &&
      !stats->has_fractions && MIN(stats->rises, stats->falls) >= 2 &&
      stats->highest - stats->lowest < 1 << 16)
    take_for_labels(model, batch->id);
}
