// Finds the fields of a frame: bytes that say nothing of their own layout, such as a C struct, a LoRaWAN
// payload or Modbus registers. Frames of one size at one path are taken to be alike. As for files of samples
// (parse/layout_search.h), the best borders and types are those that make the changes between frames
// smallest.
#pragma once

#include "reader.h"
#include "sensor/parse/layout_search.h"

enum { FEWEST_FRAMES = 16, KEPT_FRAMES = 64, MOST_SAMPLED_FRAMES = 1024, MOST_SAMPLED_BYTES = 64 << 10 };

// After the FIELD_TYPES come 32 bits whose low register is first, and a byte that is always the same.
enum { PART_SWAPPED_INTEGER = FIELD_KINDS, PART_SWAPPED_FLOAT, PART_CONSTANT, PART_KINDS };

typedef struct {
  uint8_t kind;
  bool is_unsigned;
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

// `frames` has 8 spare bytes at its end. A new layout starts new channels, so it must be clearly better.
static void review_layout(Coding *coding, FrameLayout *layout, const uint8_t *frames, uint32_t count,
                          uint32_t size) {
  static const uint32_t ORDERS[] = {BIG_ENDIAN_KINDS | 3 << PART_SWAPPED_INTEGER, LITTLE_ENDIAN_KINDS};
  RowSample rows = {.size = size, .count = count / STRETCHES};
  FOR_EACH (i, STRETCHES) rows.stretches[i] = frames + i * rows.count * size;
  uint32_t (*costs)[PART_KINDS] = scratch_take(&coding->scratch, size * sizeof *costs);
  FOR_EACH (offset, size)
    FOR_EACH (kind, PART_KINDS) costs[offset][kind] = part_cost(&rows, offset, kind);

  uint64_t noise = 15ull * size * (rows.count - 2) * STRETCHES / 2, current = 0;
  for (uint32_t at = 0; layout->parts && at < size; at += size_of_part(layout->parts[at].kind))
    current += costs[at][layout->parts[at].kind];
  uint64_t least = layout->parts ? current - current / 16 : noise + 32 * size / 8;
  uint64_t *rest = TAKE(&coding->scratch, uint64_t, size + 1);
  FramePart *parts = TAKE_ZEROS(&coding->scratch, FramePart, size);
  FOR_EACH (order, 2) {
    rest[size] = 0;
    for (uint32_t at = size; at--;) {
      rest[at] = UINT64_MAX;
      FOR_SET_BITS (kind, ORDERS[order] | 1 << PART_CONSTANT)
        if (costs[at][kind] < NO_FIT && costs[at][kind] + rest[at + size_of_part(kind)] < rest[at])
          rest[at] = costs[at][kind] + rest[at + size_of_part(kind)], parts[at] = (FramePart){.kind = kind};
    }
    if (rest[0] >= least) continue;
    least = rest[0];
    for (uint32_t at = 0; at < size; at += size_of_part(parts[at].kind)) {
      SampleType type = type_of_part(parts[at]);
      parts[at].is_unsigned = type.form == FORM_SIGNED && type.big_endian != ORDER_SWAPPED_WORDS &&
                              unsigned_votes(&rows, at, type) >= (type.size > 1);
    }
    memcpy(FIT(&coding->heap, layout->parts, size), parts, size * sizeof *parts);
  }
}
