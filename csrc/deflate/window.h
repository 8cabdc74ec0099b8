// Finds matches. The window holds up to 64 KiB of content, and drops its older half when it is nearly used
// up. Positions whose next three bytes have the same hash form a chain, newest first. Position 0 stands for
// a chain's end, so nothing ever matches there.
#pragma once

#include "blocks.h"

enum {
  HALF_WINDOW = 1 << 15,
  WINDOW_SIZE = 2 * HALF_WINDOW,
  LOOKAHEAD = LONGEST_MATCH + SHORTEST_MATCH + 1,  // a search waits for this much, unless the content ends
  FARTHEST = HALF_WINDOW - LOOKAHEAD,
  LAST_SEARCHED = WINDOW_SIZE - LOOKAHEAD,
};

typedef struct {
  int at, end;  // the position to code next, and the end of the content
  int hash_bits, hash_shift;
  uint8_t bytes[WINDOW_SIZE + 16];
  uint16_t earlier[HALF_WINDOW], newest[1 << 16];
} Window;

INLINE uint32_t load32(const void *at) {
  uint32_t word;
  memcpy(&word, at, sizeof word);
  return word;
}

// Puts a position at the head of its chain, and returns the one that was there.
INLINE int link_position(Window *window, int at) {
  const uint8_t *next = window->bytes + at;
  uint32_t hash = (next[0] << window->hash_shift ^ next[1]) << window->hash_shift ^ next[2];
  uint16_t *newest = window->newest + (hash & ((1 << window->hash_bits) - 1));
  int earlier = window->earlier[at & (HALF_WINDOW - 1)] = *newest;
  *newest = at;
  return earlier;
}

// Links the positions from `first` to before `stop`, but for those with fewer than three bytes after them.
INLINE void link_positions(Window *window, int first, int stop) {
  stop = MIN(stop, window->end - (SHORTEST_MATCH - 1));
  for (int at = first; at < stop; at++) link_position(window, at);
}

static void move_back(uint16_t *positions, int count) {
  FOR_EACH (i, count) positions[i] = MAX(positions[i], HALF_WINDOW) - HALF_WINDOW;
}

static void drop_older_half(Window *window) {
  memcpy(window->bytes, window->bytes + HALF_WINDOW, HALF_WINDOW);
  window->at -= HALF_WINDOW;
  window->end -= HALF_WINDOW;
  move_back(window->earlier, HALF_WINDOW);
  move_back(window->newest, 1 << window->hash_bits);
}

INLINE int common_length(const uint8_t *a, const uint8_t *b) {
  for (int length = 0; length < LONGEST_MATCH; length += 8) {
    uint64_t difference = load64(a + length) ^ load64(b + length);
    if (difference) return MIN(length + __builtin_ctzll(difference) / 8, LONGEST_MATCH);
  }
  return LONGEST_MATCH;
}

// The first of the longest matches among `tries` positions of a chain, or no distance if none is longer than
// `to_beat`. One of `enough` bytes ends the search. It compares past the content's end, as GNU gzip does.
INLINE Token longest_match(const Window *window, int candidate, int to_beat, int tries, int enough) {
  const uint8_t *bytes = window->bytes, *here = bytes + window->at;
  int too_old = MAX(window->at - FARTHEST, 0);
  Token best = {to_beat, 0};
  // A longer match agrees in the last few bytes that it needs, which rules out most.
  int probe = MAX(to_beat - 3, 0);
  uint32_t mask = to_beat < 3 ? 0xFFFFFF : 0xFFFFFFFF, wanted = load32(here + probe);
  do {
    if (UNLIKELY(!((load32(bytes + probe + candidate) ^ wanted) & mask))) {
      int length = common_length(bytes + candidate, here);
      if (length > best.value) {
        best = (Token){length, window->at - candidate};
        if (length >= enough) break;
        probe = length - 3, mask = 0xFFFFFFFF, wanted = load32(here + probe);
      }
    }
    candidate = window->earlier[candidate & (HALF_WINDOW - 1)];
  } while (candidate > too_old && --tries);
  best.value = MIN(best.value, window->end - window->at);
  return best;
}
