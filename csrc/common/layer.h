// A dense layer of a neural network that learns while it codes, for the 16 lanes of lanes.h at once.
//
// `layer_forward` multiplies `inputs` values by the weights to give `outputs` values. `layer_backward` passes
// the outputs' errors back to the inputs. `layer_observe` adds a step to the gradient, and `layer_update`
// moves the weights along it by RMSProp: each weight's step is `rate` times its gradient, over the root of
// that gradient's running mean square.
//
// The weights are learned as floats and used as 16-bit integers, which is twice as fast and exact on every
// CPU. Qn means a fixed-point number with n bits after the point. One vector holds two neighbouring units for
// all lanes, so each of the three passes is the same matrix product.
#pragma once

#include "schedule.h"
#include "vector.h"

enum {
  UNIT_ONE = 1 << 10,    // inputs are Q10
  WEIGHT_ONE = 1 << 12,  // weights are Q12, so outputs are Q22
  ERROR_ONE = 1 << 14,   // errors are Q14 at most
  ROW_UNITS = 2 * LANES,
  MAX_UNITS = 128,
  MAX_ROWS = MAX_UNITS / ROW_UNITS,
};

// Holds no pointers, so that it can be copied. Its arrays are packed for the sizes in use.
typedef struct {
  int inputs, outputs;  // multiples of 4
  int rows;             // of ROW_UNITS inputs
  uint32_t updates;
  // By output and row, as floats: the even inputs, then the odd ones.
  struct {
    Lanes weight, gradient, mean_square;
  } learned[MAX_UNITS * MAX_ROWS * 2];
  Lanes forward[MAX_UNITS * MAX_ROWS];   // by output: pairs of inputs
  Lanes backward[MAX_UNITS * MAX_ROWS];  // by pair of outputs: the even inputs, then the odd ones
} Layer;

// to[i] = the sum over j of dot_pairs(a[i * down + j * across], b[j]). `count` is a multiple of 4.
INLINE void multiply(Lanes *restrict to, int to_step, int count, const int32_t *a, int down, int across,
                     const Lanes *b, int depth) {
  enum { ROWS = PARTS > 2 ? 2 : 4 };
  for (int i = 0; i < count; i += ROWS) {
    Words sums[ROWS][PARTS] = {0};
    _Pragma("GCC unroll 8") FOR_EACH (j, depth) {
      _Pragma("GCC unroll 4") FOR_EACH (row, ROWS) {
        Shorts factor = (Shorts)ints(a[(i + row) * down + j * across]);
        FOR_PARTS (p) {
          sums[row][p] += (Words)dot_pairs(factor, b[j].s[p]);
          KEEP_IN_REGISTER(sums[row][p]);
        }
      }
    }
    FOR_EACH (row, ROWS)
      FOR_PARTS (p) to[(i + row) * to_step].u[p] = sums[row][p];
  }
}

static inline float *layer_weight(Layer *layer, int output, int input) {
  int row = output * layer->rows + input / ROW_UNITS;
  return &layer->learned[2 * row + input % 2].weight.real[input % ROW_UNITS / 2];
}

// Brings the 16-bit weights up to date.
static inline void layer_round(Layer *layer) {
  int rows = layer->rows;
  FOR_EACH (pair, layer->outputs / 2)
    FOR_EACH (row, rows)
      FOR_PARTS (p) {
        Ints w[2][2];
        FOR_EACH (i, 2) {
          int at = (2 * pair + i) * rows + row;
          FOR_EACH (odd, 2) w[i][odd] = to_ints(layer->learned[2 * at + odd].weight.f[p] * (float)WEIGHT_ONE);
          layer->forward[at].i[p] = pair_up(w[i][0], w[i][1]);
        }
        FOR_EACH (odd, 2) layer->backward[(2 * pair + odd) * rows + row].i[p] = pair_up(w[0][odd], w[1][odd]);
      }
}

static inline void layer_init(Layer *layer, int inputs, int outputs, float spread, uint32_t seed) {
  layer->inputs = (inputs + 7) & -8;
  layer->outputs = (outputs + 3) & -4;
  layer->rows = (inputs + ROW_UNITS - 1) / ROW_UNITS;
  FOR_EACH (output, outputs)
    FOR_EACH (input, inputs) *layer_weight(layer, output, input) = next_random(&seed) * spread;
  layer_round(layer);
}

// `pairs` holds the inputs, two in a vector, and is filled up to whole rows.
INLINE void layer_forward(const Layer *layer, const Lanes *pairs, Lanes *restrict outputs) {
  const int32_t *weights = layer->forward->lane;
  if (layer->inputs == ROW_UNITS) {  // the usual case, which the compiler can then keep in registers
    multiply(outputs, 1, layer->outputs, weights, LANES, 1, pairs, LANES);
  } else {
    multiply(outputs, 1, layer->outputs, weights, layer->rows * LANES, 1, pairs, layer->inputs / 2);
  }
}

