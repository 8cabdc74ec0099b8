// Predicts a base from its place in a codon, which is most of what there is to know in a bacterium.
//
// A hidden Markov model tracks whether a lane is in a gene, on which strand and in which phase. Each state
// has its own counts after the last few bases, learned online from how far that state is believed. Start and
// stop codons move the belief into and out of genes.
//
//   frames  For each table of counts, how many bases it looks back. The first table steers the belief.
#pragma once

#include "common/memory.h"
#include "common/vector.h"

// Three phases on this strand, three on the other, and between genes.
enum { FRAME_STATES = 7, BETWEEN_GENES = 6, MAX_FRAME_ORDERS = 3 };

// Start and stop codons, and how they read on the other strand.
enum { ATG = 14, TAA = 48, TAG = 50, TGA = 56, CAT = 19, TTA = 60, CTA = 28, TCA = 52 };

typedef float FrameRow[4][FRAME_STATES + 1];

// The first order decides what is believed. The others only predict from that.
typedef struct {
  int count;
  uint32_t masks[MAX_FRAME_ORDERS];
  FrameRow *counts[MAX_FRAME_ORDERS];
} FrameModel;

typedef struct {
  Lanes belief[FRAME_STATES];
  Lanes joint[4][FRAME_STATES + 1];  // the chance of each base together with each state
  Lanes latest;
} FrameLanes;

// At first only this tells the states apart: genes avoid stop codons, and like codons that start with G.
static void frame_init(FrameModel *model, Pool *pool, const int *orders, int count) {
  model->count = count;
  FOR_EACH (i, count) {
    model->masks[i] = (1u << 2 * orders[i]) - 1;
    model->counts[i] = pool_table(pool, sizeof(FrameRow) << 2 * orders[i]);
    table_fills(model->counts[i], sizeof(FrameRow) << 2 * orders[i]);
    FOR_EACH (context, model->masks[i] + 1)
      FOR_EACH (base, 4) {
        float *counts = model->counts[i][context][base];
        int codon = (context * 4 + base) % 64;
        FOR_EACH (state, FRAME_STATES) counts[state] = i ? 3.f : 2.5f;
        if (codon == TAA || codon == TAG || codon == TGA) counts[2] *= 0.02f;
        if (codon == TTA || codon == CTA || codon == TCA) counts[5] *= 0.02f;
        counts[0] *= base == 2 ? 1.4f : base == 3 ? 0.7f : 1.f;
        counts[5] *= base == 1 ? 1.4f : base == 0 ? 0.7f : 1.f;
      }
  }
}

static inline void frame_begin(FrameLanes *lanes) {
  FOR_EACH (state, FRAME_STATES)
    FOR_PARTS (p) lanes->belief[state].f[p] = floats(1.f / FRAME_STATES);
}

// For each order, gives each base's log-odds and one more thing to judge them by.
INLINE void frame_predict(const FrameModel *model, FrameLanes *lanes, Lanes *odds, Lanes *hints) {
  for (int i = model->count; i--;) {  // so that the first order's joint chances stay
    FOR_EACH (half, 2) {
      Lanes rows[LANES];
      FOR_LANES (lane)
        memcpy(&rows[lane], model->counts[i][lanes->latest.word[lane] & model->masks[i]][2 * half],
               sizeof(Lanes));
      transpose((Lanes *)lanes->joint + half * LANES, rows);
    }
    FOR_PARTS (p) {
      Floats chances[4] = {0}, evidence = {0};
      FOR_EACH (state, FRAME_STATES) {
        Floats total = {0};
        FOR_EACH (base, 4) total += lanes->joint[base][state].f[p];
        Floats share = lanes->belief[state].f[p] / total;
        FOR_EACH (base, 4) chances[base] += lanes->joint[base][state].f[p] *= share;
        evidence += lanes->belief[state].f[p] * total;
      }
      FOR_EACH (base, 4) odds[4 * i + base].f[p] = fine_log2(chances[base] + 0.002f) + 2.f;
      hints[i].f[p] = i ? rough_log2(evidence) * 0.25f - 1.5f : 1.f - lanes->belief[BETWEEN_GENES].f[p];
    }
  }
}

INLINE void shift_belief(FrameLanes *lanes, int p, int from, int to, Ints where, float share) {
  Floats moved = floats_if(where, lanes->belief[from].f[p] * share);
  lanes->belief[from].f[p] -= moved;
  lanes->belief[to].f[p] += moved;
}

INLINE void frame_update(FrameModel *model, FrameLanes *lanes, const Lanes *base, int active) {
  const float switching = 0.0005f;
  Lanes after[LANES] = {0}, by_lane[LANES], before = lanes->latest;
  FOR_PARTS (p) {
    Floats total = {0};
    FOR_EACH (state, FRAME_STATES) {
      FOR_EACH (k, 4) after[state].i[p] |= lanes->joint[k][state].i[p] & (base->i[p] == k);
      total += after[state].f[p];
    }
    total = 1.f / total;
    FOR_EACH (state, FRAME_STATES) {
      bool coding = state != BETWEEN_GENES;
      int next = !coding ? state : state % 3 == 2 ? state - 2 : state + 1;
      after[state].f[p] *= total;
      lanes->belief[next].f[p] = after[state].f[p] * (1.f - switching) + (coding ? 0.1f : 0.4f) * switching;
    }
    lanes->latest.u[p] = before.u[p] << 2 | base->u[p];
    Ints codon = lanes->latest.i[p] & 63;
    shift_belief(lanes, p, 0, BETWEEN_GENES, (codon == TAA) | (codon == TAG) | (codon == TGA), 0.99f);
    shift_belief(lanes, p, 3, BETWEEN_GENES, codon == CAT, 0.1f);
    shift_belief(lanes, p, BETWEEN_GENES, 0, codon == ATG, 0.2f);
    shift_belief(lanes, p, BETWEEN_GENES, 3, (codon == TTA) | (codon == CTA) | (codon == TCA), 0.08f);
  }
  transpose(by_lane, after);
  FOR_EACH (i, model->count)
    FOR_EACH (lane, active) {
      float *counts = model->counts[i][before.word[lane] & model->masks[i]][base->word[lane]];
      FOR_EACH (state, FRAME_STATES + 1) counts[state] += by_lane[lane].real[state];
    }
}
