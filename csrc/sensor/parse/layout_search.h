// Measures binary input of unknown layout, so that streamd_sensor/layouts.py need try only a few layouts.
//
// Samples are taken to come in rows of one size, each a run of fields. A signal changes little from one row
// to the next, so the right row size, field borders and byte order are those that make the changes smallest.
// All is judged on a few stretches from the second half of the head, which skips a header, and all
// sums are integers, so every machine finds the same.
#pragma once

#include "fields.h"

enum { STRETCHES = 4, STRETCH_SIZE = 1024, FEWEST_STRETCH_ROWS = 8, WIDEST_FIELD = 8 };

// Signed stands for unsigned too: a change that wraps around is the same for both.
static const SampleType FIELD_TYPES[] = {
    {FORM_SIGNED, 1, false}, {FORM_SIGNED, 2, false}, {FORM_SIGNED, 3, false}, {FORM_SIGNED, 4, false},
    {FORM_SIGNED, 8, false}, {FORM_FLOAT, 4, false},  {FORM_FLOAT, 8, false},  {FORM_SIGNED, 2, true},
    {FORM_SIGNED, 3, true},  {FORM_SIGNED, 4, true},  {FORM_SIGNED, 8, true},  {FORM_FLOAT, 4, true},
    {FORM_FLOAT, 8, true}};
enum { FIELD_KINDS = sizeof FIELD_TYPES / sizeof *FIELD_TYPES, LITTLE_ENDIAN_KINDS = 0x7F };
enum { BIG_ENDIAN_KINDS = 0x1F81, NO_FIT = 1 << 26 };
_Static_assert(FIELD_KINDS + 2 == ROW_SPLITS, "one split for each type, and a mixed one for each byte order");

// `spare` is how far a stretch can move and stay within the head.
INLINE size_t stretch_start(size_t spare, int stretch) {
  return spare * (stretch + STRETCHES) / (2 * STRETCHES - 1);
}

// Gives each row size from 1 to `count` the rough size in bits of the differences between bytes that lie so
// far apart. The head has more than `count` bytes.
static void score_row_sizes(Span head, uint32_t *scores, size_t count) {
  size_t length = MIN((head.size - count) / STRETCHES, STRETCH_SIZE);
  FOR_EACH (i, count) {
    scores[i] = 0;
    FOR_EACH (stretch, STRETCHES) {
      const uint8_t *at = head.data + stretch_start(head.size - count - length, stretch), *later = at + i + 1;
      uint16_t sum = 0;
      FOR_EACH (j, length) {
        uint8_t up = later[j] - at[j], down = -up, step = MIN(up, down);
        sum += (uint8_t)((step > 0) + (step > 2) + (step > 8) + (step > 32));
      }
      scores[i] += sum;
    }
  }
}

// Floats made from integers or from shorter floats end in zeros, which cost nothing. So does a flip of the
// sign.
INLINE int float_bits(uint64_t change, uint64_t both, SampleType type) {
  if (!change) return 0;
  return MAX(MIN(bit_length(absolute(change)), type.size == 4 ? 56 : 53) - __builtin_ctzll(both), 0) + 2;
}

typedef struct {
  const uint8_t *stretches[STRETCHES];  // each starts a whole number of rows into the head
  uint32_t size, count;                 // of a stretch's rows
} RowSample;

// The bits that the field at `offset` takes in the sample, with the better of its changes and their changes.
static uint32_t field_cost(const RowSample *rows, uint32_t offset, SampleType type) {
  uint32_t steps = 0, bends = 0, odd_floats = 0, count = STRETCHES * (rows->count - 2);
  FOR_EACH (stretch, STRETCHES) {
    const uint8_t *at = rows->stretches[stretch] + offset;
    uint64_t last = field_at(at + rows->size, type), last_step = last - field_at(at, type);
    for (uint32_t row = 2; row < rows->count; row++) {
      uint64_t field = field_at(at + row * rows->size, type), step = field - last;
      steps += type.form == FORM_FLOAT ? float_bits(step, field | last, type) : change_bits(step, type);
      bends += change_bits(step - last_step, type);
      odd_floats += !is_usual_float(field, type);
      last = field, last_step = step;
    }
  }
  uint32_t cost = MIN(steps, bends);
  // Other bytes seldom pass for floats, and floats often lie on a grid that makes them cheaper than they
  // look.
  if (type.form == FORM_FLOAT) cost = 4 * odd_floats > count ? NO_FIT : cost - cost / 8;
  return cost + count / 4 + 8;  // what any channel costs
}

// Above 0 if the integer field looks unsigned: it then leaps less often when it is read so.
static int unsigned_votes(const RowSample *rows, uint32_t offset, SampleType type) {
  int votes = 0;
  FOR_EACH (stretch, STRETCHES) {
    const uint8_t *top = rows->stretches[stretch] + offset + (type.big_endian ? 0 : type.size - 1);
    for (uint32_t row = 1; row < rows->count; row++, top += rows->size)
      votes +=
          (absolute((int8_t)top[rows->size] - (int8_t)*top) > 128) - (absolute(top[rows->size] - *top) > 128);
  }
  return votes;
}

typedef uint32_t FieldCosts[LONGEST_SEARCHED_ROW][FIELD_KINDS];

