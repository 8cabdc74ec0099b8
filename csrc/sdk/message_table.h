// Codes the columns of a chunk's table of messages, whose rows are sorted by topic. Archives depend on every
// bit of this, so it never changes.
//
// A device reports on a beat, and each message is a little early or late. A time is therefore predicted from
// the topic's period and an estimate of its phase, and costs only its own jitter. The `inertia` says how
// slowly that estimate follows the times. With 0 it is the last time, which suits a device that sleeps
// between its messages, and one with no beat.
//
// A table may have only a few rows, so the models have little to learn: a number's bit length is coded by its
// distance from the average of the recent ones.
#pragma once

#include "common/adaptive.h"

enum { LEVEL_ONE = 256, LEVEL_SETS = 5, FARTHEST = 7, MOST_INERTIA = 4, SUBTICK_BITS = 12 };

typedef struct {
  int level, seen;  // the average bit length, in 1/LEVEL_ONE
  struct {
    Flag is_above, is_further[2][FARTHEST + 1], second_bit[2];
  } by_level[LEVEL_SETS];
  Flag is_negative;
} Spread;

INLINE uint64_t magnitude_of(int64_t value) { return value < 0 ? -(uint64_t)value : (uint64_t)value; }

OUTLINE int64_t code_in_spread(Coder *coder, Spread *spread, int64_t value) {
  uint64_t magnitude = magnitude_of(value);
  int wanted = bit_length(magnitude), usual = (spread->level + LEVEL_ONE / 4) / LEVEL_ONE, length = usual;
  typeof(spread->by_level[0]) *flags = &spread->by_level[MIN(usual, LEVEL_SETS - 1)];
  bool is_above = usual < 64 && code_flag(coder, &flags->is_above, wanted > usual);
  length += is_above;
  for (int distance = 0; length != (is_above ? 64 : 0); distance++, length += is_above ? 1 : -1)
    if (!code_flag(coder, &flags->is_further[is_above][MIN(distance, FARTHEST)], wanted != length)) break;
  spread->seen = MIN(spread->seen + 1, 32);
  spread->level += (length * LEVEL_ONE - spread->level) / spread->seen;
  if (!length) return 0;

  uint64_t coded = 1;
  int left = length - 1;
  if (left) coded = 2 | code_flag(coder, &flags->second_bit[is_above], magnitude >> --left & 1);
  while (left) {
    int bits = MIN(left, 16);
    left -= bits;
    coded = coded << bits | code_plain(coder, magnitude >> left & ((1u << bits) - 1), bits);
  }
  return code_flag(coder, &spread->is_negative, value < 0) ? -coded : coded;
}

INLINE int64_t code_against(Coder *coder, Spread *spread, int64_t expected, int64_t value) {
  return expected + code_in_spread(coder, spread, value - expected);
}

typedef struct {
  int64_t period;
  int inertia, seen;
  int64_t lag;     // the beat's estimated time less that of the last row; these three are in subticks
  int64_t drift;   // the true period less `period`
  int64_t jitter;  // the usual error
} Beat;

INLINE int64_t next_step(const Beat *beat) {
  return beat->period + ((beat->lag + beat->drift + (1 << (SUBTICK_BITS - 1))) >> SUBTICK_BITS);
}

INLINE void follow_step(Beat *beat, int64_t step) {
  if (!beat->inertia) return;
  if (magnitude_of(step - beat->period) > (uint64_t)MIN(beat->period / 2, (int64_t)1 << 32)) {
    beat->lag = beat->seen = 0;  // a pause or a burst, after which the phase is unknown
    return;
  }
  int64_t error = (step - beat->period) * (1 << SUBTICK_BITS) - beat->lag - beat->drift;
  // One message that was held up says little about the beat.
  int64_t most = 2 * beat->jitter + (1 << SUBTICK_BITS);
  int64_t trusted = beat->seen < 2 ? error : MAX(-most, MIN(error, most));
  beat->seen = MIN(beat->seen + 1, 1 << MOST_INERTIA);
  beat->jitter += ((int64_t)magnitude_of(trusted) - beat->jitter) / beat->seen;
  beat->lag = trusted / MIN(beat->seen + 1, 1 << beat->inertia) - error;
  beat->drift += trusted / (4 << 2 * beat->inertia);
}

