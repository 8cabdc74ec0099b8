// Codes a list of small numbers in a name, such as a tag that is not left to the model of tags.
// A number is predicted from the sizes of the two before it, or from an earlier list that this one repeats.
#pragma once

#include "common/adaptive.h"
#include "dna/parse/reads.h"
#include "name_fields.h"

enum { ITEM_DIGITS = 4, LARGEST_ITEM = 9999, FOLLOWER_BITS = 16 };

typedef struct {
  Flag goes_on[2];
  NumberTrust trust[2];
} ListOdds;

typedef struct {
  uint16_t followers[1 << FOLLOWER_BITS];  // by the hash of the eight numbers before
} ListModel;

// Where a decoder appends text, up to a size of `limit`.
typedef struct {
  Pool *pool;
  Buffer *buffer;
  size_t limit;
} TextSink;

INLINE uint8_t *sink_extend(TextSink sink, size_t size) {
  require(sink.buffer->size + size <= sink.limit);
  return buffer_extend(sink.pool, sink.buffer, size);
}

// The size of a number and its comma at `text`, or 0 if the list ends here.
INLINE uint32_t next_item(const uint8_t *text, uint32_t left, uint32_t *number) {
  uint32_t digits = 0;
  for (*number = 0; digits < MIN(left, ITEM_DIGITS) && is_digit(text[digits]); digits++)
    *number = *number * 10 + text[digits] - '0';
  bool plain = digits == 1 || (digits && text[0] != '0');
  return plain && digits < left && text[digits] == ',' ? digits + 1 : 0;
}

// Returns the list's size in bytes. A decoder has no `text`.
OUTLINE uint32_t code_list(ListModel *model, ListOdds *odds, Coder *coder, NodeTable nodes, TextSink sink,
                           int word, const uint8_t *text, uint32_t left) {
  uint64_t latest = 0;
  uint32_t done = 0, sizes = 0, hits = 0;
  for (;;) {
    uint32_t number = 0, size = text ? next_item(text + done, left - done, &number) : 0;
    if (!code_flag(coder, &odds->goes_on[done > 0], size)) return done;
    uint16_t *follower = &model->followers[latest * 0x9E3779B97F4A7C15 >> (64 - FOLLOWER_BITS)];
    bool repeats = hits >= 2;
    uint32_t context = hash_pair(hash_pair(~word, repeats), (repeats ? *follower : sizes & 0xFF) << 8);
    number = code_up_to(coder, nodes, &odds->trust[repeats], context, number, LARGEST_ITEM);
    hits = number == *follower ? hits + 1 + (number > 1) : 0;
    *follower = number;
    latest = latest << 8 ^ number;
    sizes = sizes << 4 | bit_length(number);
    if (!text) {
      uint8_t item[MAX_DIGITS + 1];
      size = write_number(item, number, 0);
      item[size++] = ',';
      memcpy(sink_extend(sink, size), item, size);
    }
    done += size;
  }
}
