// Turns a byte into yes-or-no decisions, which is what the models of text predict. They are the turns on the
// way down a binary tree that has the 256 bytes as its leaves.
//
// The tree for ASCII puts like characters together and common ones near the root, so that a byte takes five
// or six decisions. The plain tree of a byte's bits serves other scripts and UTF-16, and the last two bytes
// say which tree is next. Four levels of a tree are a step. A model keeps what one context knows of a step's
// 15 nodes side by side, in a slot, so that a byte costs about two cache misses for each context.
#pragma once

#include "base.h"

enum {
  TREE_ASCII,
  TREE_PLAIN,
  TREES,
  NODES = TREES * 256,
  STEP_LEVELS = 4,
  STEP_PLACES = 1 << STEP_LEVELS,
  TREE_GROUPS = 16
};

// A node is named by the first rank on its right side, so a byte's bit there is `rank >= node`.
typedef struct {
  uint8_t root;
  uint8_t child[256][2];  // 0 for a leaf
  uint8_t rank[256], byte[256];
  uint32_t exits[256];  // a byte for each step: where the path leaves it, counted as in a heap
} Tree;

// The empty group takes all other bytes.
static const char *const ASCII_GROUPS[TREE_GROUPS] = {
    "e",
    "a",
    "o",
    "iu",
    "t",
    "nrsl",
    "hdcm",
    "wfpbgyvkjxqz",
    " ",
    ",.\n\r",
    "-_/:\"'=\t",
    "()[]<>{};!?&*#+|",
    "0123456789",
    "",
    "EAOIUYTNRSLHD",
    "CMWFPBGVKJXQZ",
};

// Splits the ranks from `low` to `high` between groups while there are several, and then in halves.
static int tree_branch(Tree *tree, const int *starts, int groups, int low, int high, uint32_t exits,
                       int depth) {
  if (high - low == 1) {
    tree->exits[tree->byte[low]] = exits;
    return 0;
  }
  int node = groups > 1 ? starts[groups / 2] : (low + high) / 2, shift = depth / 4 * 8;
  if (depth % 4 == 0) exits |= 1 << shift;
  exits += exits >> shift << shift;
  tree->child[node][0] = tree_branch(tree, starts, groups / 2, low, node, exits, depth + 1);
  tree->child[node][1] =
      tree_branch(tree, starts + groups / 2, groups / 2, node, high, exits + (1 << shift), depth + 1);
  return node;
}

static void trees_init(Tree trees[TREES]) {
  bool named[256] = {0};
  int starts[TREE_GROUPS], count = 0;
  FOR_EACH (group, TREE_GROUPS)
    for (const char *c = ASCII_GROUPS[group]; *c; c++) named[(uint8_t)*c] = true;
  FOR_EACH (group, TREE_GROUPS) {
    starts[group] = count;
    for (const char *c = ASCII_GROUPS[group]; *c; c++) trees[TREE_ASCII].byte[count++] = *c;
    FOR_EACH (byte, *ASCII_GROUPS[group] ? 0 : 256)
      if (!named[byte]) trees[TREE_ASCII].byte[count++] = byte;
  }
  FOR_EACH (byte, 256) trees[TREE_PLAIN].byte[byte] = byte;
  FOR_EACH (i, TREES) {
    FOR_EACH (rank, 256) trees[i].rank[trees[i].byte[rank]] = rank;
    trees[i].root = tree_branch(&trees[i], starts, i == TREE_ASCII ? TREE_GROUPS : 0, 0, 256, 0, 0);
  }
}

// `recent` has the last byte lowest. The high byte of a UTF-16 letter is mostly a low control code.
INLINE int tree_after(uint64_t recent) { return (recent >> 7 & 1) | ((recent >> 8 & 255) < '\t'); }

// A way down a tree.
typedef struct {
  const Tree *tree;
  int first_node;  // of this tree, among all NODES
  int node, rank;  // the node is 0 at the end, and the rank is then the byte's
} Walk;

INLINE Walk walk_start(const Tree *trees, uint64_t recent) {
  int tree = tree_after(recent);
  return (Walk){&trees[tree], tree * 256, trees[tree].root, 0};
}

INLINE int walk_node(const Walk *walk) { return walk->first_node + walk->node; }
INLINE bool walk_bit(const Walk *walk, uint8_t byte) { return walk->tree->rank[byte] >= walk->node; }
INLINE uint8_t walk_byte(const Walk *walk) { return walk->tree->byte[walk->rank]; }

INLINE void walk_down(Walk *walk, bool bit) {
  walk->rank += (walk->node - walk->rank) & -bit;
  walk->node = walk->tree->child[walk->node][bit];
}