// A number that grows like the logarithm.
INLINE uint32_t rough_cost(int64_t error) {
  float magnitude = (float)magnitude_of(error) + 1;
  uint32_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  return bits;
}

OUTLINE int best_inertia(int64_t period, const int64_t *ticks, size_t count) {
  uint64_t least = UINT64_MAX;
  int best = 0;
  for (int inertia = 0; inertia <= MOST_INERTIA; inertia += 2) {
    Beat beat = {.period = period, .inertia = inertia};
    uint64_t cost = 0;
    for (size_t row = 1; row < MIN(count, 2048); row++) {
      cost += rough_cost(ticks[row] - ticks[row - 1] - next_step(&beat));
      follow_step(&beat, ticks[row] - ticks[row - 1]);
    }
    if (cost < least) least = cost, best = inertia;
  }
  return best;
}

// For a column in which each topic has a usual value.
typedef struct {
  int64_t last_first;
  Spread first, later[3];  // by whether the value before was below the usual one, that one, or above it
} SteadyModel;

typedef struct {
  Spread count, period, inertia, first_tick, jitter;
  SteadyModel size, move;
} TableModel;

INLINE void code_ticks(Coder *coder, TableModel *model, int64_t period, int64_t *ticks, size_t count) {
  Beat beat = {.period = period};
  if (count > 2) {
    int64_t inertia = coder->decoding ? 0 : best_inertia(period, ticks, count);
    inertia = code_in_spread(coder, &model->inertia, inertia / 2);
    require(inertia >= 0 && inertia <= MOST_INERTIA / 2);
    beat.inertia = 2 * inertia;
  }
  ticks[0] = code_in_spread(coder, &model->first_tick, ticks[0]);
  for (size_t row = 1; row < count; row++) {
    ticks[row] = code_against(coder, &model->jitter, ticks[row - 1] + next_step(&beat), ticks[row]);
    follow_step(&beat, ticks[row] - ticks[row - 1]);
  }
}

// A value becomes the usual one when others have outnumbered that of late.
INLINE void code_steady(Coder *coder, SteadyModel *model, int64_t *values, size_t count) {
  int64_t usual = model->last_first = values[0] =
      code_against(coder, &model->first, model->last_first, values[0]);
  int support = 1;
  for (size_t row = 1; row < count; row++) {
    Spread *spread = &model->later[(values[row - 1] >= usual) + (values[row - 1] > usual)];
    values[row] = code_against(coder, spread, usual, values[row]);
    support = values[row] == usual ? MIN(support + 1, 3) : support - 1;
    if (!support) usual = values[row], support = 1;
  }
}

OUTLINE void code_message_table(Coder *coder, const MessageTable *table) {
  TableModel model = {0};
  bool any_moves = false;
  for (size_t row = 0; row < table->rows; row++) any_moves |= table->moves[row] != 0;
  any_moves = code_plain(coder, any_moves, 1);
  int64_t count = 0, period = 0;
  size_t first = 0;
  for (size_t topic = 0; topic < table->topics; topic++, first += count) {
    bool is_last = topic + 1 == table->topics;
    int64_t left = table->rows - first;
    count = table->counts[topic] =
        is_last ? left : code_against(coder, &model.count, count, table->counts[topic]);
    require(count > 0 && count <= left);
    if (count > 1) period = code_against(coder, &model.period, period, table->periods[topic]);
    code_ticks(coder, &model, period, table->ticks + first, count);
    code_steady(coder, &model.size, table->sizes + first, count);
    if (any_moves) code_steady(coder, &model.move, table->moves + first, count);
  }
}
