// Adaptive models for what is coded one value at a time: flags, small symbols and numbers.
// Each starts as all zeros.
#pragma once

#include "range_coder.h"
#include "vector.h"

typedef struct {
  int32_t lean;  // the chance of a 1, less a half, in 2^30
  uint16_t seen, slowness;
} Flag;

INLINE bool code_flag(Coder *coder, Flag *flag, bool bit) {
  bit = code_with_chance(coder, (flag->lean + (1 << 29)) >> 14 | 1, bit);
  flag->lean += ((bit ? (1 << 29) - 1 : -(1 << 29)) - flag->lean) >> (flag->slowness + 1);
  if (UNLIKELY(flag->seen < 2046)) flag->slowness = bit_length(++flag->seen + 2) - 2;
  return bit;
}

// The frequencies of 16 symbols in one context. Element i is the share of the symbols below i.
// Element 0, which would always be 0, holds a check of the context and a count.
typedef Lanes Node;
enum { NODE_COUNT_BITS = 10, NODE_COUNT_LIMIT = (1 << NODE_COUNT_BITS) - 1 };

// How much of a prediction is left to chance, by the logarithm of its node's count. It is learned,
// because three sightings say much about a barcode and nothing about a random coordinate.
typedef struct {
  float doubt[NODE_COUNT_BITS + 1];
} Trust;

// Nodes by the hash of their context.
typedef struct {
  Node *nodes;
  uint32_t mask;
} NodeTable;

static inline NodeTable node_table(Pool *pool, int bits) {
  return (NodeTable){pool_table(pool, sizeof(Node) << bits), (1u << bits) - 1};
}

INLINE Node *find_node(NodeTable table, uint32_t context) {
  uint32_t check = context >> NODE_COUNT_BITS;
  Node *first = &table.nodes[context & table.mask], *second = &table.nodes[(context ^ 1) & table.mask];
  if (LIKELY(first->word[0] >> NODE_COUNT_BITS == check)) return first;
  if (second->word[0] >> NODE_COUNT_BITS == check) return second;
  Node *node = (first->word[0] & NODE_COUNT_LIMIT) <= (second->word[0] & NODE_COUNT_LIMIT) ? first : second;
  *node = (Node){.word = {check << NODE_COUNT_BITS}};
  return node;
}

INLINE int code_nibble(Coder *coder, NodeTable table, Trust *trust, uint32_t context, int symbol) {
  enum { BITS = 20, SPREAD = (1 << BITS) - 64 };
  Node *node = find_node(table, context);
  uint32_t head = node->word[0], count = head & NODE_COUNT_LIMIT;
  float *learned = &trust->doubt[bit_length(count)];
  float doubt = *learned ? *learned : 1.f / (1.f + 0.25f * count);

  Lanes shares, starts[2];
  FOR_PARTS (p) {
    shares.f[p] = floats_if(LANE_INDEX.i[p] > 0, node->f[p]);
    Floats blend = shares.f[p] * ((1.f - doubt) * SPREAD) + to_floats(LANE_INDEX.i[p]) * (doubt * (SPREAD / 16));
    starts[0].i[p] = to_ints(blend) + LANE_INDEX.i[p];
  }
  starts[1].lane[0] = 1 << BITS;
  if (coder->decoding) {
    int32_t point = coder_peek(coder, BITS);
    uint32_t above = 1 << LANES;
    FOR_PARTS (p) above |= element_bits(point - starts[0].i[p]) << p * WIDTH;
    symbol = __builtin_ctz(above) - 1;
  }
  const int32_t *start = (const int32_t *)starts + symbol;
  code_interval(coder, start[0], start[1] - start[0], BITS, coder->decoding);

  // One step of expectation-maximisation: the doubt moves to its share of this symbol's chance.
  float share = doubt * (SPREAD / 16) / (start[1] - start[0]);
  *learned = MIN(MAX(doubt + (share - doubt) * (1.f / 64), 1e-4f), 1.f);

  // The small slope keeps shares from fading into denormals, which are slow.
  float rate = 1.f / (count + 1);
  FOR_PARTS (p) {
    Floats target = floats_if(LANE_INDEX.i[p] > symbol, floats(1.f)) + to_floats(LANE_INDEX.i[p]) * 1e-7f;
    Floats moved = shares.f[p] * (1.f - rate) + target * rate;
    node->i[p] = choose(LANE_INDEX.i[p] > 0, (Ints)floats_within(moved, 1.f), ints(head + (count < NODE_COUNT_LIMIT)));
  }
  return symbol;
}

enum { NUMBER_DEPTH = 8 };

// For one kind of number: how far to trust the nodes at each depth.
typedef struct {
  Trust depth[NUMBER_DEPTH];
} NumberTrust;

// Codes the count of hex digits, then each digit given those above it. That learns a smooth spread
// of values, and also a sparse set such as the wells of a patterned flow cell.
OUTLINE uint64_t code_number(Coder *coder, NodeTable table, NumberTrust *trust, uint32_t context, uint64_t value) {
  enum { SMALL = 8, LONG = 15 };
  int digits = (bit_length(value) + 3) / 4;
  context = hash_pair(context, 0);
  int class = code_nibble(coder, table, trust->depth, context, value < SMALL ? (int)value : MIN(SMALL - 1 + digits, LONG));
  if (class < SMALL) return class;
  digits = class < LONG ? class - SMALL + 1 : (int)code_plain(coder, digits - 1, 4) + 1;
  uint64_t coded = 0;
  for (int digit = digits - 1, last = digits; digit >= 0; digit--) {
    context = hash_pair(context, last);
    Trust *level = &trust->depth[MIN(digit + 1, NUMBER_DEPTH - 1)];
    last = code_nibble(coder, table, level, context, value >> 4 * digit & 15);
    coded = coded << 4 | last;
  }
  return coded;
}

// A decoder refuses a number above `limit`.
INLINE uint32_t code_up_to(Coder *coder, NodeTable table, NumberTrust *trust, uint32_t context, uint32_t value, size_t limit) {
  uint64_t coded = code_number(coder, table, trust, context, value);
  require(coded <= limit);
  return coded;
}

INLINE uint8_t code_byte(Coder *coder, NodeTable table, NumberTrust *trust, uint32_t context, uint8_t byte) {
  int high = code_nibble(coder, table, &trust->depth[0], context = hash_pair(context, 0), byte >> 4);
  return high << 4 | code_nibble(coder, table, &trust->depth[1], hash_pair(context, high), byte & 15);
}
