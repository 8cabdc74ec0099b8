// Follows earlier stretches of protein that resemble the latest residues, as copy_experts.h does for bases.
//
// Relatives may share only a third of their residues, so a seed is a run of chemical classes, and a candidate
// is judged by classes too. An expert's merit rises with each residue that it gets right or nearly right, and
// fades. The two best experts become features, from which the network learns what replaces what.
//
//   experts       How many each lane follows at once.
//   history_bits  They see 2^n residues back.
//   expert_seed   How many residues' classes make a seed.
//   expert_ways   How many places the index keeps for a seed.
#pragma once

#include "common/lanes.h"
#include "copy_experts.h"
#include "quality_features.h"

enum { RESIDUE_WINDOW = 32, CLASS_SHIFT = 5, RESIDUE_MARGIN = 256 };

typedef struct {
  uint8_t *history;  // a ring between margins: each residue's class, above its letter's low bits
  uint32_t *index;   // by the hash of a seed, the latest `ways` positions after it
  uint32_t position, position_mask;
  int count, ways, seed_size, index_bits;
} ResidueExperts;

typedef struct {
  uint32_t position;
  int32_t merit;  // a fading sum of how well it predicted; 0 for an idle expert
} ResidueExpert;

// Finding a relative takes three steps, each fetching what the next needs: hash, look up, verify.
typedef struct {
  struct {
    ResidueExpert experts[MAX_EXPERTS];
    uint32_t here, slot, candidates[MAX_WAYS];
    uint64_t classes;
    int32_t hydrophobicity;
  } of[LANES];
} ResidueLanes;

INLINE uint8_t residue_of(uint8_t letter) {
  // By the letter's low bits: LVIMC, AG, ST, P, FYW, EDNQ, KR and the rest.
  static const char CLASSES[] = "71705541707600573562270474777777";
  return (CLASSES[letter & 31] - '0') << CLASS_SHIFT | (letter & 31);
}

static void residues_init(ResidueExperts *model, Pool *pool, const DnaOptions *options) {
  *model = (ResidueExperts){.count = options->experts,
                            .ways = options->expert_ways,
                            .seed_size = options->expert_seed,
                            .position_mask = (1u << options->history_bits) - 1};
  model->index_bits = MIN(options->history_bits, 5 * model->seed_size / 2 + 1);
  model->history = (uint8_t *)pool_table(pool, model->position_mask + 2 * RESIDUE_MARGIN) + RESIDUE_MARGIN;
  model->index = pool_table(pool, model->ways * sizeof(uint32_t) << model->index_bits);
}

static inline void residues_begin(ResidueExperts *model, ResidueLanes *lanes, const LaneCoders *coders) {
  FOR_EACH (lane, coders->count) lanes->of[lane].here = model->position + lane * coders->steps;
  model->position += coders->steps * coders->count;
  if (model->position > 1 << 16)
    table_fills(model->index, model->ways * sizeof(uint32_t) << model->index_bits);
}

INLINE uint8_t *residue_at(const ResidueExperts *model, uint32_t position) {
  return model->history + (position & model->position_mask);
}

// What a residue adds to an expert's merit, and by how many bits that fades.
enum { SAME_MERIT = 64, SIMILAR_MERIT = 16, OTHER_MERIT = -16, MERIT_FADING = 5 };

// What the window before a candidate must show, and the latest residues after an insertion or a deletion.
enum { CANDIDATE_MERIT = 430, PROOF_RESIDUES = 7, PROOF_MERIT = 130 };

// A bit for each of the residues before two places, the latest at the top: the same, and of the same class.
typedef struct {
  uint32_t same, similar;
} Likeness;

INLINE Likeness likeness(const uint8_t *one, const uint8_t *other) {
  Likeness found = {0};
  for (int i = 0; i < RESIDUE_WINDOW; i += VECTOR_BYTES) {
    Bytes differences = load_bytes(one - RESIDUE_WINDOW + i) ^ load_bytes(other - RESIDUE_WINDOW + i);
    found.same |= byte_bits((Bytes)(differences == 0)) << i;
    found.similar |= byte_bits((Bytes)(differences < 1 << CLASS_SHIFT)) << i;
  }
  return found;
}

INLINE int merit_of(Likeness found, int count) {
  return __builtin_popcount(found.same >> (RESIDUE_WINDOW - count)) * (SAME_MERIT - SIMILAR_MERIT) +
         __builtin_popcount(found.similar >> (RESIDUE_WINDOW - count)) * (SIMILAR_MERIT - OTHER_MERIT) +
         count * OTHER_MERIT;
}