// The cheapest way to fill a row with the types whose bits are set in `kinds`. The first field may start at
// any of the first 8 bytes, and the last then reaches into the next row.
static void split_row(const RowSample *rows, FieldCosts costs, uint32_t kinds, RowSplit *split) {
  uint32_t size = rows->size, least = NO_FIT, rest[LONGEST_SEARCHED_ROW + 1];
  uint8_t firsts[LONGEST_SEARCHED_ROW], best[LONGEST_SEARCHED_ROW];
  FOR_EACH (start, MIN(size, WIDEST_FIELD)) {
    rest[size] = 0;
    for (uint32_t at = size; at--;) {
      rest[at] = NO_FIT;
      FOR_SET_BITS (kind, kinds) {
        uint32_t end = at + FIELD_TYPES[kind].size, offset = start + at - (start + at >= size ? size : 0);
        if (end <= size && costs[offset][kind] + rest[end] < rest[at])
          rest[at] = costs[offset][kind] + rest[end], firsts[at] = kind;
      }
    }
    if (rest[0] < least) least = rest[0], split->start = start, memcpy(best, firsts, size);
  }
  split->channels = 0;
  if (least == NO_FIT) return;
  split->cost = 1000ull * least / (STRETCHES * (rows->count - 2) * size);
  int all_votes = 0;
  for (uint32_t at = 0; at < size; at += FIELD_TYPES[best[at]].size) {
    SampleType type = FIELD_TYPES[best[at]];
    int votes = type.form == FORM_SIGNED ? unsigned_votes(rows, (split->start + at) % size, type) : 0;
    if (votes > 0) type.form = FORM_UNSIGNED;
    all_votes += votes;
    split->types[split->channels++] = type;
  }
  bool is_one_integer = __builtin_popcount(kinds) == 1 && split->types[0].form != FORM_FLOAT;
  FOR_EACH (i, is_one_integer ? split->channels : 0)
    split->types[i].form = all_votes > 0 ? FORM_UNSIGNED : FORM_SIGNED;
}

// The head holds at least 32 rows.
static RowSample sample_rows(Span head, uint32_t row_size) {
  uint32_t whole = (head.size - WIDEST_FIELD) / row_size;
  RowSample rows = {.size = row_size,
                    .count = MAX(MIN(STRETCH_SIZE / 2 / row_size, whole / STRETCHES), FEWEST_STRETCH_ROWS)};
  FOR_EACH (i, STRETCHES) rows.stretches[i] = head.data + stretch_start(whole - rows.count, i) * row_size;
  return rows;
}

// For one channel of floats whose offset differs from stretch to stretch (see gaps.h): the cost of the second
// cheapest stretch at its best offset, and some more for the gaps.
static uint32_t realigned_cost(const RowSample *rows, SampleType type) {
  uint32_t least = NO_FIT, second = NO_FIT;
  FOR_EACH (stretch, STRETCHES) {
    RowSample one = *rows;
    FOR_EACH (i, STRETCHES) one.stretches[i] = rows->stretches[stretch];
    uint32_t cost = NO_FIT;
    FOR_EACH (offset, type.size) cost = MIN(cost, field_cost(&one, offset, type));
    second = MIN(second, MAX(least, cost)), least = MIN(least, cost);
  }
  return second + second / 2;
}

static void split_rows(Span head, uint32_t row_size, RowSplit *splits) {
  RowSample rows = sample_rows(head, row_size);
  FieldCosts costs;
  FOR_EACH (offset, row_size)
    FOR_EACH (kind, FIELD_KINDS)
      costs[offset][kind] =
          FIELD_TYPES[kind].size > row_size ? NO_FIT : field_cost(&rows, offset, FIELD_TYPES[kind]);
  FOR_EACH (kind, FIELD_KINDS)
    if (FIELD_TYPES[kind].form == FORM_FLOAT && FIELD_TYPES[kind].size == row_size)
      costs[0][kind] = MIN(costs[0][kind], realigned_cost(&rows, FIELD_TYPES[kind]));
  FOR_EACH (kind, FIELD_KINDS) split_row(&rows, costs, 1 << kind, &splits[kind]);
  split_row(&rows, costs, LITTLE_ENDIAN_KINDS, &splits[FIELD_KINDS]);
  split_row(&rows, costs, BIG_ENDIAN_KINDS, &splits[FIELD_KINDS + 1]);
}

// Where a header in the first half of the head seems to end. Its fields lie far from their channel's values
// in the next row, or stand still where the channel does not. Returns the start of a field.
static size_t find_header_end(Span head, uint32_t row_size, const RowSplit *split) {
  RowSample rows = sample_rows(head, row_size);
  uint8_t largest[LONGEST_SEARCHED_ROW] = {0};
  uint32_t stills[LONGEST_SEARCHED_ROW] = {0};
  for (uint32_t i = 0, offset = split->start; i < split->channels; offset += split->types[i++].size) {
    SampleType type = split->types[i];
    FOR_EACH (stretch, STRETCHES)
      FOR_EACH (row, rows.count - 1) {
        const uint8_t *at = rows.stretches[stretch] + row * row_size + offset % row_size;
        int bits = change_bits(field_at(at + row_size, type) - field_at(at, type), type);
        largest[i] = MAX(largest[i], bits), stills[i] += !bits;
      }
  }
  size_t end = split->start;
  int least_evidence = 8 + 2 * split->channels, evidence = 0;  // the latter since `end`
  for (size_t at = end, i = 0; at < head.size / 2; i = i + 1 < split->channels ? i + 1 : 0) {
    SampleType type = split->types[i];
    int bits = change_bits(field_at(head.data + at + row_size, type) - field_at(head.data + at, type), type);
    evidence += bits > largest[i] + 1 ? 4 : bits ? -1 : 2 * stills[i] < rows.count;
    at += type.size;
    if (evidence > (end == split->start ? least_evidence : 0)) end = at, evidence = 0;
  }
  return end;
}
