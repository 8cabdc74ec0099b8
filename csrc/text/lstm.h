// A recurrent neural network (an LSTM) that reads the text a byte at a time, and predicts each decision of
// the next byte. It generalises where counts have seen nothing alike. The input gate is one less the forget
// gate.
//
// It predicts in order, and notes its inputs and activations on a tape. The tape holds a batch of 256 bytes,
// whose 16 stretches are the lanes of one pass of backpropagation through time. Only the output layer learns
// at once.
//
//   units   The number of cells. 0 leaves the network out.
//   taps    Some cells also see this many of the latest bytes directly, since a gradient fades long before.
//   every   It learns from one batch in so many.
//   replay  After so many batches, it learns again from random places in the last MiB. 0 is never.
//   rate    The rate of learning.
#pragma once

#include "common/byte_trees.h"
#include "common/text_history.h"
#include "logistic.h"
#include "matrix.h"
#include "weights.h"

enum { FORGET, CANDIDATE, OUTPUT, GATES };
enum { MOST_BLOCKS = MOST_INPUTS / LANES, TAPPED_BLOCKS = BLOCKS_AT_ONCE, MOST_TAPS = MOST_INPUTS };
enum { SPAN = 16, REPLAY_RUN = 8, REPLAY_REACH = 1 << 20 };

// What one lane carries from byte to byte.
typedef struct {
  Lanes cell[MOST_BLOCKS], hidden[MOST_BLOCKS];
  int16_t window[2 * MOST_TAPS];  // twice over, so that the latest taps are in one piece
  uint32_t window_at;
  float mean, variance;  // of the bytes
} LstmState;

// What backpropagation needs of 16 units at one byte.
typedef struct {
  Lanes gates[GATES], cell_before, error;
} Trace;

typedef struct {
  Lanes weight, mean_square, gradient;
} Learned;

typedef struct {
  int blocks, taps, every, replay;
  float rate, early_boost;
  Matrix recurrent, tapped;
  Learned *embedding;  // by byte and block of gates
  Lanes *output;       // by node
  uint32_t updates, byte_updates[256];

  // The tape. Row `time * LANES + lane` is at that time in that lane's stretch.
  Trace *traces;
  int16_t *hiddens, *windows, *errors;
  uint8_t bytes[MOST_ROWS];
  Lanes *scratch;

  LstmState state;
  int taped, row;
  uint32_t batches, replays, random_bits;
  LstmState *replayed;
  uint32_t replay_at[LANES];
} Lstm;

static void lstm_visit_weights(Lstm *lstm, Weights *weights) {
  int gate_blocks = GATES * lstm->blocks;
  if (!weights->begin(weights, 'L' << 16 | lstm->blocks)) return;
  weights->visit(weights, lstm->recurrent.weight, gate_blocks * lstm->recurrent.inputs * LANES, 1.f / 32);
  FOR_EACH (i, 256 * gate_blocks) weights->visit(weights, &lstm->embedding[i].weight, LANES, 1.f / 16);
  weights->visit(weights, lstm->output, NODES * lstm->blocks * LANES, 1.f / 32);
  lstm->early_boost = 0;
}

