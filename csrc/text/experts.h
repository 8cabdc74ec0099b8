// Turns what the contexts and the guesses know into the mixer's inputs. Each of them is an expert, and has a
// lane.
//
// An expert has a state for this decision: one byte that sums up its past. A map of its own learns the chance
// that goes with each state, and the mixer gets that chance both as log-odds and as its distance from a half.
// The contexts fill the first rows of 16 lanes. In the others a guess takes two lanes, one for its record
// lately and one for its record at this place in a line, and its chance is that of being right.
#pragma once

#include "bit_history.h"
#include "common/byte_trees.h"
#include "guesses.h"
#include "logistic.h"
#include "weights.h"

enum { GUESS_ROWS = 2, MOST_EXPERT_ROWS = MOST_CONTEXTS / LANES + GUESS_ROWS };
enum { SPARE_LANES = 2 };  // ahead of the guesses, for the network and the bias
enum { CHANCE_BITS = 22, USES_BITS = 32 - CHANCE_BITS, MOST_USES = 255, STARTING_USES = 15 };

typedef struct {
  int contexts, guesses, banks, blocks;  // the blocks are the network's
} Counts;

INLINE int context_rows(Counts counts) { return (counts.contexts + LANES - 1) / LANES; }
INLINE int guess_rows(Counts counts) { return (SPARE_LANES + 2 * counts.guesses + LANES - 1) / LANES; }
INLINE int expert_rows(Counts counts) { return context_rows(counts) + guess_rows(counts); }

// By expert and state: a chance, above the count of its uses. State 0 knows nothing, and its entry stays 0.
typedef struct __attribute__((aligned(64))) {
  uint32_t of[MOST_EXPERT_ROWS * LANES][256];
} Maps;

typedef uint8_t Records[LANES];  // for each guess: the state of its hits and misses

typedef union {
  Lanes rows[MOST_EXPERT_ROWS];
  uint32_t of[MOST_EXPERT_ROWS * LANES];
} ByExpert;

// The experts at one byte.
typedef struct {
  ByExpert states, entries;
  Lanes on_path[GUESS_ROWS];    // masks of the guesses that have been right so far
  ByExpert ranks;               // of the guessed bytes
  Lanes says_zero[GUESS_ROWS];  // masks
  uint8_t *slots[MOST_CONTEXTS];
  uint32_t seen, guessing, guessing_one;  // a bit for each lane of the first row of either kind
} Experts;

static void maps_init(Maps *maps, const States *states, Counts counts) {
  for (int state = 1; state < 256; state++) {
    uint32_t zeros = states->counts[state][0], ones = states->counts[state][1];
    maps->of[0][state] = ((4 * ones + 1) << CHANCE_BITS) / (4 * (zeros + ones) + 2) << USES_BITS;
  }
  FOR_EACH (i, expert_rows(counts) * LANES - 1) memcpy(maps->of[i + 1], maps->of[0], sizeof maps->of[0]);
}

INLINE Floats entry_chance(Words entry) { return to_floats((Ints)(entry >> USES_BITS)) + 0.5f; }
INLINE Floats entry_odds(Words entry) {
  return fine_log2(entry_chance(entry)) - fine_log2((float)(1 << CHANCE_BITS) - entry_chance(entry));
}

static void maps_visit_weights(Maps *maps, Weights *weights, Counts counts) {
  FOR_EACH (expert, expert_rows(counts) * LANES) {
    Lanes odds[256 / LANES], *entries = (Lanes *)maps->of[expert];
    FOR_EACH (i, weights->loads ? 0 : 256 / LANES)
      FOR_PARTS (p) odds[i].f[p] = entry_odds(entries[i].u[p]);
    weights->visit(weights, odds, 256, 1.f / 64);
    FOR_EACH (i, weights->loads ? 256 / 4 : 0) {
      Quad chances = squash(quad_within(((Quad *)odds)[i], MOST_ODDS)) * (float)((1 << CHANCE_BITS) - 1);
      ((IntQuad *)entries)[i] = __builtin_convertvector(chances, IntQuad) << USES_BITS | STARTING_USES;
    }
    maps->of[expert][0] = 0;
  }
}

INLINE int first_guess_lane(Counts counts) { return context_rows(counts) * LANES + SPARE_LANES; }

