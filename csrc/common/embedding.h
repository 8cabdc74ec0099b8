// A network's first layer for discrete inputs. Each of `contexts` hashes picks one of 2^`bits` learned
// vectors of `units` numbers. The vectors are summed, and a ReLU turns the sum into the next layer's input.
// So the cost goes with the number of contexts, and not with how many values they can take.
//
// Hashes that collide share a vector. Learning adds the passed-back error to each vector that was picked, at
// a rate that falls with how often that vector has learned.
#pragma once

#include "layer.h"
#include "memory.h"

enum { MAX_CONTEXTS = 24, MAX_AGE = 255 };

typedef struct {
  int contexts, rows, bits;
  Lanes *vectors;  // Q12; `rows` for each slot, and 2^bits slots for each context
  uint8_t *ages;   // how often a slot has learned: a rare context must learn faster than a common one
} Embedding;

// Where each context points, in each lane.
typedef struct {
  Lanes of[MAX_CONTEXTS];
} Slots;

static inline size_t embedding_slots(const Embedding *embedding) {
  return (size_t)embedding->contexts << embedding->bits;
}
static inline size_t embedding_size(const Embedding *embedding) {
  return embedding_slots(embedding) * (embedding->rows * sizeof(Lanes) + 1);
}

static inline Embedding embedding_new(Pool *pool, int contexts, int units, int bits) {
  Embedding embedding = {.contexts = contexts, .rows = units / ROW_UNITS, .bits = bits};
  embedding.vectors = pool_table(pool, embedding_size(&embedding));
  embedding.ages = (uint8_t *)(embedding.vectors + embedding_slots(&embedding) * embedding.rows);
  return embedding;
}

INLINE Words embedding_slot(const Embedding *embedding, int context, Words hash) {
  return (hash >> (32 - embedding->bits)) + (context << embedding->bits);
}

INLINE void embedding_forward(const Embedding *embedding, const Slots *slots, Lanes *restrict pairs) {
  enum { GROUP = 8 / PARTS, START = WEIGHT_ONE / 3 };  // units start above 0, where their ReLU passes errors
  size_t rows = embedding->rows;
  FOR_EACH (row, rows) {
    const Lanes *vectors = embedding->vectors + row;
    Lanes units[LANES];
    for (int lane = 0; lane < LANES; lane += GROUP) {
      Shorts sums[GROUP][PARTS];
      FOR_EACH (i, GROUP)
        FOR_PARTS (p) sums[i][p] = shorts(START);
      FOR_EACH (context, embedding->contexts) _Pragma("GCC unroll 8") FOR_EACH (i, GROUP) {
          const Lanes *vector = &vectors[slots->of[context].word[lane + i] * rows];
          FOR_PARTS (p) sums[i][p] = add_saturated(sums[i][p], vector->s[p]);
        }
      FOR_EACH (i, GROUP)
        FOR_PARTS (p) units[lane + i].s[p] = shorts_max(sums[i][p], shorts(0)) >> 2;
    }
    transpose(pairs + row * LANES, units);
  }
  set_bias_unit(pairs, rows * ROW_UNITS);
}

// `rates` has a rate for each age, twice in each element; a step is the error times that, over 2^16.
// Once a prediction is good, steps are far below a vector's last place, so they are rounded by `random_bits`.
static inline void embedding_learn(Embedding *embedding, const Slots *slots, const Lanes *errors, int lanes,
                                   const int32_t *rates, uint32_t random_bits) {
  size_t rows = embedding->rows;
  Lanes *vectors = embedding->vectors, by_lane[MAX_ROWS][LANES];
  uint8_t *ages = embedding->ages;
  FOR_EACH (row, rows) transpose(by_lane[row], errors + row * LANES);
  FOR_EACH (lane, lanes) {
    Shorts dither = shorts((random_bits + lane * 0x9E3779B1u) >> 16);
    FOR_EACH (context, embedding->contexts) {
      size_t slot = slots->of[context].word[lane];
      uint32_t age = ages[slot];
      Shorts rate = (Shorts)ints(rates[age]);
      ages[slot] = age + (age < MAX_AGE);
      FOR_EACH (row, rows)
        FOR_PARTS (p) {
          Shorts *vector = &vectors[slot * rows + row].s[p];
          Shorts error = by_lane[row][lane].s[p], fraction = (error * rate) ^ INT16_MIN;
          *vector = add_saturated(*vector, multiply_high(error, rate) - (fraction > dither));
        }
    }
  }
}