static void lstm_init(Lstm *lstm, Pool *pool, const TextOptions *options, Weights *weights) {
  int units = options->units, blocks = lstm->blocks = units / LANES;
  lstm->taps = options->taps;
  lstm->every = options->every;
  lstm->replay = options->replay;
  lstm->rate = options->rate;
  lstm->early_boost = 4;
  lstm->recurrent = matrix_new(pool, units, GATES * blocks, true);
  if (lstm->taps) lstm->tapped = matrix_new(pool, lstm->taps, TAPPED_BLOCKS, false);
  lstm->embedding = pool_table(pool, 256 * GATES * blocks * sizeof(Learned));
  lstm->output = pool_table(pool, NODES * blocks * sizeof(Lanes));
  lstm->traces = pool_table(pool, MOST_ROWS * blocks * sizeof(Trace));
  lstm->hiddens = pool_table(pool, MOST_ROWS * units * sizeof(int16_t));
  lstm->windows = pool_table(pool, MOST_ROWS * MOST_TAPS * sizeof(int16_t));
  lstm->errors = pool_table(pool, MOST_ROWS * GATES * units * sizeof(int16_t));
  lstm->scratch = pool_table(pool, MOST_ROWS * MOST_INPUTS * sizeof(int16_t));
  lstm->replayed = pool_table(pool, LANES * sizeof(LstmState));
  lstm_visit_weights(lstm, weights);
  if (lstm->early_boost) {
    uint32_t seed = 1;
    float spread = rough_inverse_root(floats(units))[0];
    FOR_EACH (i, GATES * blocks * units)
      FOR_LANES (lane) lstm->recurrent.weight[i].real[lane] = next_random(&seed) * spread;
    FOR_EACH (i, 256 * GATES * blocks)
      FOR_LANES (lane) lstm->embedding[i].weight.real[lane] = next_random(&seed) * 0.5f;
  }
  FOR_EACH (pair, GATES * blocks / 2) matrix_round(&lstm->recurrent, 2 * pair);
}

// Puts the inputs of the step after `byte` on the tape.
INLINE void lstm_tape_inputs(Lstm *lstm, LstmState *state, int row, uint8_t byte) {
  lstm->bytes[row] = byte;
  FOR_EACH (block, lstm->blocks)
    FOR_PARTS (p) {
      int16_t *to = lstm->hiddens + (row * lstm->blocks + block) * LANES;
      store_shorts(to, p, to_ints(state->hidden[block].f[p] * (float)UNIT_ONE));
    }
  if (!lstm->taps) return;
  float distance = byte - state->mean;
  state->mean += (distance + 1e-3f) * (1.f / 256);
  state->variance += (distance * distance + 1e-3f - state->variance) * (1.f / 256);
  uint32_t at = state->window_at++ % MOST_TAPS;
  state->window[at] = state->window[at + MOST_TAPS] =
      (int)(distance * rough_inverse_root(floats(state->variance))[0] * (UNIT_ONE * 0.5f));
  memcpy(lstm->windows + row * lstm->taps, state->window + at + MOST_TAPS + 1 - lstm->taps,
         lstm->taps * sizeof(int16_t));
}

// From the recurrent matrix's outputs to the next state.
INLINE void lstm_activate(Lstm *lstm, LstmState *state, int row, Lanes *sums) {
  if (lstm->taps) {
    Lanes tapped[TAPPED_BLOCKS];
    matrix_forward(&lstm->tapped, lstm->windows + row * lstm->taps, tapped);
    FOR_EACH (i, TAPPED_BLOCKS)
      FOR_PARTS (p) sums[i].u[p] += tapped[i].u[p];
  }
  const Learned *embedding = lstm->embedding + lstm->bytes[row] * GATES * lstm->blocks;
  FOR_EACH (block, lstm->blocks)
    FOR_PARTS (p) {
      Trace *trace = &lstm->traces[row * lstm->blocks + block];
      Floats gates[GATES];
      FOR_EACH (gate, GATES) {
        Ints sum = sums[block * GATES + gate].i[p] +
                   to_ints(embedding[block * GATES + gate].weight.f[p] * (float)(1 << 22));
        sum = clamp(sum, -(8 << 22), 8 << 22) * (gate == CANDIDATE ? -4 : -2);
        trace->gates[gate].f[p] = gates[gate] = 1.f / (1.f + rough_exp2(sum));
      }
      Floats candidate = 2.f * gates[CANDIDATE] - 1.f,
             cell = trace->cell_before.f[p] = state->cell[block].f[p];
      state->cell[block].f[p] = cell = candidate + gates[FORGET] * (cell - candidate);
      state->hidden[block].f[p] = cell * gates[OUTPUT];
      trace->error.f[p] = floats(0);
    }
}

INLINE float lstm_odds(const Lstm *lstm, const LstmState *state, int blocks, int node) {
  return weighted_odds(lstm->output + node * blocks, state->hidden, blocks)[0];
}

