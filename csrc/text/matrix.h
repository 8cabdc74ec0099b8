// The weights of a recurrent layer, with the 16-bit arithmetic of `common/layer.h`.
//
// A recurrent network predicts in order, one row of inputs at a time, and learns from many rows at once.
// So here a vector holds 16 outputs of one row, and the rows are the lanes.
#pragma once

#include "common/layer.h"
#include "common/memory.h"

enum { BLOCKS_AT_ONCE = 6, MOST_INPUTS = 512, MOST_ROWS = 512 };

typedef struct {
  int inputs, blocks;           // a multiple of 32; of 16 outputs, a multiple of BLOCKS_AT_ONCE
  Lanes *weight, *mean_square;  // floats, by block and input
  Lanes *forward;               // by block and pair of inputs
  Lanes *backward;              // by 16 inputs and pair of outputs; NULL if no errors pass back
} Matrix;

static Matrix matrix_new(Pool *pool, int inputs, int blocks, bool passes_errors) {
  size_t count = inputs * blocks;
  Lanes *all = pool_table(pool, 3 * count * sizeof(Lanes));
  return (Matrix){inputs,      blocks,          all,
                  all + count, all + 2 * count, passes_errors ? all + 5 * count / 2 : NULL};
}

// Brings the 16-bit weights of two blocks up to date.
static void matrix_round(Matrix *matrix, int first_block) {
  int inputs = matrix->inputs;
  for (int first = 0; first < inputs; first += LANES) {
    Lanes by_input[LANES];
    FOR_EACH (side, 2)
      for (int i = 0; i < LANES; i += 2)
        FOR_PARTS (p) {
          int at = (first_block + side) * inputs + first + i;
          Ints even = to_ints(matrix->weight[at].f[p] * (float)WEIGHT_ONE);
          Ints odd = to_ints(matrix->weight[at + 1].f[p] * (float)WEIGHT_ONE);
          matrix->forward[at / 2].i[p] = pair_up(even, odd);
          store_shorts(by_input[i].half + side * LANES, p, even);
          store_shorts(by_input[i + 1].half + side * LANES, p, odd);
        }
    if (matrix->backward)
      transpose(matrix->backward + (first * matrix->blocks + first_block * LANES) / 2, by_input);
  }
}

// Q22 outputs of one row of Q10 inputs.
INLINE void matrix_forward(const Matrix *matrix, const int16_t *inputs, Lanes *restrict outputs) {
  enum { AT_ONCE = PARTS > 2 ? BLOCKS_AT_ONCE / 2 : BLOCKS_AT_ONCE };
  int depth = matrix->inputs / 2;
  for (int block = 0; block < matrix->blocks; block += AT_ONCE) {
    Words sums[AT_ONCE][PARTS] = {0};
    const Lanes *weights = matrix->forward + block * depth;
    _Pragma("GCC unroll 2") FOR_EACH (j, depth) {
      Shorts factor = (Shorts)ints(((const int32_t *)inputs)[j]);
      _Pragma("GCC unroll 6") FOR_EACH (i, AT_ONCE) FOR_PARTS (p) {
        sums[i][p] += (Words)dot_pairs(factor, weights[i * depth + j].s[p]);
        KEEP_IN_REGISTER(sums[i][p]);
      }
    }
    FOR_EACH (i, AT_ONCE)
      FOR_PARTS (p) outputs[block + i].u[p] = sums[i][p];
  }
}

// The same for LANES rows, which are `stride` numbers apart. The outputs go by row.
OUTLINE void multiply_lanes(Lanes *restrict outputs, int blocks, const int16_t *rows, int stride,
                            const Lanes *weights, int depth) {
  FOR_EACH (block, blocks)
    multiply(outputs + block, blocks, LANES, (const int32_t *)rows, stride / 2, 1, weights + block * depth,
             depth);
}

static void matrix_forward_lanes(const Matrix *matrix, const int16_t *inputs, Lanes *outputs) {
  multiply_lanes(outputs, matrix->blocks, inputs, matrix->inputs, matrix->forward, matrix->inputs / 2);
}

static void matrix_backward_lanes(const Matrix *matrix, const int16_t *errors, Lanes *passed) {
  int outputs = matrix->blocks * LANES;
  multiply_lanes(passed, matrix->inputs / LANES, errors, outputs, matrix->backward, outputs / 2);
}

typedef struct {
  float rate, new_share;  // how much of the mean square is new
  float keep;             // how much of a weight
} StepSizes;

// One RMSProp step.
INLINE void rmsprop_step(Floats *weight, Floats *mean_square, Floats gradient, StepSizes sizes) {
  *mean_square += (gradient * gradient + 1e-4f - *mean_square) * sizes.new_share;
  *weight =
      floats_within(*weight * sizes.keep + gradient * rough_inverse_root(*mean_square) * sizes.rate, 7.99f);
}

// Learns from `rows` rows of Q10 inputs and of Q12 errors, which are `stride` numbers apart.
// `scratch` has room for the inputs.
OUTLINE void matrix_learn(Matrix *matrix, const int16_t *inputs, const int16_t *errors, int stride, int rows,
                          Lanes *scratch, StepSizes sizes) {
  int count = matrix->inputs;
  FOR_EACH (pair, rows / 2)
    FOR_EACH (i, count / LANES)
      FOR_PARTS (p) {
        const int16_t *first = inputs + 2 * pair * count + i * LANES;
        // Four inputs of all rows lie together, as the product reads them.
        Ints pairs = pair_up(load_shorts(first, p), load_shorts(first + count, p));
        FOR_EACH (quad, WIDTH / 4)
          memcpy((int32_t *)scratch + ((i * LANES + p * WIDTH) / 4 + quad) * rows * 2 + pair * 4,
                 (int32_t *)&pairs + 4 * quad, 16);
      }
  FOR_EACH (block, matrix->blocks) {
    Lanes error_pairs[MOST_ROWS / 2];
    FOR_EACH (pair, rows / 2)
      FOR_PARTS (p) {
        const int16_t *first = errors + 2 * pair * stride + block * LANES;
        error_pairs[pair].i[p] = pair_up(load_shorts(first, p), load_shorts(first + stride, p));
      }
    for (int first = 0; first < count; first += 4) {
      Lanes sums[4];
      multiply(sums, 1, 4, (const int32_t *)scratch + first * rows / 2, 1, 4, error_pairs, rows / 2);
      FOR_EACH (i, 4)
        FOR_PARTS (p) {
          int at = block * count + first + i;
          Floats gradient = to_floats(sums[i].i[p]) * (1.f / UNIT_ONE / WEIGHT_ONE);
          rmsprop_step(&matrix->weight[at].f[p], &matrix->mean_square[at].f[p], gradient, sizes);
        }
    }
    if (block % 2) matrix_round(matrix, block - 1);
  }
}
