// Rows from several devices come interleaved. One column of labels is the key that names them, and a channel
// that gains by it is coded device by device.
#pragma once

#include "planner.h"
#include "sensor/parse/vocabulary.h"

enum { MOST_DEVICES = 1 << 20 };

// The cells of each channel in a block.
typedef struct {
  uint32_t count;
  uint32_t *ids;             // in the order of first appearance
  uint32_t *starts;          // into both lists of cells, and then their end
  uint32_t *cells, *sorted;  // in the order of the text, and by device
  uint32_t *devices;         // each row's word in the key column, or 0. NULL if there is no key.
} Layout;

static uint32_t *sort_by_device(Scratch *scratch, const Vocabulary *vocabulary, const Cells *cells,
                                const Layout *layout, uint32_t key) {
  uint32_t device_count = vocabulary->columns[key].word_count + 1;
  uint32_t *order = TAKE(scratch, uint32_t, cells->count),
           *starts = TAKE_ZEROS(scratch, uint32_t, device_count + 1);
  FOR_EACH (i, cells->count) starts[vocabulary->words[layout->devices[cells->rows[i]]].rank + 1]++;
  FOR_EACH (i, device_count) starts[i + 1] += starts[i];
  FOR_EACH (i, cells->count) order[starts[vocabulary->words[layout->devices[cells->rows[i]]].rank]++] = i;
  return order;
}

OUTLINE uint32_t *deal_cells(Scratch *scratch, const Layout *layout, const uint32_t *slots, uint32_t count,
                             const uint32_t *order) {
  // Labels go to one spare place at the end.
  uint32_t *dealt = TAKE(scratch, uint32_t, layout->starts[layout->count] + 1);
  uint32_t *next = TAKE(scratch, uint32_t, layout->count + 1);
  next[0] = layout->starts[layout->count];
  memcpy(next + 1, layout->starts, layout->count * sizeof *next);
  FOR_EACH (i, count) {
    uint32_t cell = order ? order[i] : (uint32_t)i, slot = slots[cell];
    dealt[next[slot]] = cell;
    next[slot] += slot != 0;
  }
  return dealt;
}

// `key` is a column plus 1, or 0.
OUTLINE Layout lay_out(Scratch *scratch, Vocabulary *vocabulary, const Cells *cells, uint32_t key) {
  uint32_t most = MIN(cells->count, vocabulary->column_count), *slots = TAKE(scratch, uint32_t, cells->count);
  Layout layout = {.ids = TAKE(scratch, uint32_t, most), .starts = TAKE_ZEROS(scratch, uint32_t, most + 2)};
  if (key) layout.devices = TAKE_ZEROS(scratch, uint32_t, cells->row_count);
  FOR_EACH (i, cells->count) {
    const Word *word = &vocabulary->words[cells->words[i]];
    uint32_t *slot = &vocabulary->columns[word->owner].slot;
    if (UNLIKELY(word->style.kind && !*slot)) layout.ids[layout.count] = word->owner, *slot = ++layout.count;
    layout.starts[slots[i] = word->style.kind ? *slot : 0]++;
    if (word->column + 1 == key) layout.devices[cells->rows[i]] = cells->words[i];
  }
  layout.starts[0] = 0;
  FOR_EACH (i, layout.count) {
    layout.starts[i + 1] += layout.starts[i];
    vocabulary->columns[layout.ids[i]].slot = 0;
  }
  layout.sorted = layout.cells = deal_cells(scratch, &layout, slots, cells->count, NULL);
  if (key && cells->row_count > 1)
    layout.sorted = deal_cells(scratch, &layout, slots, cells->count,
                               sort_by_device(scratch, vocabulary, cells, &layout, key - 1));
  return layout;
}

// The column with the most labels, of those whose labels come back or at least resemble each other.
static uint32_t choose_key(const Vocabulary *vocabulary, uint32_t key, uint64_t rows) {
  uint32_t best = 0;
  uint64_t most = 0;
  FOR_EACH (id, vocabulary->column_count) {
    const Column *column = &vocabulary->columns[id];
    if (!column->path_size || (4 * column->label_count < 3 * column->word_count && !column->labels_only) ||
        column->word_count >= MOST_DEVICES)
      continue;
    uint64_t score = 32ull * column->repeated_labels > rows  ? (uint64_t)column->word_count * MOST_DEVICES
                     : 16ull * column->similar_labels > rows ? column->word_count
                                                             : 0;
    score *= 1 + (id + 1u == key);
    if (score > most) most = score, best = id + 1;
  }
  return best;
}