// The output layer learns at once. The error waits on the tape for the rest.
INLINE void lstm_observe(Lstm *lstm, const LstmState *state, int blocks, int row, int node, float odds,
                         bool bit, float rate) {
  float error = bit - squash((Quad){0} + odds)[0];
  if (error * error < 1e-6f) return;
  Lanes *weights = lstm->output + node * blocks;
  Trace *traces = lstm->traces + row * blocks;
  FOR_EACH (block, blocks)
    FOR_PARTS (p) {
      traces[block].error.f[p] += weights[block].f[p] * error;
      weights[block].f[p] += state->hidden[block].f[p] * (error * rate);
    }
}

INLINE StepSizes step_sizes_after(uint32_t *updates, float rate) {
  *updates = MIN(*updates + 1, 1u << 20);
  return (StepSizes){rate, 1.f / (float)*updates + 0.002f * (*updates > 1), 1.f - rate * 0.01f};
}

// Learns from a tape of `span` bytes in each lane.
OUTLINE void lstm_learn(Lstm *lstm, int span, float rate) {
  int blocks = lstm->blocks, outputs = GATES * blocks * LANES;
  Lanes *passed = lstm->scratch, *cell_errors = passed + LANES * blocks;
  bool seen[256] = {0};
  memset(passed, 0, 2 * LANES * blocks * sizeof(Lanes));
  for (int time = span - 1; time >= 0; time--) {
    FOR_LANES (lane) {
      int row = time * LANES + lane;
      Learned *embedding = lstm->embedding + lstm->bytes[row] * GATES * blocks;
      seen[lstm->bytes[row]] = true;
      FOR_EACH (block, blocks)
        FOR_PARTS (p) {
          const Trace *trace = &lstm->traces[row * blocks + block];
          Floats forget = trace->gates[FORGET].f[p], open = trace->gates[OUTPUT].f[p];
          Floats candidate = 2.f * trace->gates[CANDIDATE].f[p] - 1.f;
          Floats kept = forget * (trace->cell_before.f[p] - candidate), errors[GATES];
          Floats error = trace->error.f[p] +
                         to_floats(passed[lane * blocks + block].i[p]) * (1.f / WEIGHT_ONE / WEIGHT_ONE);
          Floats *carried = &cell_errors[lane * blocks + block].f[p],
                 cell_error = *carried + error * open + 1e-9f;
          *carried = cell_error * forget;
          // A gate is 1 / (1 + 4^-x), whose slope has a factor of ln 4.
          errors[OUTPUT] = error * (candidate + kept) * open * (1.f - open);
          errors[FORGET] = cell_error * kept * (1.f - forget);
          errors[CANDIDATE] = cell_error * (1.f - forget) * (1.f - candidate * candidate);
          FOR_EACH (gate, GATES) {
            Floats bounded = floats_within(errors[gate] * 1.386f, 4.f);
            embedding[block * GATES + gate].gradient.f[p] += bounded;
            store_shorts(lstm->errors + row * outputs + (block * GATES + gate) * LANES, p,
                         to_ints(bounded * (float)WEIGHT_ONE));
          }
        }
    }
    if (time) matrix_backward_lanes(&lstm->recurrent, lstm->errors + time * LANES * outputs, passed);
  }

  rate *= MIN(lstm->updates + 1, 32) / 32.f;  // the first mean squares say little
  StepSizes sizes = step_sizes_after(&lstm->updates, rate);
  matrix_learn(&lstm->recurrent, lstm->hiddens, lstm->errors, outputs, span * LANES, lstm->scratch, sizes);
  sizes.keep = 1.f - rate * 0.3f;
  if (lstm->taps)
    matrix_learn(&lstm->tapped, lstm->windows, lstm->errors, outputs, span * LANES, lstm->scratch, sizes);
  FOR_EACH (byte, 256) {
    if (!seen[byte]) continue;
    sizes = step_sizes_after(&lstm->byte_updates[byte], 3 * rate);
    Learned *learned = lstm->embedding + byte * GATES * blocks;
    FOR_EACH (i, GATES * blocks)
      FOR_PARTS (p) {
        rmsprop_step(&learned[i].weight.f[p], &learned[i].mean_square.f[p], learned[i].gradient.f[p], sizes);
        learned[i].gradient.f[p] = floats(0);
      }
  }
}

