// Predicts how a base differs from the best copy expert's, by the codon that it lies in: a relative
// mostly changes the bases that leave the protein as it is. The expert knows the rest of the codon.
#pragma once

#include "copy_experts.h"
#include "reading_frame.h"

enum { MUTATION_RECORDS = 4, MUTATION_CONTEXTS = 64 * FRAME_STATES * MUTATION_RECORDS };

typedef struct {
  float counts[4][MUTATION_CONTEXTS];
} MutationModel;

typedef struct {
  Lanes context;
  uint32_t following;  // a bit for each lane that has a good expert
} MutationLanes;

// Gives each base's log-odds, and the logarithm of the evidence.
INLINE void mutations_predict(const MutationModel *model, MutationLanes *lanes, const ExpertLanes *experts,
                              const FrameLanes *frame, Lanes *odds, Lanes *evidence) {
  lanes->following = 0;
  FOR_PARTS (p) {
    Floats record = experts->best_slow.f[p], belief = frame->belief[BETWEEN_GENES].f[p], seen[4], total = {0};
    Ints good = record > 0.7f;
    lanes->following |= element_bits(good) << p * WIDTH;
    if (!element_bits(good)) {
      FOR_EACH (base, 4) odds[base].f[p] = floats(0);
      evidence->f[p] = floats(0);
      continue;
    }
    Ints around = (Ints)((experts->latest.u[p] & 15) << 6 | experts->best_ahead.u[p] >> 26);
    Ints context = (around >> 2 & 63) + BETWEEN_GENES * 64;
    FOR_EACH (state, BETWEEN_GENES) {
      Ints likelier = frame->belief[state].f[p] > belief;
      belief = (Floats)choose(likelier, frame->belief[state].i[p], (Ints)belief);
      context = choose(likelier, (around >> state % 3 * 2 & 63) + state * 64, context);
    }
    context = context * MUTATION_RECORDS - (record > 0.87f) - (record > 0.95f) - (record > 0.99f);
    lanes->context.i[p] = context;
    FOR_EACH (base, 4) total += seen[base] = (Floats)gather((const uint32_t *)model->counts[base], (Words)context) + 0.2f;
    Floats log_total = fine_log2(total), weight = floats_if(good, total / (total + 8.f) * 0.5f);
    FOR_EACH (base, 4) odds[base].f[p] = (fine_log2(seen[base]) - log_total + 4.f) * weight;
    evidence->f[p] = floats_if(good, log_total * 0.1f);
  }
}

INLINE void mutations_update(MutationModel *model, const MutationLanes *lanes, const Lanes *base) {
  FOR_SET_BITS (lane, lanes->following) {
    uint32_t context = lanes->context.word[lane];
    if (UNLIKELY(++model->counts[base->word[lane]][context] > 4000.f))
      FOR_EACH (k, 4) model->counts[k][context] *= 0.5f;
  }
}
