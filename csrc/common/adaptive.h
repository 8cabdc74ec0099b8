// Adaptive models for what is coded one value at a time. Each learns from what it codes, and starts as all
// zeros.
//
// A `Flag` is the chance of one yes-or-no decision. After each it moves towards the outcome by about one part
// in the number of decisions seen, down to about one in 1,000, so it learns fast and then settles.
//
// A `Node` counts the 16 values of a nibble in one context. Nodes live in a `NodeTable` of 2^`bits` entries,
// under the hash of their context, and a new context takes the less used of two places. Counts alone give an
// unseen value no chance, so a share of the chance, the doubt, is spread evenly. A `Trust` learns how large
// that share should be for a node that has seen so many values. Give each kind of value its own.
//
// A number is coded as its count of hex digits, and then digit by digit, each in the node that the digits
// above it lead to.
#pragma once

#include "range_coder.h"
#include "vector.h"

typedef struct {
  int32_t lean;  // the chance of a 1, less a half, in 2^30
  uint16_t seen, rate_shift;
} Flag;

INLINE void flag_learn(Flag *flag, bool bit) {
  flag->lean += ((bit ? (1 << 29) - 1 : -(1 << 29)) - flag->lean) >> (flag->rate_shift + 1);
  if (UNLIKELY(flag->seen < 2046)) flag->rate_shift = bit_length(++flag->seen + 2) - 2;
}

INLINE bool code_flag(Coder *coder, Flag *flag, bool bit) {
  bit = code_with_chance(coder, (flag->lean + (1 << 29)) >> 14 | 1, bit);
  flag_learn(flag, bit);
  return bit;
}

// The symbol whose interval holds `point`. Past the symbols, `starts` holds INT16_MAX or ends with the
// vector.
INLINE int find_interval(const uint16_t *starts, int symbols, int point) {
  Shorts next = shorts(MIN(point, INT16_MAX - 1) + 1);
  int passed = 0;
  for (int k = 0; k < symbols; k += VECTOR_BYTES / 2) {
    uint64_t bits = byte_bits((Bytes)((Shorts)load_bytes(starts + k) - next)) & 0xAAAAAAAAAAAAAAAA;
    passed += __builtin_popcountll(symbols * 2 < VECTOR_BYTES ? bits & ((1ull << symbols * 2) - 1) : bits);
  }
  return passed - 1;
}

// The frequencies of 16 symbols in one context. Its intervals are made anew from the counts only now
// and then, so that a symbol costs two look-ups and an increment.
typedef struct __attribute__((aligned(64))) {
  uint16_t starts[16 + 1];
  uint8_t maturity;  // the bit length of the count that the intervals were made from
  uint8_t due;       // uses left before they are made anew
  uint32_t check;    // of the context
  uint8_t counts[16];
} Node;

enum { NODE_BITS = 15, NODE_TOTAL = (1 << NODE_BITS) - 1, NODE_MOST_DUE = 63, NODE_MATURITIES = 13 };

// How much of a prediction is left to chance, by its node's maturity. It is learned, because three
// sightings say much about a barcode and nothing about a random coordinate.
typedef struct {
  float doubt[NODE_MATURITIES];
} Trust;

// Nodes by the hash of their context.
typedef struct {
  Node *nodes;
  uint32_t mask;
} NodeTable;

static inline NodeTable node_table(Pool *pool, int bits) {
  return (NodeTable){pool_table(pool, sizeof(Node) << bits), (1u << bits) - 1};
}

// Says that about `count` numbers are about to be coded.
static inline void nodes_expect(NodeTable table, size_t count) {
  if (count > 1024) table_fills(table.nodes, (table.mask + (size_t)1) * sizeof(Node));
}

OUTLINE Node *find_displaced_node(NodeTable table, uint32_t context) {
  Node *first = &table.nodes[context & table.mask], *second = &table.nodes[(context ^ 1) & table.mask];
  if (second->check == (context | 1u << 31)) return second;
  Node *node = first->maturity <= second->maturity ? first : second;
  *node = (Node){.check = context | 1u << 31};
  FOR_EACH (i, 16 + 1) node->starts[i] = i * NODE_TOTAL / 16;
  return node;
}