// Learns once more from the last `reach` bytes of the history: each lane reads on from a random place.
OUTLINE void lstm_replay(Lstm *lstm, const History *history, const Tree *trees, uint32_t reach, int span,
                         float rate) {
  uint32_t run = REPLAY_RUN * span;
  if (reach < LANES * run) return;
  bool moves = lstm->replays++ % REPLAY_RUN == 0;
  FOR_EACH (lane, moves ? LANES : 0) {
    next_random(&lstm->random_bits);
    lstm->replay_at[lane] = history->size - run - 1 - ((uint64_t)lstm->random_bits * (reach - run - 2) >> 32);
  }
  FOR_EACH (time, span) {
    int first_row = time * LANES;
    FOR_LANES (lane)
      lstm_tape_inputs(lstm, &lstm->replayed[lane], first_row + lane,
                       history_at(history, lstm->replay_at[lane]));
    matrix_forward_lanes(&lstm->recurrent, lstm->hiddens + first_row * lstm->blocks * LANES, lstm->scratch);
    FOR_LANES (lane) {
      LstmState *state = &lstm->replayed[lane];
      lstm_activate(lstm, state, first_row + lane, lstm->scratch + lane * GATES * lstm->blocks);
      uint32_t at = ++lstm->replay_at[lane];
      Walk walk = walk_start(trees, history_at(history, at - 2) << 8 | history_at(history, at - 1));
      while (walk.node) {
        bool bit = walk_bit(&walk, history_at(history, at));
        int node = walk_node(&walk);
        float odds = lstm_odds(lstm, state, lstm->blocks, node);
        lstm_observe(lstm, state, lstm->blocks, first_row + lane, node, odds, bit, 2 * rate);
        walk_down(&walk, bit);
      }
    }
  }
  lstm_learn(lstm, span, rate);
}

// Without starting weights, a network learns faster at first.
INLINE float lstm_boost(const Lstm *lstm) {
  return 1.f + lstm->early_boost * rough_inverse_root(floats(1.f + lstm->updates * (1.f / 256)))[0];
}

// Takes in the last byte of the history.
OUTLINE void lstm_advance(Lstm *lstm, const History *history, const Tree *trees) {
  if (lstm->taped == LANES * SPAN) {
    float rate = lstm->rate * lstm_boost(lstm);
    if (lstm->batches % lstm->every == 0) lstm_learn(lstm, SPAN, rate);
    if (lstm->replay && lstm->batches % lstm->replay == 0)
      lstm_replay(lstm, history, trees, MIN(history->size, REPLAY_REACH), SPAN, rate / 2);
    lstm->batches++;
    lstm->taped = 0;
  }
  // A batch that nothing will learn from stays in one row, which stays in the cache.
  lstm->row = lstm->batches % lstm->every ? 0 : lstm->taped % SPAN * LANES + lstm->taped / SPAN;
  lstm->taped++;
  Lanes sums[GATES * MOST_BLOCKS];
  lstm_tape_inputs(lstm, &lstm->state, lstm->row, history->recent);
  matrix_forward(&lstm->recurrent, lstm->hiddens + lstm->row * lstm->blocks * LANES, sums);
  lstm_activate(lstm, &lstm->state, lstm->row, sums);
}

INLINE float lstm_predict(const Lstm *lstm, int blocks, int node) {
  return lstm_odds(lstm, &lstm->state, blocks, node);
}

INLINE void lstm_update(Lstm *lstm, int blocks, int node, float odds, bool bit) {
  lstm_observe(lstm, &lstm->state, blocks, lstm->row, node, odds, bit, 0.01f);
}
