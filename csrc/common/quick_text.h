// A quick model of text. It is the text codec's `fast` level, and codes the dna codec's titles in words.
//
// A byte is a few decisions on a tree (byte_trees.h). Four contexts predict each one: the last byte, the last
// two, the last four, and the current word. A context has a slot in a hash table, with a learned chance for
// each of a step's 15 nodes. A fifth prediction comes from a match: the byte that followed when the latest
// six were last seen. The five are added up as log-odds, with learned weights that are picked by which
// contexts are known and by how well the match has done.
//
// The vector lanes are the nodes of a step, so all of them are mixed in a few operations, and the decisions
// only read their chances off. Once a match has held for FLAGGED_LENGTH bytes, one flag says whether it holds
// again.
//
//   table_bits  The slots grow to at most 2^n bytes, and each of the two indexes of matches to a quarter of
//   that.
#pragma once

#include "adaptive.h"
#include "ascii.h"
#include "byte_trees.h"
#include "text_history.h"

enum { QUICK_CONTEXTS = 4, QUICK_INPUTS = QUICK_CONTEXTS + 1, MATCH_GRADES = 8, QUICK_FLAGS = 1 << 14 };
enum { FLAGGED_LENGTH = 20, RARE_KEYS = 32 };

// The first number checks the hash. The others have the chance of a 1, less a half, above three bits of
// count.
typedef struct {
  int16_t nodes[STEP_PLACES];
} QuickSlot;

typedef struct {
  History history;
  Tree trees[TREES];
  Table slots, indexes[2];  // see `quick_index`
  size_t used;
  QuickSlot discarded;
  uint32_t word, last_word, match, length, misses;
  Lanes paths[2 * STEP_PLACES];  // by where a path leaves a step: 1 or -1 at its nodes
  Lanes weights[2][MATCH_GRADES][1 << QUICK_CONTEXTS][QUICK_INPUTS];
  Flag flags[QUICK_FLAGS];
} Quick;

static inline void quick_init(Quick *quick, Pool *pool, int table_bits) {
  history_init(&quick->history, pool);
  trees_init(quick->trees);
  quick->slots = table_new(pool, (size_t)1 << table_bits);
  FOR_EACH (i, 2) quick->indexes[i] = table_new(pool, quick->slots.most / 4);
  FOR_EACH (exit, 2 * STEP_PLACES)
    for (int spot = exit; spot > 1; spot /= 2) quick->paths[exit].real[spot / 2] = spot % 2 ? 1 : -1;
}

// The first index soon forgets. One key in RARE_KEYS goes to the second, which finds long repeats from afar.
INLINE Table *quick_index(Quick *quick, uint32_t key) {
  return &quick->indexes[key * 0x9E3779B1u < UINT32_MAX / RARE_KEYS];
}

// `expected` is the exit of the match's byte, or 0. Returns the exit taken.
INLINE int quick_code_step(Quick *quick, Coder *coder, Walk *walk, const uint32_t *contexts, int grade,
                           int expected, uint8_t byte, bool first) {
  QuickSlot *slots[QUICK_CONTEXTS];
  Lanes nodes[QUICK_CONTEXTS], inputs[QUICK_INPUTS], chances;
  uint32_t found = 0, checks[QUICK_CONTEXTS];
  _Pragma("GCC unroll 8") FOR_EACH (i, QUICK_CONTEXTS) {
    uint64_t hash = (contexts[i] + walk_node(walk) * 0x2C9277B5u) * 0x9E3779B97F4A7C15;
    slots[i] = table_entry(&quick->slots, hash >> 40, sizeof(QuickSlot));
    checks[i] = (uint16_t)(hash >> 24);
    bool hit = (uint16_t)slots[i]->nodes[0] == checks[i];
    found += hit << i;
    quick->used += !hit;
    FOR_PARTS (p) {
      Ints node = nodes[i].i[p] = load_shorts(slots[i]->nodes, p) & -hit;
      Floats lean = to_floats(node & -8);
      inputs[i].f[p] = to_floats((Ints)(32776.f + lean) - (Ints)(32776.f - lean));
    }
  }
  FOR_PARTS (p) inputs[QUICK_CONTEXTS].f[p] = quick->paths[expected].f[p] * (6.f * (1 << 23));
  Lanes *weights = quick->weights[first][expected ? grade : 0][found];
  FOR_PARTS (p) {
    Floats sums[2];
    _Pragma("GCC unroll 8") FOR_EACH (i, QUICK_INPUTS) {
      Floats share = inputs[i].f[p] * (weights[i].f[p] + 0.32f);
      sums[i % 2] = i < 2 ? share : sums[i % 2] + share;
    }
    Floats odds = sums[0] + sums[1];
    Floats power = (Floats)(to_ints(floats_within(odds, 16 << 23)) + (127 << 23));
    chances.i[p] = to_ints(65534.f - 65533.f / (1.f + power));
  }
  int spot = 1;
  do {
    bool bit = code_open_bit(coder, chances.word[spot], walk_bit(walk, byte));
    walk_down(walk, bit);
    spot = 2 * spot + bit;
  } while (spot < STEP_PLACES && walk->node);

  // A slot that has been used often only ages when another context wants it.
  _Pragma("GCC unroll 8") FOR_EACH (i, QUICK_CONTEXTS) {
    bool stays = !(found >> i & 1) & ((slots[i]->nodes[1] & 7) >= 2);
    slots[i]->nodes[1] -= stays;
    slots[i] = (QuickSlot *[]){slots[i], &quick->discarded}[stays];
  }
  FOR_PARTS (p) {
    Floats path = quick->paths[spot].f[p];
    Ints on_path = (Ints)path != 0;
    Floats error =
        floats_if(on_path, path * 32768.f + to_floats(32768 - chances.i[p])) * (0.009f / 65536 / (1 << 23));
    _Pragma("GCC unroll 8") FOR_EACH (i, QUICK_INPUTS) weights[i].f[p] += inputs[i].f[p] * error;
    _Pragma("GCC unroll 8") FOR_EACH (i, QUICK_CONTEXTS) {
      Ints node = nodes[i].i[p], count = node & 7;
      Floats uses = to_floats(count), slowness = 1.3f + uses * (1.f + uses * 0.15f);
      Floats step = (path * 32750.f - to_floats(node)) * (Floats)(0x7EF311C7 - (Ints)slowness);
      node += on_path & (((to_ints(step) + 4) & -8) - (count < 7));
      store_shorts(slots[i]->nodes, p, p ? node : choose(LANE_INDEX.i[0] == 0, ints(checks[i]), node));
    }
  }
  return spot;
}

