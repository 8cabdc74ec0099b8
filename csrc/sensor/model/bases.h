// A message often tells the time more than once: for each metric, or at each hop. Such a channel is coded as
// its difference from an earlier one, its base. A reference (references.h) would not do, as these numbers
// have more digits than the predictor's floats.
#pragma once

#include "devices.h"

enum { BASE_CANDIDATES = 8, FEWEST_TO_JUDGE_BASE = 8, MOST_TO_JUDGE_BASE = 256, LEAST_BASED_UNITS = 1 << 20 };

typedef struct {
  const Vocabulary *vocabulary;
  Cells *cells;
  const Layout *layout;
  // The encoder's: the first few slots with large numbers and no base, plus 1. The last place has the latest.
  uint32_t candidates[BASE_CANDIDATES], count;
} BaseSearch;

// Goes through a channel's cells, each with the last cell of its base that is not later.
typedef struct {
  const uint32_t *own, *own_end, *base, *base_end;
} CellPairs;

static CellPairs pairs_of(const Layout *layout, uint32_t slot, Base base) {
  const uint32_t *cells = layout->cells, *starts = layout->starts;
  return (CellPairs){cells + starts[slot], cells + starts[slot + 1], cells + starts[base.slot - 1],
                     cells + starts[base.slot]};
}

// Gives the next pair in the base's units. Returns false if they are not whole, or too large.
INLINE bool next_pair(CellPairs *pairs, const Cells *cells, Base base, int64_t *own, int64_t *other) {
  while (pairs->base + 1 < pairs->base_end && pairs->base[1] < *pairs->own) pairs->base++;
  *own = *other = 0;
  return count_units(cells->numbers[*pairs->own++], base.exponent, own) &&
         count_units(cells->numbers[*pairs->base], base.exponent, other) &&
         !((absolute(*own) | absolute(*other)) >> 62);
}

// `sign` is -1 to take the base off, and 1 to add it again.
static void apply_base(Cells *cells, const Layout *layout, uint32_t slot, Base base, int sign) {
  for (CellPairs pairs = pairs_of(layout, slot, base); pairs.own < pairs.own_end;) {
    int64_t own, other;
    Number *number = &cells->numbers[*pairs.own];
    next_pair(&pairs, cells, base, &own, &other);
    *number = decimal(own + sign * other, base.exponent);
  }
}

// Roughly the bits that the base saves on each value, or -100 if it cannot be applied. A few values only
// show a saving if they equal the base's.
static float base_gain(const BaseSearch *search, uint32_t slot, Base base) {
  CellPairs pairs = pairs_of(search->layout, slot, base);
  int count = 0, steps = 0, bends = 0, gaps = 0;
  int64_t last = 0, last_step = 0, last_gap = 0;
  bool is_equal = true;
  for (int64_t own, other; pairs.own < pairs.own_end; count++) {
    if (!next_pair(&pairs, search->cells, base, &own, &other) || (own < 0) != (other < 0)) return -100;
    is_equal &= own == other;
    if (count >= 2 && count < MOST_TO_JUDGE_BASE) {
      steps += bit_length(absolute(own - last)), bends += bit_length(absolute(own - last - last_step));
      gaps += bit_length(absolute(own - other - last_gap));
    }
    last_step = own - last, last = own, last_gap = own - other;
  }
  if (is_equal) return 100;
  return count < FEWEST_TO_JUDGE_BASE ? 0
                                      : (float)(MIN(steps, bends) - gaps) / MIN(count, MOST_TO_JUDGE_BASE);
}

INLINE uint32_t first_cell(const BaseSearch *search, uint32_t slot) {
  return search->layout->cells[search->layout->starts[slot]];
}

INLINE bool is_decimal_slot(const BaseSearch *search, uint32_t slot) {
  return !float_size_of(search->vocabulary->words[search->cells->words[first_cell(search, slot)]].style);
}

static int finest_exponent(const BaseSearch *search, uint32_t slot) {
  int exponent = 0;
  for (uint32_t i = search->layout->starts[slot]; i < search->layout->starts[slot + 1]; i++)
    exponent = MIN(exponent, search->cells->numbers[search->layout->cells[i]].exponent);
  return exponent;
}

static Base choose_base(BaseSearch *search, uint32_t slot, Base current) {
  Number first = search->cells->numbers[first_cell(search, slot)];
  if (first.digits < LEAST_BASED_UNITS || !is_decimal_slot(search, slot)) return (Base){0};
  uint32_t candidates[1 + BASE_CANDIDATES] = {current.slot <= slot ? current.slot : 0};
  memcpy(candidates + 1, search->candidates, sizeof search->candidates);
  Base best = {0};
  float most = 0;
  FOR_EACH (i, 1 + search->count) {
    uint32_t other = candidates[i] - 1;
    if (!candidates[i] || candidates[i] == best.slot || !is_decimal_slot(search, other)) continue;
    double value = number_value(first, 0),
           near = number_value(search->cells->numbers[first_cell(search, other)], 0);
    if (!(size_of(value - near) <= size_of(value) / 1024)) continue;
    int exponent = MIN(finest_exponent(search, slot), finest_exponent(search, other));
    Base base = {candidates[i], MIN(exponent, i ? 0 : current.exponent)};
    // A change upsets the channel's model.
    float gain = base_gain(search, slot, base) + (i ? -1.5f : 1);
    if (gain > most) most = gain, best = base;
  }
  if (best.slot) return best;
  search->count = MIN(search->count + 1, BASE_CANDIDATES);
  search->candidates[search->count - 1] = slot + 1;
  return best;
}

static Base code_base(Coding *coding, Channels *channels, BaseSearch *search, uint32_t slot) {
  uint32_t id = search->layout->ids[slot];
  Base last = id < piece_size(channels->bases) / sizeof(Base) ? channels->bases[id] : (Base){0};
  Base base = coding->decoding ? last : choose_base(search, slot, last);
  if (code_decision(coding, &channels->new_base, base.slot != last.slot || base.exponent != last.exponent)) {
    base.slot = code_at_most(coding, ABOUT_PLAN, PLAN_BASE, base.slot, slot);
    base.exponent = -(int)code_at_most(coding, ABOUT_PLAN, PLAN_BASE_EXPONENT, -base.exponent, MOST_EXPONENT);
    FIT(&coding->heap, channels->bases, id + 1)[id] = base;
    Planner *planner = channels->all[id]->planner;
    if (planner && !base.slot != !last.slot) planner->next_search = planner->recent_count = 0;
  }
  require(base.slot <= slot);
  return base;
}