// The expert with the least merit gives way, if that is less than `merit`.
INLINE void start_residue_expert(ResidueExpert *experts, int count, uint32_t position, int merit) {
  ResidueExpert *weakest = experts;
  FOR_EACH (e, count) {
    if (experts[e].merit && experts[e].position == position) return;
    if (experts[e].merit < weakest->merit) weakest = &experts[e];
  }
  if (weakest->merit < merit) *weakest = (ResidueExpert){position, merit};
}

// After an insertion or a deletion, the latest residues match a little further on or back.
OUTLINE void recover_residue_expert(const ResidueExperts *model, ResidueExpert *experts, ResidueExpert lost,
                                    const uint8_t *here) {
  enum { REACH = 6 };
  int best = PROOF_MERIT, best_shift = 0;
  for (int shift = -REACH; shift <= REACH; shift++) {
    int merit =
        merit_of(likeness(here, residue_at(model, lost.position + shift)), PROOF_RESIDUES) - abs(shift) * 7;
    if (merit > best) best = merit, best_shift = shift;
  }
  if (best_shift)
    start_residue_expert(experts, model->count, lost.position + best_shift, lost.merit + best * 3 / 4);
}

INLINE void set_copy_features(const ResidueExperts *model, const ResidueExpert *experts, Lanes *of,
                              int lane) {
  ResidueExpert best[2] = {0};
  FOR_EACH (e, model->count) {
    if (experts[e].merit > best[1].merit) best[1] = experts[e];
    if (experts[e].merit > best[0].merit) best[1] = best[0], best[0] = experts[e];
  }
  FOR_EACH (rank, 2) {
    of[FEATURE_COPY1 + rank].lane[lane] = best[rank].merit ? *residue_at(model, best[rank].position) : 0;
    of[FEATURE_TRUST1 + rank].lane[lane] = best[rank].merit / (best[rank].merit / 8 + 88);
  }
}

// Learns each lane's latest residue, and sets the features for the next.
OUTLINE void residues_update(ResidueExperts *model, ResidueLanes *lanes, int active, const Lanes *scores,
                             Lanes *of) {
  FOR_EACH (lane, active) {
    __auto_type own = &lanes->of[lane];
    ResidueExpert *experts = own->experts;
    uint8_t residue = *residue_at(model, own->here++) = residue_of('!' + scores->lane[lane]);
    const uint8_t *here = residue_at(model, own->here);
    FOR_EACH (e, model->count) {
      if (!experts[e].merit) continue;
      uint8_t difference = residue ^ *residue_at(model, experts[e].position++);
      int gain = !difference ? SAME_MERIT : difference >> CLASS_SHIFT ? OTHER_MERIT : SIMILAR_MERIT;
      experts[e].merit = MAX(experts[e].merit + gain - (experts[e].merit >> MERIT_FADING), 0);
    }
    FOR_EACH (e, model->count) {
      if (experts[e].merit > 150 &&
          merit_of(likeness(here, residue_at(model, experts[e].position)), PROOF_RESIDUES) < 0)
        recover_residue_expert(model, experts, experts[e], here);
    }

    for (int way = 0; way < model->ways && own->candidates[way]; way++) {
      uint32_t position = own->candidates[way] + 2;  // two steps have passed
      int merit = merit_of(likeness(here, residue_at(model, position)), RESIDUE_WINDOW) - CANDIDATE_MERIT;
      if (UNLIKELY(merit > 0)) start_residue_expert(experts, model->count, position, merit + 100);
    }
    uint32_t *bucket = &model->index[own->slot], newer = own->here - 1;
    FOR_EACH (way, model->ways) {
      uint32_t found = own->candidates[way] = bucket[way];
      bucket[way] = newer;
      __builtin_prefetch(residue_at(model, newer = found) - RESIDUE_WINDOW / 2);
    }
    own->classes = own->classes << 3 | residue >> CLASS_SHIFT;
    uint64_t seed = own->classes & ((1ull << 3 * model->seed_size) - 1);
    own->slot = (seed * 0x9E3779B97F4A7C15 >> (64 - model->index_bits)) * model->ways;
    __builtin_prefetch(&model->index[own->slot]);

    set_copy_features(model, experts, of, lane);
    int class = residue >> CLASS_SHIFT;
    own->hydrophobicity += ((class == 0 || class == 4   ? 4096
                             : class == 5 || class == 6 ? -4096
                                                        : 0) -
                            own->hydrophobicity) >>
                           5;
    of[FEATURE_OILY].lane[lane] = own->hydrophobicity >> 8;
    of[FEATURE_CLASSES].lane[lane] = own->classes & 07777;
  }
}
