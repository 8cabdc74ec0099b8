// Huffman codes of limited length. Many codes are equally good for the same counts, and a .gz file has the
// one that zlib and GNU gzip arrive at. So how ties fall here, and the order in the heap, must not change.
#pragma once

#include "common/base.h"

enum { MOST_SYMBOLS = 288, MOST_NODES = 2 * MOST_SYMBOLS, LONGEST_CODE = 15 };

// These are not two arrays, since gcc 12 for Arm drops a loop that reads one and writes the other.
typedef struct {
  uint16_t length;
  uint16_t bits;  // reversed, as they are written
} Codeword;

typedef struct {
  int symbols;  // the last one with a codeword, plus 1
  Codeword words[MOST_SYMBOLS];
} Code;

// A subtree. Of two with the same count, the lower one is joined first.
typedef struct {
  uint32_t count;
  uint16_t height, node;
} Subtree;

typedef struct {
  int size;
  Subtree items[MOST_SYMBOLS];
} Heap;

INLINE bool may_precede(Subtree a, Subtree b) {
  return a.count != b.count ? a.count < b.count : a.height <= b.height;
}

static void heap_sink(Heap *heap, int at, Subtree item) {
  for (int child; (child = 2 * at + 1) < heap->size; at = child) {
    child += child + 1 < heap->size && may_precede(heap->items[child + 1], heap->items[child]);
    if (may_precede(item, heap->items[child])) break;
    heap->items[at] = heap->items[child];
  }
  heap->items[at] = item;
}

// The canonical code of RFC 1951, section 3.2.2, for the lengths.
static void assign_bits(Code *code) {
  uint32_t counts[LONGEST_CODE + 1] = {0}, next[LONGEST_CODE + 1] = {0}, first = 0;
  FOR_EACH (symbol, code->symbols) counts[code->words[symbol].length]++;
  for (int length = 1; length <= LONGEST_CODE; length++) {
    next[length] = first;
    first = 2 * (first + counts[length]);
  }
  FOR_EACH (symbol, code->symbols) {
    int length = code->words[symbol].length;
    uint32_t forward = next[length]++, reversed = 0;
    FOR_EACH (bit, length) reversed = reversed << 1 | (forward >> bit & 1);
    code->words[symbol].bits = reversed;
  }
}

// Makes room for the `excess` nodes that lay too deep, by pushing shallower leaves down. Then the leaves
// take the lengths again, the rarest the longest.
static void limit_lengths(Code *code, const uint16_t *rarest_first, int excess, int limit) {
  int leaves[LONGEST_CODE + 1] = {0};
  FOR_EACH (symbol, code->symbols) leaves[code->words[symbol].length]++;
  for (; excess > 0; excess -= 2) {
    int length = limit - 1;
    while (!leaves[length]) length--;
    leaves[length]--;
    leaves[length + 1] += 2;
    leaves[limit]--;
  }
  for (int length = limit; length; length--)
    for (; leaves[length]; rarest_first++)
      if (*rarest_first < MOST_SYMBOLS) code->words[*rarest_first].length = length, leaves[length]--;
}

static void build_code(Code *code, const uint32_t *counts, int alphabet, int limit) {
  Heap heap;
  heap.size = code->symbols = 0;
  FOR_EACH (symbol, alphabet) {
    if (!counts[symbol]) continue;
    heap.items[heap.size++] = (Subtree){counts[symbol], 0, symbol};
    code->symbols = symbol + 1;
  }
  // A code has at least two symbols, even if they are not used.
  while (heap.size < 2) heap.items[heap.size++] = (Subtree){1, 0, code->symbols <= 2 ? code->symbols++ : 0};
  for (int at = heap.size / 2; at--;) heap_sink(&heap, at, heap.items[at]);

  // The nodes joined[2 * n] and joined[2 * n + 1] are the children of the node MOST_SYMBOLS + n.
  uint16_t joined[MOST_NODES];
  int count = 0;
  for (; heap.size > 1; count += 2) {
    Subtree a = heap.items[0];
    heap.size--;
    heap_sink(&heap, 0, heap.items[heap.size]);
    Subtree b = heap.items[0];
    joined[count] = a.node, joined[count + 1] = b.node;
    heap_sink(&heap, 0, (Subtree){a.count + b.count, MAX(a.height, b.height) + 1, MOST_SYMBOLS + count / 2});
  }

  uint8_t depths[MOST_NODES] = {0};
  int excess = 0;
  while (count--) {
    int depth = depths[MOST_SYMBOLS + count / 2] + 1;
    excess += depth > limit;
    depths[joined[count]] = MIN(depth, limit);
  }
  FOR_EACH (symbol, alphabet) code->words[symbol].length = depths[symbol];
  if (excess) limit_lengths(code, joined, excess, limit);
  assign_bits(code);
}
