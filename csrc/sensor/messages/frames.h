// Finds the fields of a frame: bytes that say nothing of their own layout, such as a C struct, a LoRaWAN
// payload or Modbus registers. Frames of one size at one path are taken to be alike. As for files of samples
// (parse/layout_search.h), the best borders and types are those that make the changes between frames
// smallest.
//
// A long frame may end with a stretch of a signal, whose samples are more like their neighbours than like the
// last frame's. One of over LONGEST_SEARCHED_ROW bytes has no layout unless it does.
#pragma once

#include "reader.h"
#include "sensor/parse/layout_search.h"

enum { FEWEST_FRAMES = 16, KEPT_FRAMES = 64, MOST_SAMPLED_FRAMES = 1024, MOST_SAMPLED_BYTES = 64 << 10 };
enum { SHORTEST_SIGNAL = 48, MOST_SIGNAL_CHANNELS = 12 };

// After the FIELD_TYPES come 32 bits whose low register is first, and a byte that is always the same.
enum { PART_SWAPPED_INTEGER = FIELD_KINDS, PART_SWAPPED_FLOAT, PART_CONSTANT, PART_KINDS };

typedef struct {
  uint8_t kind;
  bool is_unsigned;
  uint8_t channels;  // not 0 if the rest of the frame is a signal with samples of this kind
} FramePart;

// Starts zeroed.
typedef struct {
  FramePart *parts;  // at the offset where each starts. NULL while unknown, and for noise.
  uint8_t *kept;     // the last frames before the next review
  uint32_t kept_count;
  uint64_t count, next_review;
} FrameLayout;

static SampleType type_of_part(FramePart part) {
  if (part.kind == PART_CONSTANT) return FIELD_TYPES[0];
  SampleType type =
      part.kind < FIELD_KINDS
          ? FIELD_TYPES[part.kind]
          : (SampleType){part.kind == PART_SWAPPED_FLOAT ? FORM_FLOAT : FORM_SIGNED, 4, ORDER_SWAPPED_WORDS};
  if (part.is_unsigned) type.form = FORM_UNSIGNED;
  return type;
}

INLINE int size_of_part(int kind) { return type_of_part((FramePart){.kind = kind}).size; }

static uint32_t part_cost(const RowSample *rows, uint32_t offset, int kind) {
  SampleType type = type_of_part((FramePart){.kind = kind});
  if (offset + type.size > rows->size) return NO_FIT;
  // A byte that happens to stand still should join a 16-bit field, but a whole register should not.
  if (kind != PART_CONSTANT) return field_cost(rows, offset, type) + (type.size > 2 ? 3 * type.size : 0);
  FOR_EACH (row, STRETCHES * rows->count)
    if (rows->stretches[0][row * rows->size + offset] != rows->stretches[0][offset])
      return 2 * field_cost(rows, offset, type);
  return 2;
}

// The best way to take the rest of the frame, from one offset on, for a signal.
typedef struct {
  uint64_t cost;
  FramePart part;
} Tail;

static void weigh_signal(const RowSample *rows, uint32_t searched, FramePart part, Tail *tails) {
  enum { ROWS = 8, FEWEST_SAMPLES = 16 };
  SampleType type = type_of_part(part);
  uint64_t bits = 0, count = 0, step = type.size * part.channels;
  int64_t end = searched - (searched + type.size - rows->size % type.size) % type.size;
  for (int64_t at = end - step - type.size; at >= 0; at -= type.size) {
    FOR_EACH (row, ROWS) {
      const uint8_t *sample = rows->stretches[row % STRETCHES] + row / STRETCHES * rows->size + at;
      uint64_t field = field_at(sample, type), next = field_at(sample + step, type);
      bits += type.form != FORM_FLOAT       ? change_bits(next - field, type)
              : is_usual_float(field, type) ? float_bits(next - field, field | next, type) * 7 / 8
                                            : 16 * type.size;
    }
    // As `field_cost` counts, and a little more for each further channel.
    count++;
    uint64_t cost =
        (bits + count * ROWS / 4) * (count + part.channels) * STRETCHES * (rows->count - 2) / (count * ROWS);
    cost += cost * part.channels / 128;
    if (count >= FEWEST_SAMPLES * part.channels && cost < tails[at].cost) tails[at] = (Tail){cost, part};
  }
}

INLINE uint32_t after_part(FramePart part, uint32_t at, uint32_t size) {
  return part.channels ? size : at + size_of_part(part.kind);
}

// `frames` has 8 spare bytes at its end. A new layout starts new channels, so it must be clearly better.
static void review_layout(Coding *coding, FrameLayout *layout, const uint8_t *frames, uint32_t count,
                          uint32_t size) {
  static const uint32_t ORDERS[] = {BIG_ENDIAN_KINDS | 3 << PART_SWAPPED_INTEGER, LITTLE_ENDIAN_KINDS};
  const uint64_t never = 1ull << 60;
  RowSample rows = {.size = size, .count = count / STRETCHES};
  FOR_EACH (i, STRETCHES) rows.stretches[i] = frames + i * rows.count * size;
  uint32_t searched = MIN(size, LONGEST_SEARCHED_ROW);
  uint32_t (*costs)[PART_KINDS] = scratch_take(&coding->scratch, searched * sizeof *costs);
  Tail *tails = TAKE(&coding->scratch, Tail, searched);
  FOR_EACH (offset, searched) {
    FOR_EACH (kind, PART_KINDS) costs[offset][kind] = part_cost(&rows, offset, kind);
    tails[offset] = (Tail){.cost = never};
  }
  FOR_EACH (kind, size >= SHORTEST_SIGNAL ? FIELD_KINDS : 0)
    FOR_EACH (i, MOST_SIGNAL_CHANNELS)
      weigh_signal(&rows, searched, (FramePart){.kind = kind, .channels = i + 1}, tails);

  uint64_t noise = 15ull * searched * (rows.count - 2) * STRETCHES / 2 + 4 * searched, current = 0;
  for (uint32_t at = 0; layout->parts && at < size; at = after_part(layout->parts[at], at, size))
    current += layout->parts[at].channels ? tails[at].cost : costs[at][layout->parts[at].kind];
  uint64_t least = layout->parts ? current - current / 16 : noise;
  uint64_t *rest = TAKE(&coding->scratch, uint64_t, searched + WIDEST_FIELD);
  FramePart *parts = TAKE(&coding->scratch, FramePart, searched);
  FOR_EACH (order, 2) {
    FOR_EACH (i, WIDEST_FIELD) rest[searched + i] = searched + i == size && !i ? 0 : never;
    for (uint32_t at = searched; at--;) {
      rest[at] = tails[at].cost, parts[at] = tails[at].part;
      FOR_SET_BITS (kind, ORDERS[order] | 1 << PART_CONSTANT)
        if (costs[at][kind] < NO_FIT && costs[at][kind] + rest[at + size_of_part(kind)] < rest[at])
          rest[at] = costs[at][kind] + rest[at + size_of_part(kind)], parts[at] = (FramePart){.kind = kind};
    }
    if (rest[0] >= least) continue;
    least = rest[0];
    for (uint32_t at = 0; at < size; at = after_part(parts[at], at, size)) {
      SampleType type = type_of_part(parts[at]);
      parts[at].is_unsigned = type.form == FORM_SIGNED && type.big_endian != ORDER_SWAPPED_WORDS &&
                              unsigned_votes(&rows, at, type) >= (type.size > 1);
    }
    memcpy(FIT(&coding->heap, layout->parts, searched), parts, searched * sizeof *parts);
  }
}
