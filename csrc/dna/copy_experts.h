// Predicts a base by following earlier occurrences of the latest bases, on either strand.
// This finds repeats too short or too worn to be worth an explicit overlap, and costs no pointer.
#pragma once

#include "common/lanes.h"

enum { MAX_EXPERTS = 4, EXPERT_WORD = 12, WORD_BASES = 16 };

typedef struct {
  uint32_t *history;  // a ring of the bases seen, WORD_BASES to a word, the first at the top
  uint32_t *index;    // by the hash of a word's lesser strand: twice the position after it, plus the strand
  uint32_t position, position_mask, sample_mask;
  int count, index_bits, max_index_bits;
} CopyExperts;

typedef struct {
  Lanes position, direction;  // of the next base that it predicts; direction is 0 for an idle expert
  Lanes ahead;                // the bases that it predicts, up to the lanes' next whole word
  Lanes slow, fast;           // how often it was right lately
} Expert;

// Finding a repeat takes three steps, each fetching what the next needs: hash, look up, verify.
typedef struct {
  Expert experts[MAX_EXPERTS];
  Lanes here, latest, earlier;  // each lane's position, and its last 32 bases
  Lanes slot, strand, candidate;
  uint32_t hashed, looked_up;  // a bit for each lane
} ExpertLanes;

static inline void experts_init(CopyExperts *model, Pool *pool, int count, int history_bits, int spacing) {
  *model =
      (CopyExperts){.count = count, .position_mask = (1u << history_bits) - 1, .sample_mask = spacing - 1};
  if (!count) return;
  model->max_index_bits = MIN(history_bits, 2 * EXPERT_WORD) - bit_length(spacing - 1);
  model->history = pool_table(pool, ((size_t)1 << history_bits) / 4);
  model->index = pool_table(pool, sizeof(uint32_t) << model->max_index_bits);
}

// Gives each lane its part of the history, and grows the index with the `total` of bases.
static inline void experts_begin(CopyExperts *model, ExpertLanes *lanes, const LaneCoders *coders,
                                 uint64_t total) {
  uint32_t span = (coders->steps + WORD_BASES - 1) & -WORD_BASES;
  FOR_PARTS (p) lanes->here.u[p] = model->position + LANE_INDEX.u[p] * span;
  model->position += span * coders->count;
  int bits = MIN(model->max_index_bits, bit_length(total / (model->sample_mask + 1)) + 1);
  table_fills(model->index, sizeof(uint32_t) << MAX(bits, model->index_bits));
  table_fills(model->history, MIN(total, model->position_mask) / 4);
  for (; model->index_bits < bits; model->index_bits++) {
    memcpy(model->index + ((size_t)1 << model->index_bits), model->index,
           sizeof(uint32_t) << model->index_bits);
  }
}

INLINE uint32_t *history_word(const CopyExperts *model, uint32_t position) {
  return &model->history[(position & model->position_mask) / WORD_BASES];
}

// The 16 bases that a walk from `position` meets, the first at the top.
INLINE uint32_t bases_along(const CopyExperts *model, uint32_t position, int direction) {
  if (direction < 0) position -= WORD_BASES - 1;
  uint64_t words =
      (uint64_t)*history_word(model, position) << 32 | *history_word(model, position + WORD_BASES);
  uint32_t bases = words << 2 * (position % WORD_BASES) >> 32, turned = __builtin_bswap32(~bases);
  turned = (turned >> 4 & 0x0F0F0F0F) | (turned & 0x0F0F0F0F) << 4;
  return direction < 0 ? (turned >> 2 & 0x33333333) | (turned & 0x33333333) << 2 : bases;
}

// Gives each base's log-odds by a vote of the experts, and the record of the best.
INLINE void experts_predict(const CopyExperts *model, const ExpertLanes *lanes, Lanes *odds, Lanes *record) {
  FOR_PARTS (p) {
    Floats votes[4] = {0}, total = {0}, best = {0}, best_fast = {0};
    FOR_EACH (e, model->count) {
      const Expert *expert = &lanes->experts[e];
      Floats right = expert->slow.f[p] * 0.75f + expert->fast.f[p] * 0.23f;
      Floats weight = floats_if(expert->direction.i[p] != 0, rough_log2(3.f * right / (1.f - right)) * 0.25f);
      FOR_EACH (base, 4) votes[base] += floats_if(expert->ahead.u[p] >> 30 == (uint32_t)base, weight);
      total += weight;
      Ints better = weight > best;
      best = (Floats)choose(better, (Ints)weight, (Ints)best);
      best_fast = (Floats)choose(better, expert->fast.i[p], (Ints)best_fast);
    }
    FOR_EACH (base, 4) odds[base].f[p] = votes[base] - total * 0.25f;
    record[0].f[p] = best;
    record[1].f[p] = best_fast;
  }
}