// The bits that a value saves by following `own` and not `last`.
INLINE float keyed_gain(float value, float last, float own) {
  float usual = magnitude(value - last), keyed = magnitude(value - own),
        noise = (usual + keyed) / 64 + 1e-30f;
  return within(log2_of((usual + noise) / (keyed + noise)), -6, 6);
}

INLINE float rough_value(const Vocabulary *vocabulary, const Cells *cells, uint32_t cell) {
  int float_size = float_size_of(vocabulary->words[cells->words[cell]].style);
  return within(number_value(cells->numbers[cell], float_size), -1e30f, 1e30f) + 1e-30f;
}

// Also notes each device's last value.
static bool gains_by_key(Heap *heap, Planner *planner, const Vocabulary *vocabulary, const Cells *cells,
                         const Layout *layout, uint32_t slot, uint32_t device_count) {
  float *values = FIT(heap, planner->device_values, device_count), gain = 0;
  uint32_t count = layout->starts[slot + 1] - layout->starts[slot];
  FOR_EACH (i, count) {
    uint32_t cell = layout->cells[layout->starts[slot] + i];
    const Word *device = &vocabulary->words[layout->devices[cells->rows[cell]]];
    float value = rough_value(vocabulary, cells, cell),
          own = values[device->rank] ? values[device->rank] : values[device->similar_rank];
    if (own) gain += keyed_gain(value, planner->last_value, own) - 0.1f;
    if (values[device->rank])
      planner->stats.own_rises += value > own, planner->stats.own_falls += value < own;
    values[device->rank] = planner->last_value = value;
  }
  planner->keyed_gain = planner->keyed_gain * 64 / (64 + count) + gain;
  return planner->keyed_gain > 0;
}

// The bits a row that the first channels would save if these whole numbers were labels.
static float gain_as_key(Scratch *scratch, const Vocabulary *vocabulary, const Cells *cells,
                         const Layout *layout, uint32_t slot) {
  enum { SLOTS = 1 << 12, MOST_ROWS = 4096, MOST_OTHERS = 8 };
  uint32_t rows = MIN(cells->row_count, MOST_ROWS), turns = 0, last = 0;
  uint16_t *devices = TAKE_ZEROS(scratch, uint16_t, rows);
  for (uint32_t i = layout->starts[slot];
       i < layout->starts[slot + 1] && cells->rows[layout->cells[i]] < rows; i++) {
    Number number = cells->numbers[layout->cells[i]];
    uint32_t device = devices[cells->rows[layout->cells[i]]] = hash_word(0, number.digits) % SLOTS;
    if (number.exponent || number.negative ||
        float_size_of(vocabulary->words[cells->words[layout->cells[i]]].style))
      return 0;
    turns += device != last, last = device;
  }
  float total = 0, *values = TAKE(scratch, float, SLOTS);
  FOR_EACH (other, 8 * turns > rows ? MIN(layout->count, MOST_OTHERS) : 0) {
    float gain = 0, before = 0;
    memset(values, 0, SLOTS * sizeof *values);
    for (uint32_t i = layout->starts[other];
         i < layout->starts[other + 1] && cells->rows[layout->cells[i]] < rows; i++) {
      float value = rough_value(vocabulary, cells, layout->cells[i]),
            *own = &values[devices[cells->rows[layout->cells[i]]]];
      if (*own) gain += keyed_gain(value, before, *own);
      *own = before = value;
    }
    if (other != (int)slot && gain > 1.5f * rows) total += gain / rows;
  }
  return total;
}

// Up and down in small steps, as a reading does. Another channel may then follow it as it would a device.
static bool wanders(const Vocabulary *vocabulary, const Cells *cells, const Layout *layout, uint32_t slot) {
  ColumnStats stats = {0};
  FOR_EACH (i, MIN(layout->starts[slot + 1] - layout->starts[slot], 1024))
    observe(&stats, &(double){rough_value(vocabulary, cells, layout->cells[layout->starts[slot] + i])}, 1);
  return goes_both_ways(&stats, 2) &&
         8 * stats.travel < (stats.rises + stats.falls) * (stats.highest - stats.lowest);
}

// A column of numbers that name devices, plus 1, or 0.
static uint32_t find_numbered_key(Coding *coding, const Vocabulary *vocabulary, const Cells *cells,
                                  const Layout *layout) {
  Scratch *scratch = &coding->scratch;
  uint32_t best = 0;
  float most = 0;
  FOR_EACH (slot, MIN(layout->count, 16)) {
    if (models_messages(&coding->options) && wanders(vocabulary, cells, layout, slot)) continue;
    ScratchTop top = scratch->top;
    float gain = gain_as_key(scratch, vocabulary, cells, layout, slot);
    if (gain > most) most = gain, best = layout->ids[slot] + 1;
    scratch->top = top;
  }
  return best;
}