// `placed` has the records of guesses that have followed this token, then of those that have strayed.
INLINE void experts_start(Experts *experts, Counts counts, const Guess *guesses, const Records *placed,
                          const Tree *tree) {
  FOR_EACH (row, expert_rows(counts)) experts->entries.rows[row] = experts->ranks.rows[row] = (Lanes){0};
  FOR_EACH (row, guess_rows(counts))
    FOR_PARTS (p) experts->on_path[row].i[p] = ints(-1);
  FOR_EACH (i, counts.guesses) {
    const Guess *guess = &guesses[i];
    int lane = first_guess_lane(counts) + 2 * i;
    bool known = guess->byte != NO_GUESS;
    experts->ranks.of[lane] = experts->ranks.of[lane + 1] = tree->rank[guess->byte & 255];
    experts->states.of[lane] = known ? 1 + guess_record(guess) : 0;
    experts->states.of[lane + 1] = known ? placed[guess->strayed][i] : 0;
  }
}

// A guess keeps its state for the whole byte, so its entry leaves the map only once a step.
INLINE void experts_begin_step(Experts *experts, Counts counts, const Maps *maps) {
  for (int i = first_guess_lane(counts); i < first_guess_lane(counts) + 2 * counts.guesses; i++) {
    experts->entries.of[i] = maps->of[i][experts->states.of[i]];
    KEEP_SCALAR();
  }
}

INLINE void experts_end_step(const Experts *experts, Counts counts, Maps *maps) {
  for (int i = first_guess_lane(counts); i < first_guess_lane(counts) + 2 * counts.guesses; i++) {
    maps->of[i][experts->states.of[i]] = experts->entries.of[i];
    KEEP_SCALAR();
  }
}

INLINE uint32_t look_up_context(Experts *experts, Counts counts, const Maps *maps, int i, int spot) {
  return i < counts.contexts ? maps->of[i][experts->states.of[i] = experts->slots[i][spot]] : 0;
}

// Fills two vectors of inputs for each row. `spot` is the place of `node` in the contexts' slots.
INLINE void experts_predict(Experts *experts, Counts counts, const Maps *maps, int node, int spot,
                            Lanes *inputs) {
  FOR_EACH (row, context_rows(counts))
    FOR_PARTS (p) {
#define ENTRY(i, first) look_up_context(experts, counts, maps, first + i, spot)
      experts->entries.rows[row].u[p] = (Words){EACH_ELEMENT(ENTRY, row * LANES + p * WIDTH)};
#undef ENTRY
    }
  experts->seen = experts->guessing = experts->guessing_one = 0;
  FOR_EACH (row, expert_rows(counts))
    FOR_PARTS (p) {
      int guess_row = row - context_rows(counts);
      Words entry = experts->entries.rows[row].u[p];
      Ints live = entry != 0, flip = ints(0);
      if (guess_row >= 0) {
        live &= experts->on_path[guess_row].i[p];
        flip = experts->says_zero[guess_row].i[p] = experts->ranks.rows[row].i[p] < node;
      }
      Floats lean = entry_chance(entry) * (7.f / (1 << CHANCE_BITS)) - 3.5f;
      inputs[2 * row].i[p] = ((Ints)entry_odds(entry) ^ (flip & INT32_MIN)) & live;
      inputs[2 * row + 1].i[p] = ((Ints)lean ^ (flip & INT32_MIN)) & live;
      if (row == 0) experts->seen |= element_bits(live) << p * WIDTH;
      if (guess_row == 0) experts->guessing |= element_bits(live) << p * WIDTH;
      if (guess_row == 0) experts->guessing_one |= element_bits(live & ~flip) << p * WIDTH;
    }
}

// 0 if a guess has left the path, or else 1 plus its bit.
INLINE uint32_t experts_vote(const Experts *experts, int guess) {
  int lane = SPARE_LANES + 2 * guess;
  return (experts->guessing >> lane & 1) + (experts->guessing_one >> lane & 1);
}

INLINE void experts_update(Experts *experts, Counts counts, Maps *maps, const States *states, int spot,
                           bool bit) {
  FOR_EACH (row, expert_rows(counts))
    FOR_PARTS (p) {
      int guess_row = row - context_rows(counts);
      Words *entry = &experts->entries.rows[row].u[p];
      Ints uses = (Ints)*entry & ((1 << USES_BITS) - 1);
      Ints live = *entry != 0, right = ints(-bit);
      if (guess_row >= 0) {
        right ^= experts->says_zero[guess_row].i[p];
        live &= experts->on_path[guess_row].i[p];
        experts->on_path[guess_row].i[p] &= right;
      }
      Ints error = (right & ((1 << CHANCE_BITS) - 1)) - (Ints)(*entry >> USES_BITS);
      Ints step = to_ints(to_floats(error) / (to_floats(uses) + 1.5f));
      *entry += (((Words)step << USES_BITS) - (Words)(uses < MOST_USES)) & (Words)live;
    }
  FOR_EACH (i, counts.contexts) {
    uint32_t state = experts->states.of[i];
    maps->of[i][state] = experts->entries.of[i];
    experts->slots[i][spot] = states->next[bit][state];
    KEEP_SCALAR();
  }
}