INLINE void verify_candidate(const CopyExperts *model, ExpertLanes *lanes, int lane) {
  uint32_t candidate = lanes->candidate.word[lane];
  int direction = candidate & 1 ? -1 : 1;
  uint32_t position = candidate / 2 + (direction > 0 ? 2 : -EXPERT_WORD - 3);  // two steps have passed
  uint64_t there = (uint64_t)bases_along(model, position - 2 * WORD_BASES * direction, direction) << 32 |
                   bases_along(model, position - WORD_BASES * direction, direction);
  uint64_t differences = there ^ ((uint64_t)lanes->earlier.word[lane] << 32 | lanes->latest.word[lane]);
  differences = (differences | differences >> 1) & 0x5555555555555555;
  int misses = __builtin_popcountll(differences);
  if (LIKELY(misses > 11)) return;

  float right = 0.97f - misses * (1.f / 32), lowest = right;
  Expert *weakest = NULL;
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    int heading = expert->direction.lane[lane];
    if (heading == direction && !((expert->position.word[lane] ^ position) & model->position_mask)) return;
    float record = heading ? expert->slow.real[lane] : 0;
    if (record < lowest) lowest = record, weakest = expert;
  }
  if (!weakest) return;
  weakest->position.word[lane] = position;
  weakest->direction.lane[lane] = direction;
  weakest->ahead.word[lane] = bases_along(model, position, direction);
  weakest->slow.real[lane] = right;
  weakest->fast.real[lane] = differences & 15 ? 0.6f : 1.f;
}

INLINE void remember_words(CopyExperts *model, const ExpertLanes *lanes, int active, int missing) {
  FOR_EACH (lane, active)
    *history_word(model, lanes->here.word[lane] - 1) = lanes->latest.word[lane] << 2 * missing;
}

// `reverse` is the reverse complement of the latest 16 bases. A lane in `restarts` begins another read next.
INLINE void experts_update(CopyExperts *model, ExpertLanes *lanes, const LaneCoders *coders,
                           const Lanes *base, const Lanes *reverse, const Lanes *restarts) {
  FOR_PARTS (p) {
    lanes->earlier.u[p] = lanes->earlier.u[p] << 2 | lanes->latest.u[p] >> 30;
    lanes->latest.u[p] = lanes->latest.u[p] << 2 | base->u[p];
    lanes->here.u[p] += 1;
  }
  bool whole_word = lanes->here.word[0] % WORD_BASES == 0;
  if (whole_word) remember_words(model, lanes, coders->count, 0);
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    uint32_t live = 0;
    FOR_PARTS (p) {
      Floats right = floats_if(expert->ahead.u[p] >> 30 == base->u[p], floats(0.999f)) + 0.001f;
      expert->slow.f[p] += (right - expert->slow.f[p]) * (1.f / 24);
      expert->fast.f[p] += (right - expert->fast.f[p]) * 0.25f;
      expert->direction.i[p] &= (expert->slow.f[p] > 0.45f) & ~restarts->i[p];
      expert->position.u[p] += expert->direction.u[p];
      expert->ahead.u[p] <<= 2;
      live |= element_bits(expert->direction.i[p] != 0) << p * WIDTH;
    }
    FOR_SET_BITS (lane, whole_word ? live : 0) {
      expert->ahead.word[lane] =
          bases_along(model, expert->position.word[lane], expert->direction.lane[lane]);
    }
  }

  FOR_SET_BITS (lane, lanes->looked_up) verify_candidate(model, lanes, lane);
  lanes->looked_up = 0;
  FOR_SET_BITS (lane, lanes->hashed) {
    uint32_t *entry = &model->index[lanes->slot.word[lane]], found = *entry,
             strand = lanes->strand.word[lane];
    *entry = (lanes->here.word[lane] - 1) << 1 | strand;
    lanes->candidate.word[lane] = found ^ strand;
    lanes->looked_up |= (found != 0) << lane;
    __builtin_prefetch(history_word(model, found / 2));
  }
  lanes->hashed = 0;
  FOR_PARTS (p) {
    Ints one = lanes->latest.i[p] & ((1 << 2 * EXPERT_WORD) - 1),
         other = (Ints)(reverse->u[p] >> (32 - 2 * EXPERT_WORD));
    Words hash = ((Words)ints_min(one, other) + 1) * 0x9E3779B1u;
    lanes->strand.i[p] = (one < other) & 1;
    lanes->slot.u[p] = (hash ^ hash >> 13) & ((1u << model->index_bits) - 1);
    lanes->hashed |= element_bits(((hash >> 26 & model->sample_mask) == 0) & coders->active.i[p])
                     << p * WIDTH;
  }
  FOR_SET_BITS (lane, lanes->hashed) __builtin_prefetch(&model->index[lanes->slot.word[lane]]);
}

static inline void experts_end(CopyExperts *model, const ExpertLanes *lanes, const LaneCoders *coders) {
  int missing = -coders->steps % WORD_BASES;
  if (missing) remember_words(model, lanes, coders->count, missing);
}
