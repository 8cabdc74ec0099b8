// What all the models of a stream share: the range coder, the memory, and a table for rare choices.
#pragma once

#include "common/adaptive.h"
#include "common/lanes.h"
#include "map.h"
#include "numbers.h"
#include "plain_bits.h"
#include "scratch.h"
#include "versions.h"

// The kinds of number that go through the shared table.
enum { ABOUT_BLOCK, ABOUT_WORD, ABOUT_SPELLING, ABOUT_PLAN, ABOUT_DETAIL, ABOUT_TAIL, TOPICS };

// The contexts within those kinds. Their values are part of the format. Where a gap follows one, its users
// add to it.
enum { BLOCK_LEAD, BLOCK_ROW_COUNT, BLOCK_KEY, BLOCK_CELL_COUNT, BLOCK_GAP };
enum { WORD_COLUMN, WORD_REACH, WORD_HEAD = 3, WORD_DROPPED = 5, WORD_ADDED = 7, WORD_RANK = 16 };
enum {
  PLAN_GRID_KIND,
  PLAN_FLOAT_SIZE,
  PLAN_IS_DECIMAL,
  PLAN_EXPONENT,
  PLAN_MULTIPLE,
  PLAN_REMAINDER,
  PLAN_DIGITS,
  PLAN_HAS_OFFSET,
  PLAN_PRINTED_DIGITS,
  PLAN_CACHE_BITS,
  PLAN_REFERENCE_COUNT,
  PLAN_REFERENCE,
  PLAN_FIRST_INDEX,
  PLAN_BASE,
  PLAN_BASE_EXPONENT,
  PLAN_STEADY_CHANGE = 16,
  PLAN_WEIGHT,
  PLAN_PALETTE_VALUE
};

// While a chunk is coded, the state may pass its limit up to this.
enum { WORKING_STATE = 32 << 20 };

typedef struct {
  SensorOptions options;
  int float_size;  // of binary samples, or 0
  bool decoding;
  Heap heap;
  Scratch scratch;
  LaneCoders lanes;
  Coder *coder;  // the first lane's, which codes all but long runs at the fast level
  PlainBits plain;
  NodeTable nodes;
  NumberTrust trust[TOPICS];
  Flag has_palette, has_distinct;
  Buffer trial;  // for what an encoder codes only to learn its size. It lasts for one call.
} Coding;

// For what is decided once a block or a frame, where the size of the code counts for more than its speed.
OUTLINE bool code_decision(Coding *coding, Flag *flag, bool bit) {
  return code_flag(coding->coder, flag, bit);
}

// Whether the stream can afford something that it could do without.
INLINE bool has_room(const Coding *coding, size_t size) {
  return coding->heap.size + size + coding->options.state / 32 <= coding->options.state;
}

// The encoder's choice, if there is room for it.
OUTLINE void *new_if_chosen(Coding *coding, Flag *flag, bool wanted, size_t size) {
  if (!code_decision(coding, flag, wanted && has_room(coding, size))) return NULL;
  require(has_room(coding, size));
  return heap_new(&coding->heap, size);
}

OUTLINE uint32_t code_at_most(Coding *coding, int topic, uint32_t context, uint32_t count, size_t limit) {
  return code_up_to(coding->coder, coding->nodes, &coding->trust[topic], hash_pair(topic, context), count,
                    limit);
}

// A symbol below 16.
OUTLINE int code_choice(Coding *coding, int topic, uint32_t context, int symbol) {
  context = hash_pair(hash_pair(topic, context), 1);
  return code_nibble(coding->coder, coding->nodes, coding->trust[topic].depth, context, symbol);
}

OUTLINE uint64_t code_bits(Coder *coder, uint64_t value, int bits) {
  uint64_t coded = 0;
  for (int part; bits; bits -= part) {
    part = MIN(bits, 20);
    coded = coded << part | code_plain(coder, value >> (bits - part) & ((1 << part) - 1), part);
  }
  return coded;
}

// A value below `total`, all equally likely. Here `total` is at most 2^20.
INLINE uint32_t code_below(Coder *coder, uint32_t value, uint32_t total, bool decoding) {
  uint64_t unit = coder->range / total;
  if (decoding) value = MIN(coder->low / unit, total - 1);
  coder_narrow(coder, unit * value, unit, decoding);
  return value;
}
OUTLINE uint64_t code_uniform(Coder *coder, uint64_t value, uint64_t total) {
  int low_bits = MAX(bit_length(total) - 20, 0);
  uint64_t high = code_below(coder, value >> low_bits, ((total - 1) >> low_bits) + 1, coder->decoding);
  return high << low_bits | code_bits(coder, value, low_bits);
}

// A value of which only the bit length can be learned.
OUTLINE uint64_t code_by_length(Coding *coding, int topic, uint32_t context, uint64_t value) {
  int length = 0;
  for (int part = 15; part == 15 && length <= 64; length += part)
    part = code_choice(coding, topic, hash_pair(context, length), MIN(bit_length(value) - length, 15));
  require(length <= 64);
  return length ? 1ull << (length - 1) | code_bits(coding->coder, value, length - 1) : 0;
}

INLINE int64_t code_signed(Coding *coding, int topic, uint32_t context, int64_t value) {
  return unzigzag(code_by_length(coding, topic, context, zigzag(value)));
}