// `size` is that of the interval just coded.
OUTLINE void refresh_node(Node *node, Trust *trust, uint32_t size) {
  // One step of expectation-maximisation: the doubt moves to its share of that symbol's chance.
  float *learned = &trust->doubt[node->maturity], share = *learned * (NODE_TOTAL / 16) / size;
  if (*learned) *learned += (MIN(share, 1.f) + 1e-4f - *learned) * (1.f / 64);

  // Sums of the counts up to each, four to a word.
  uint64_t sums[4], before = 0;
  FOR_EACH (i, 4) {
    const uint8_t *counts = node->counts + 4 * i;
    uint64_t spread = counts[0] | counts[1] << 16 | (uint64_t)counts[2] << 32 | (uint64_t)counts[3] << 48;
    sums[i] = (spread + before) * 0x0001000100010001;
    before = sums[i] >> 48;
  }
  uint32_t total = before;
  node->maturity = bit_length(total);
  node->due = MIN(total / 4, NODE_MOST_DUE);
  learned = &trust->doubt[node->maturity];
  if (!*learned) *learned = 1.f / (1.f + 0.25f * total);
  uint32_t floor = MIN((uint32_t)(*learned * (NODE_TOTAL / 16)) + 1, NODE_TOTAL / 16);
  uint32_t scale = ((NODE_TOTAL - 16 * floor) << 16) / total;
  FOR_EACH (i, 16)
    node->starts[i + 1] = ((uint16_t)(sums[i / 4] >> i % 4 * 16) * scale >> 16) + (i + 1) * floor;
  node->starts[16] = NODE_TOTAL;

  bool nearly_full = false;
  FOR_EACH (i, 16) nearly_full |= node->counts[i] >= UINT8_MAX - NODE_MOST_DUE;
  if (nearly_full)
    FOR_EACH (i, 16) node->counts[i] -= (node->counts[i] + 2) / 3;
}

INLINE int code_nibble(Coder *coder, NodeTable table, Trust *trust, uint32_t context, int symbol) {
  Node *node = &table.nodes[context & table.mask];
  if (UNLIKELY(node->check != (context | 1u << 31))) node = find_displaced_node(table, context);
  if (coder->decoding) symbol = find_interval(node->starts, 16, coder_peek(coder, NODE_BITS));
  uint32_t start = node->starts[symbol], size = node->starts[symbol + 1] - start;
  code_interval(coder, start, size, NODE_BITS, coder->decoding);
  node->counts[symbol]++;
  if (UNLIKELY(!node->due--)) refresh_node(node, trust, size);
  return symbol;
}

enum { NUMBER_DEPTH = 8 };

// For one kind of number: how far to trust the nodes at each depth.
typedef struct {
  Trust depth[NUMBER_DEPTH];
} NumberTrust;

// Codes the count of hex digits, then each digit given those above it. That learns a smooth spread
// of values, and also a sparse set such as the wells of a patterned flow cell.
OUTLINE uint64_t code_number(Coder *coder, NodeTable table, NumberTrust *trust, uint32_t context,
                             uint64_t value) {
  enum { SMALL = 8, LONG = 15 };
  int digits = (bit_length(value) + 3) / 4;
  context = hash_pair(context, 0);
  // An encoder knows all its nodes ahead, and their cache misses can overlap.
  for (uint32_t digit = coder->decoding ? 0 : digits, ahead = hash_pair(context, digits); digit > 1;) {
    ahead = hash_pair(ahead, value >> 4 * --digit & 15);
    __builtin_prefetch(&table.nodes[ahead & table.mask]);
  }
  int class = code_nibble(coder, table, trust->depth, context,
                          value < SMALL ? (int)value : MIN(SMALL - 1 + digits, LONG));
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
INLINE uint32_t code_up_to(Coder *coder, NodeTable table, NumberTrust *trust, uint32_t context,
                           uint32_t value, size_t limit) {
  uint64_t coded = code_number(coder, table, trust, context, value);
  require(coded <= limit);
  return coded;
}

INLINE uint8_t code_byte(Coder *coder, NodeTable table, NumberTrust *trust, uint32_t context, uint8_t byte) {
  int high = code_nibble(coder, table, &trust->depth[0], context = hash_pair(context, 0), byte >> 4);
  return high << 4 | code_nibble(coder, table, &trust->depth[1], hash_pair(context, high), byte & 15);
}