INLINE void quick_code_text(Quick *quick, Coder *coder, uint8_t *text, size_t size) {
  History history = quick->history;
  uint32_t match = quick->match, length = quick->length, misses = quick->misses, word = quick->word;
  for (size_t i = 0; i < size; i++) {
    uint64_t recent = history.recent;
    uint32_t key = hash_bytes(recent, 6);
    Table *index = quick_index(quick, key);
    __builtin_prefetch(table_entry(index, key, sizeof key));
    uint8_t guess = history_at(&history, match), byte = guess;
    bool flagged = length >= FLAGGED_LENGTH;
    Flag *flag = &quick->flags[hash_bytes(recent << 8 | guess, 3) % QUICK_FLAGS];
    if (flagged && UNLIKELY(!flag->seen)) *flag = (Flag){(1 << 29) * 0.85f, 2, 1};
    if (!flagged || !code_flag(coder, flag, text[i] == guess)) {
      uint32_t contexts[QUICK_CONTEXTS] = {hash_bytes(recent, 1), hash_bytes(recent, 2),
                                           hash_bytes(recent, 4),
                                           word ? word : quick->last_word + (recent & 255)};
      Walk walk = walk_start(quick->trees, recent);
      uint32_t exits = match ? walk.tree->exits[guess] : 0;
      int grade = flagged      ? 1
                  : length < 8 ? 2 + (length > 0) + 2 * (__builtin_popcount(misses & 0xFFFF) < 4)
                               : 6 + (length >= 16);
      for (bool first = true; walk.node; first = false) {
        int exit = quick_code_step(quick, coder, &walk, contexts, grade, exits & 255, text[i], first);
        exits = exit == (int)(exits & 255) ? exits >> 8 : 0;
      }
      byte = walk_byte(&walk);
      table_reserve(&quick->slots, quick->used * sizeof(QuickSlot) * 4);
    }
    if (coder->decoding) text[i] = byte;

    // The index runs a byte behind, so that its entry has had time to arrive.
    uint32_t found = index_swap(index, key, history.size);
    history_push(&history, byte);
    misses = misses << 1 | (byte != guess);
    length = byte == guess && match ? length + 1 : 0;
    match += match != 0;
    if (length < 8 && found && found + 1 != match) {
      uint32_t agreement = history_agreement(&history, found + 1);
      // A match that has missed little is likely to recover. A new one must prove itself before it is
      // flagged.
      uint32_t credit = length + 12 * (__builtin_popcount(misses) < 8);
      if (agreement > credit) match = found + 1, length = MIN(agreement, FLAGGED_LENGTH - 1);
    }
    bool in_word = is_letter(byte) || byte >= 0x80 || is_digit(byte);
    quick->last_word = in_word || !word ? quick->last_word : word;
    word = in_word ? hash_pair(word, byte | 32) : 0;
    table_reserve(index, history.size * (size_t)4);
  }
  quick->history = history;
  quick->match = match, quick->length = length, quick->misses = misses, quick->word = word;
}

// An encoder only reads `text`. A decoder reads it too, to no effect, before it writes each byte.
OUTLINE void quick_code(Quick *quick, Coder *shared, uint8_t *text, size_t size) {
  Coder coder = *shared;  // in registers, and with a known direction
  if (coder.decoding) {
    coder.decoding = true;
    quick_code_text(quick, &coder, text, size);
  } else {
    coder.decoding = false;
    quick_code_text(quick, &coder, text, size);
  }
  *shared = coder;
}
