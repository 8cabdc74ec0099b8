// States, set points and codes leap between a few values, whose sizes say nothing. A block of those is coded
// as places in a list of its values, by counts alone or after the place before.
#pragma once

#include "series.h"

enum { FAR_BACK = 37 };
enum { PALETTE_NONE, PALETTE_ALONE, PALETTE_CHAINED };
enum { PLACE_BITS = 10, MOST_PALETTE = (1 << PLACE_BITS) - 1, FEWEST_FOR_PALETTE = 256, PALETTE_NODES = 512 };

typedef struct {
  int count;
  int64_t values[MOST_PALETTE];  // in the order of first appearance
  uint16_t *places;
} Palette;

// Returns false if there are too many values.
static bool find_palette(const int64_t *indices, uint32_t count, Palette *palette) {
  enum { SLOT_BITS = PLACE_BITS + 2 };
  uint16_t slots[1 << SLOT_BITS] = {0};
  palette->count = 0;
  FOR_EACH (i, count) {
    uint32_t slot = (uint64_t)indices[i] * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS);
    while (slots[slot] && palette->values[slots[slot] - 1] != indices[i])
      slot = (slot + 1) % (1 << SLOT_BITS);
    if (!slots[slot]) {
      if (palette->count == MOST_PALETTE) return false;
      palette->values[palette->count] = indices[i];
      slots[slot] = ++palette->count;
    }
    palette->places[i] = slots[slot] - 1;
  }
  return true;
}

OUTLINE void code_places(Scratch *scratch, Coder *coder, int mode, Palette *palette, uint32_t count) {
  NodeTable nodes = {TAKE_ZEROS(scratch, Node, PALETTE_NODES), PALETTE_NODES - 1};
  NumberTrust trust = {0};
  int place = 0, top = (bit_length(palette->count - 1) - 1) / 4;
  FOR_EACH (i, count) {
    uint32_t context = hash_pair(0, mode == PALETTE_CHAINED ? place : 0);
    int wanted = coder->decoding ? 0 : palette->places[i];
    place = 0;
    for (int digit = top; digit >= 0; digit--, context = hash_pair(context, place))
      place = place << 4 | code_nibble(coder, nodes, &trust.depth[digit], context, wanted >> 4 * digit & 15);
    palette->places[i] = place;
    require(place < palette->count);
  }
}

// Whether the places go round in a cycle, which matched frames code for nothing.
static bool is_cyclic(const uint16_t *places, uint32_t count, int distinct) {
  uint16_t followers[1 << 13] = {0};
  uint32_t recent = 0, changes = 0, misses = 0;
  for (uint32_t i = 1; i < count; i++) {
    if (places[i] == places[i - 1]) continue;
    uint16_t *follower = &followers[hash_pair(0, recent) >> 19];
    changes++, misses += *follower != places[i];
    recent = recent << 8 ^ (*follower = places[i]);
  }
  return 8 * misses < changes + 8 * (uint32_t)distinct;
}

// The signal model is too dear to try, so its cost is guessed from the sizes of the changes, and guessed low.
static int choose_palette(Scratch *scratch, const int64_t *indices, const Series *series, Palette *palette,
                          Buffer *trial, bool minds_memory) {
  uint32_t count = series->count;
  if (!find_palette(indices, count, palette)) return PALETTE_NONE;
  uint32_t arrivals[MOST_PALETTE] = {0}, moves = 0, step_bits = 0, bend_bits = 0, far_bits = 0;
  for (uint32_t i = 2; i < count; i++) {
    int64_t change = series->changes[i];
    bool moved = indices[i] != indices[i - 1];
    moves += moved, arrivals[palette->places[i]] += moved;
    step_bits += bit_length(absolute(change));
    far_bits += bit_length(absolute(indices[i] - indices[i - MIN(i, FAR_BACK)]));
    bend_bits += bit_length(absolute(change - series->changes[i - 1]));
  }
  float list_bits = 16 * palette->count, arrival_bits = 0, least = MIN(step_bits, bend_bits);
  // Values that are no nearer to the last than to an old one cannot be predicted, not even their signs.
  if (minds_memory && 8ull * step_bits > 7ull * far_bits) least += moves;
  FOR_EACH (i, palette->count) arrival_bits += arrivals[i] * log2_of((moves + 1.f) / (arrivals[i] + 1));
  if (list_bits + arrival_bits >= least || is_cyclic(palette->places, count, palette->count))
    return PALETTE_NONE;
  int best = PALETTE_NONE;
  for (int mode = PALETTE_ALONE; mode <= PALETTE_CHAINED; mode++) {
    trial->size = 0;
    Coder coder = coder_open((Stream){.pool = &scratch->pool, .output = trial});
    code_places(scratch, &coder, mode, palette, count);
    coder_close(&coder);
    if (list_bits + 8 * trial->size < least) least = list_bits + 8 * trial->size, best = mode;
  }
  return best;
}

// Returns whether the indices took this way.
OUTLINE bool code_by_palette(Coding *coding, int64_t *indices, const Series *series) {
  uint32_t count = series->count;
  if (count < FEWEST_FOR_PALETTE || !coding->options.refit || coding->options.credit) return false;
  Palette palette = {.places = TAKE(&coding->scratch, uint16_t, count)};
  int mode = coding->decoding ? 0
                              : choose_palette(&coding->scratch, indices, series, &palette, &coding->trial,
                                               models_messages(&coding->options));
  if (!code_decision(coding, &coding->has_palette, mode)) return false;
  mode = PALETTE_ALONE + code_bits(coding->coder, mode - PALETTE_ALONE, 1);
  palette.count = code_bits(coding->coder, palette.count, PLACE_BITS);
  require(palette.count);
  FOR_EACH (i, palette.count) {
    int64_t before = i ? palette.values[i - 1] : 0;
    palette.values[i] =
        before + code_signed(coding, ABOUT_PLAN, PLAN_PALETTE_VALUE, palette.values[i] - before);
  }
  code_places(&coding->scratch, coding->coder, mode, &palette, count);
  FOR_EACH (i, count) indices[i] = palette.values[palette.places[i]];
  return true;
}
