// Predicts how a base differs from the best copy expert's, by the codon that it lies in: a relative mostly
// changes the bases that leave the protein as it is.
//
// It counts the true bases by the likeliest reading frame and the bases around, of which the expert supplies
// those that are still to come. It runs when there are `experts`, with one table for each of the first two
// `frames`.
#pragma once

#include "copy_experts.h"
#include "reading_frame.h"

enum { MUTATION_RECORDS = 4, MUTATION_CONTEXTS = 1024 * FRAME_STATES, MAX_MUTATION_TABLES = 2 };

// The first table is by the codon and the expert's record, and the second by two bases on each side.
typedef struct {
  int count;
  float counts[MAX_MUTATION_TABLES][4][MUTATION_CONTEXTS];
} MutationModel;

typedef struct {
  Lanes contexts[MAX_MUTATION_TABLES];
  uint32_t following;  // a bit for each lane that has a good expert
} MutationLanes;

// For each table, gives each base's log-odds and the logarithm of the evidence.
INLINE void mutations_predict(const MutationModel *model, MutationLanes *lanes, const ExpertLanes *experts,
                              const FrameLanes *frame, Lanes *odds, Lanes *evidence) {
  lanes->following = 0;
  FOR_PARTS (p) {
    Floats record = experts->best_hit_rate.f[p], belief = frame->belief[BETWEEN_GENES].f[p];
    Ints good = record > 0.7f;
    lanes->following |= element_bits(good) << p * WIDTH;
    Ints around = (Ints)((experts->latest.u[p] & 15) << 6 | experts->best_ahead.u[p] >> 26);
    Ints codon = around >> 2, likeliest = ints(BETWEEN_GENES);
    FOR_EACH (state, BETWEEN_GENES) {
      Ints likelier = frame->belief[state].f[p] > belief;
      belief = (Floats)choose(likelier, frame->belief[state].i[p], (Ints)belief);
      codon = choose(likelier, around >> state % 3 * 2, codon);
      likeliest = choose(likelier, ints(state), likeliest);
    }
    Ints rank = -(record > 0.87f) - (record > 0.95f) - (record > 0.99f);
    lanes->contexts[0].i[p] = (likeliest * 64 + (codon & 63)) * MUTATION_RECORDS + rank;
    lanes->contexts[1].i[p] = likeliest * 1024 + around;
    FOR_EACH (i, model->count) {
      Floats seen[4], total = {0};
      FOR_EACH (base, 4) {
        seen[base] = floats(0.2f);
        if (element_bits(good))
          seen[base] += (Floats)gather((const uint32_t *)model->counts[i][base], lanes->contexts[i].u[p]);
        total += seen[base];
      }
      Floats log_total = fine_log2(total), weight = floats_if(good, total / (total + 8.f) * 0.5f);
      FOR_EACH (base, 4) odds[4 * i + base].f[p] = (fine_log2(seen[base]) - log_total + 4.f) * weight;
      evidence[i].f[p] = floats_if(good, log_total * 0.1f);
    }
  }
}

INLINE void mutations_update(MutationModel *model, const MutationLanes *lanes, const Lanes *base) {
  FOR_EACH (i, model->count)
    FOR_SET_BITS (lane, lanes->following) {
      uint32_t context = lanes->contexts[i].word[lane];
      if (UNLIKELY(++model->counts[i][base->word[lane]][context] > 4000.f))
        FOR_EACH (k, 4) model->counts[i][k][context] *= 0.5f;
    }
}