// From the outputs' errors to the inputs', in pairs. An input at 0 was cut off by its ReLU and gets none.
// They lose two bits of scale, to have room: clipping the rare large ones would bias the gradient.
static inline void layer_backward(const Layer *layer, const Lanes *pairs, const Lanes *errors,
                                  Lanes *restrict passed) {
  Lanes error_pairs[MAX_UNITS / 2], sums[MAX_UNITS];
  int depth = layer->outputs / 2, stride = layer->rows * LANES;
  FOR_EACH (j, depth)
    FOR_PARTS (p) error_pairs[j].i[p] = pair_up(errors[2 * j].i[p], errors[2 * j + 1].i[p]);
  FOR_EACH (odd, 2) {
    const int32_t *weights = (const int32_t *)layer->backward + odd * stride;
    multiply(sums + odd, 2, layer->inputs / 2, weights, 1, 2 * stride, error_pairs, depth);
  }
  FOR_EACH (j, layer->inputs / 2)
    FOR_PARTS (p) {
      Ints even = clamp((sums[2 * j].i[p] + (1 << 13)) >> 14, -INT16_MAX, INT16_MAX);
      Ints odd = clamp((sums[2 * j + 1].i[p] + (1 << 13)) >> 14, -INT16_MAX, INT16_MAX);
      passed[j].s[p] = (Shorts)pair_up(even, odd) & (pairs[j].s[p] > 0);
    }
}

// Adds this step to the gradient.
static inline void layer_observe(Layer *layer, const Lanes *pairs, const Lanes *errors) {
  HalfShorts by_lane[MAX_UNITS][PARTS];
  if (layer->outputs < 4) __builtin_unreachable();
  FOR_EACH (k, layer->outputs)
    FOR_PARTS (p) by_lane[k][p] = __builtin_convertvector(errors[k].i[p], HalfShorts);
  FOR_EACH (row, layer->rows) {
    Lanes units[LANES], lane_pairs[2][LANES / 2], sums[MAX_UNITS];
    transpose(units, pairs + row * LANES);
    FOR_EACH (j, LANES / 2)
      FOR_PARTS (p) {
        Ints first = units[2 * j].i[p], second = units[2 * j + 1].i[p];
        lane_pairs[0][j].i[p] = pair_up(first, second);
        lane_pairs[1][j].i[p] = pair_up(first >> 16, second >> 16);
      }
    FOR_EACH (odd, 2) {
      multiply(sums, 1, layer->outputs, (const int32_t *)by_lane, LANES / 2, 1, lane_pairs[odd], LANES / 2);
      FOR_EACH (k, layer->outputs)
        FOR_PARTS (p) {
          layer->learned[2 * (k * layer->rows + row) + odd].gradient.f[p] += to_floats(sums[k].i[p]);
        }
    }
  }
}

// One RMSProp step along the gradient observed since the last.
OUTLINE void layer_update(Layer *layer, float rate) {
  float new_share = 1.f / (float)++layer->updates + 0.002f;
  layer->updates = MIN(layer->updates, 1u << 20);
  FOR_EACH (i, 2 * layer->outputs * layer->rows)
    FOR_PARTS (p) {
      Floats gradient = layer->learned[i].gradient.f[p] * (1.f / UNIT_ONE / ERROR_ONE);
      Floats mean_square = layer->learned[i].mean_square.f[p];
      mean_square += (gradient * gradient + 1e-6f - mean_square) * new_share;
      Floats weight = layer->learned[i].weight.f[p] + gradient * rough_inverse_root(mean_square) * rate;
      layer->learned[i].weight.f[p] = floats_within(weight, 7.99f);
      layer->learned[i].mean_square.f[p] = mean_square;
      layer->learned[i].gradient.f[p] = floats(0);
    }
  layer_round(layer);
}

// The last unit is always 1, which gives the next layer its biases.
INLINE void set_bias_unit(Lanes *pairs, int units) {
  FOR_PARTS (p) pairs[units / 2 - 1].i[p] = pair_up(pairs[units / 2 - 1].i[p], ints(UNIT_ONE));
}

// ReLU, from one layer's outputs to the next one's inputs.
INLINE void activate(const Lanes *outputs, int units, Lanes *restrict pairs) {
  FOR_EACH (j, units / 2)
    FOR_PARTS (p) {
      Ints even = clamp(outputs[2 * j].i[p] >> 12, 0, 8 * UNIT_ONE - 1);
      pairs[j].i[p] = even | clamp(outputs[2 * j + 1].i[p] >> 12, 0, 8 * UNIT_ONE - 1) << 16;
    }
  set_bias_unit(pairs, units);
}

// From the errors that `layer_backward` passed to those of the layer before.
INLINE void unpair(const Lanes *pairs, int units, Lanes *restrict singles) {
  FOR_EACH (j, units / 2)
    FOR_PARTS (p) {
      singles[2 * j].i[p] = (Ints)(pairs[j].u[p] << 16) >> 16;
      singles[2 * j + 1].i[p] = pairs[j].i[p] >> 16;
    }
}
