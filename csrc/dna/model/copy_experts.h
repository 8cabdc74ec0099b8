// Predicts a base by following earlier occurrences of the latest bases, on either strand. This finds repeats
// that are too short or too mutated to be worth an explicit overlap. It costs no pointer, since the decoder
// searches too.
//
// An expert points into the history of bases and predicts the one that it finds there. The latest few bases,
// the seed, are looked up in an index, and a place whose last 32 bases mostly agree replaces the worst
// expert. An expert that is wrong too often is dropped. Each votes with a weight that is learned for experts
// of its hit rate.
//
//   experts         How many each lane follows at once.
//   history_bits    They see 2^n bases back.
//   expert_seed     The seed's length. A shorter one finds more distant relatives, and more false leads.
//   expert_spacing  One seed in so many is indexed and looked up.
//   expert_ways     How many places the index keeps for a seed.
#pragma once

#include "common/lanes.h"
#include "packed.h"

enum { MAX_EXPERTS = 16, MAX_WAYS = 16, EXPERT_STATES = 32 * 16 };

typedef struct {
  uint32_t *history;  // a ring of the bases seen, packed
  // By the hash of a seed's lesser strand, the latest `ways`: twice the position after it, plus the strand.
  uint32_t *index;
  uint32_t position, position_mask, sample_mask, spacing;
  int count, ways, seed_size, index_bits, max_index_bits;
  bool frozen;                 // the index takes nothing new
  float right[EXPERT_STATES];  // how often experts with such a record were right
} CopyExperts;

typedef struct {
  Lanes position, direction;        // of the next base that it predicts; direction is 0 for an idle expert
  Lanes ahead;                      // the bases that it predicts, of which at least three are fetched
  Lanes hit_rate, recent_hit_rate;  // over about 35 bases, and about 5
  Lanes run;                        // bases since it was last wrong
  Lanes state;                      // those three, as an index
} Expert;

// Finding a repeat takes three steps, each fetching what the next needs: hash, look up, verify.
typedef struct {
  Expert experts[MAX_EXPERTS];
  Lanes here, latest, earlier;      // each lane's position, and its last 32 bases
  Lanes best_ahead, best_hit_rate;  // of the expert with the best record
  Lanes miss_rate;                  // how often that expert was wrong, over hundreds of bases
  Lanes slot, strand;
  uint32_t candidates[LANES][MAX_WAYS];
  uint32_t hashed, looked_up;  // a bit for each lane
  uint32_t steps;
} ExpertLanes;

static inline void experts_init(CopyExperts *model, Pool *pool, const DnaOptions *options) {
  *model = (CopyExperts){.count = options->experts,
                         .ways = options->expert_ways,
                         .seed_size = options->expert_seed,
                         .position_mask = (1u << options->history_bits) - 1,
                         .spacing = options->expert_spacing};
  if (!model->count) return;
  model->max_index_bits =
      MIN(options->history_bits, 2 * model->seed_size - 1) - bit_length(model->spacing - 1);
  model->history = pool_table(pool, ((size_t)1 << options->history_bits) / 4);
  model->index = pool_table(pool, model->ways * sizeof(uint32_t) << model->max_index_bits);
  FOR_EACH (state, EXPERT_STATES) {
    float record = (state / 16 + 0.5f) / 32 * 0.7f + (MIN(state % 16, 7) + 0.5f) / 8 * 0.3f;
    model->right[state] = 0.25f + 0.74f * record * record * record;
  }
}

// Gives each lane its part of the history, and grows the index with the `total` of bases.
static inline void experts_begin(CopyExperts *model, ExpertLanes *lanes, const LaneCoders *coders,
                                 uint64_t total) {
  uint32_t span = (coders->steps + WORD_BASES - 1) & -WORD_BASES;
  FOR_PARTS (p) lanes->here.u[p] = model->position + LANE_INDEX.u[p] * span;
  model->position += span * coders->count;
  model->sample_mask = total < 1 << 18 ? 0 : model->spacing - 1;  // a short input has time for every seed
  size_t bucket = model->ways * sizeof(uint32_t);
  int bits = MIN(model->max_index_bits, bit_length(total / (model->sample_mask + 1) / model->ways) + 1);
  table_fills(model->index, bucket << MAX(bits, model->index_bits));
  table_fills(model->history, MIN(total, model->position_mask) / 4);
  if (!model->index_bits) model->index_bits = bits;
  for (; model->index_bits < bits; model->index_bits++) {
    memcpy((uint8_t *)model->index + (bucket << model->index_bits), model->index,
           bucket << model->index_bits);
  }
}

INLINE Packed history_of(const CopyExperts *model) { return (Packed){model->history, model->position_mask}; }

enum { EXPERT_PREDICTIONS = 2, EXPERT_RECORDS = 5 };

// Gives each base's log-odds by a vote of all experts and by the best alone, and their records.
INLINE void experts_predict(const CopyExperts *model, ExpertLanes *lanes, Lanes *odds, Lanes *records) {
  FOR_PARTS (p) {
    Floats votes[4] = {0}, total = {0}, best = {0}, best_hit_rate = {0};
    Ints best_ahead = {0}, best_run = {0};
    FOR_EACH (e, model->count) {
      Expert *expert = &lanes->experts[e];
      Ints live = expert->direction.i[p] != 0, base = (Ints)(expert->ahead.u[p] >> 30);
      if (!element_bits(live)) continue;
      Ints lately = choose(expert->run.i[p] < 16, to_ints(expert->recent_hit_rate.f[p] * 8.f),
                           at_most(((Ints)to_floats(expert->run.i[p]) >> 23) - 123, 15));
      expert->state.i[p] = at_most(to_ints(expert->hit_rate.f[p] * 32.f), 31) * 16 + lately;
      Floats right = (Floats)gather((const uint32_t *)model->right, expert->state.u[p]);
      Floats weight = floats_if(live, rough_log2(3.f * right / (1.f - right)));
      FOR_EACH (k, 4) votes[k] += floats_if(base == k, weight);
      total += weight;
      Ints better = weight > best;
      best = (Floats)choose(better, (Ints)weight, (Ints)best);
      best_hit_rate = (Floats)choose(better, expert->hit_rate.i[p], (Ints)best_hit_rate);
      best_run = choose(better, expert->run.i[p], best_run);
      best_ahead = choose(better, expert->ahead.i[p], best_ahead);
    }
    lanes->best_ahead.i[p] = best_ahead;
    lanes->best_hit_rate.f[p] = best_hit_rate;
    Ints best_base = (Ints)((Words)best_ahead >> 30);
    // Copies of a repeat are not independent witnesses.
    Floats damping = rough_inverse_root(1.f + total * total * 0.01f) * 0.5f;
    FOR_EACH (k, 4) {
      odds[k].f[p] = floats_within((votes[k] - total * 0.25f) * damping, 7.f);
      odds[4 + k].f[p] = (floats_if(best_base == k, best) - best * 0.25f) * 0.5f;
    }
    records[0].f[p] = best * 0.25f;
    records[1].f[p] = total * damping * 0.5f;
    records[2].f[p] = best_hit_rate * best_hit_rate;
    records[3].f[p] = rough_log2(to_floats(best_run + 1)) * 0.25f;
    records[4].f[p] = rough_log2(lanes->miss_rate.f[p] + 0.002f) * 0.25f + 1.f;
  }
}

INLINE void follow(const CopyExperts *model, Expert *expert, int lane, uint32_t position, int direction) {
  expert->position.word[lane] = position;
  expert->direction.lane[lane] = direction;
  expert->ahead.word[lane] = bases_along(history_of(model), position, direction);
}

// The expert with the worst record gives way, if that is worse than `hit_rate`.
INLINE void start_expert(const CopyExperts *model, ExpertLanes *lanes, int lane, uint32_t position,
                         int direction, float hit_rate, float recent_hit_rate, int run) {
  Expert *weakest = NULL;
  float lowest = hit_rate;
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    int heading = expert->direction.lane[lane];
    if (heading == direction && !((expert->position.word[lane] ^ position) & model->position_mask)) return;
    float record = heading ? expert->hit_rate.real[lane] : 0;
    if (record < lowest) lowest = record, weakest = expert;
  }
  if (!weakest) return;
  follow(model, weakest, lane, position, direction);
  weakest->hit_rate.real[lane] = hit_rate;
  weakest->recent_hit_rate.real[lane] = recent_hit_rate;
  weakest->run.lane[lane] = run;
}

INLINE void verify_candidate(const CopyExperts *model, ExpertLanes *lanes, int lane, uint32_t candidate) {
  int direction = candidate & 1 ? -1 : 1;
  uint32_t position = candidate / 2 + (direction > 0 ? 2 : -model->seed_size - 3);  // two steps have passed
  uint64_t differences = bases_behind(history_of(model), position, direction) ^
                         ((uint64_t)lanes->earlier.word[lane] << 32 | lanes->latest.word[lane]);
  differences = (differences | differences >> 1) & 0x5555555555555555;
  int misses = __builtin_popcountll(differences);
  if (LIKELY(misses > 13)) return;
  int run = __builtin_ctzll(differences | 1ull << 62) / 2;
  float recent_hit_rate = 0.99f - (differences & 1) * 0.25f - (differences >> 2 & 1) * 0.19f;
  start_expert(model, lanes, lane, position, direction, 0.9f - misses * (1.f / 32), recent_hit_rate, run);
}

// A good expert that is suddenly wrong may have met an insertion or a deletion. The latest bases
// then match a little further on or back, and an expert goes on from there.
INLINE void recover(const CopyExperts *model, ExpertLanes *lanes, const Expert *expert, int lane) {
  enum { REACH = 12, PROOF_BASES = 6 };
  int direction = expert->direction.lane[lane];
  uint32_t position = expert->position.word[lane];
  uint64_t around = bases_behind(history_of(model), position + REACH * direction, direction);
  // For each shift, a bit that is set if one of the bases differs there.
  uint64_t wrong = 1ull << 2 * REACH;
  _Pragma("GCC unroll 8") FOR_EACH (i, PROOF_BASES) wrong |=
      around >> 2 * i ^ (lanes->latest.word[lane] >> 2 * i & 3) * 0x5555555555555555;
  uint64_t fits = ~(wrong | wrong >> 1) & 0x5555555555555555 >> (62 - 4 * REACH);
  if (LIKELY(!fits)) return;
  uint64_t further = fits & ((1ull << 2 * REACH) - 1), back = fits >> 2 * REACH;
  int on = further ? REACH - bit_length(further) / 2 : REACH + 1;
  int off = back ? __builtin_ctzll(back) / 2 : REACH + 1;
  start_expert(model, lanes, lane, position + (on <= off ? on : -off) * direction, direction,
               MIN(expert->hit_rate.real[lane] + 0.16f, 0.95f), 0.9f, PROOF_BASES);
}

INLINE void judge_experts(CopyExperts *model, ExpertLanes *lanes, const Lanes *base, const Lanes *restarts,
                          bool learns) {
  uint32_t lost[MAX_EXPERTS];
  int due = ++lanes->steps % (WORD_BASES - 2) == 0;
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    uint32_t judged = 0, stale = 0;
    Lanes right;
    lost[e] = 0;
    FOR_PARTS (p) {
      judged |= element_bits(expert->direction.i[p] != 0) << p * WIDTH;
      right.f[p] = floats_if(expert->ahead.u[p] >> 30 == base->u[p], floats(0.999f)) + 0.0005f;
      expert->run.i[p] = (expert->run.i[p] + 1) & (right.f[p] > 0.5f);
      expert->hit_rate.f[p] += (right.f[p] - expert->hit_rate.f[p]) * 0.028f;
      expert->recent_hit_rate.f[p] += (right.f[p] - expert->recent_hit_rate.f[p]) * 0.2f;
      Ints live = (expert->direction.i[p] &= (expert->hit_rate.f[p] > 0.42f) & ~restarts->i[p]) != 0;
      expert->position.u[p] += expert->direction.u[p];
      expert->ahead.u[p] <<= 2;
      // In a tandem repeat, what lies ahead was not yet there when it was fetched.
      Ints close = ((lanes->here.u[p] - expert->position.u[p]) & model->position_mask) <= WORD_BASES;
      stale |= element_bits(live & (close | -due)) << p * WIDTH;
      lost[e] |= element_bits(live & (expert->hit_rate.f[p] - expert->recent_hit_rate.f[p] > 0.15f) &
                              (expert->recent_hit_rate.f[p] < 0.55f))
                 << p * WIDTH;
    }
    FOR_SET_BITS (lane, learns ? judged : 0) {
      float *chance = &model->right[expert->state.word[lane]];
      *chance += (right.real[lane] - *chance) * 0.002f;
    }
    FOR_SET_BITS (lane, stale)
      follow(model, expert, lane, expert->position.word[lane], expert->direction.lane[lane]);
  }
  if (model->count == 1) return;  // no room for a second guess
  FOR_EACH (e, model->count)
    FOR_SET_BITS (lane, lost[e]) recover(model, lanes, &lanes->experts[e], lane);
}

INLINE void find_repeats(CopyExperts *model, ExpertLanes *lanes, const LaneCoders *coders,
                         const Lanes *reverse) {
  int ways = model->ways;
  FOR_SET_BITS (lane, lanes->looked_up) {
    for (int way = 0; way < ways && lanes->candidates[lane][way] > 1; way++)
      verify_candidate(model, lanes, lane, lanes->candidates[lane][way]);
  }
  lanes->looked_up = lanes->hashed;
  FOR_SET_BITS (lane, lanes->hashed) {
    uint32_t *bucket = &model->index[lanes->slot.word[lane]], strand = lanes->strand.word[lane];
    uint32_t newer = (lanes->here.word[lane] - 1) << 1 | strand;
    FOR_EACH (way, ways) {
      uint32_t found = bucket[way];
      if (!model->frozen) bucket[way] = newer;
      lanes->candidates[lane][way] = (newer = found) ^ strand;
      __builtin_prefetch(packed_word(history_of(model), found / 2));
    }
  }
  lanes->hashed = 0;
  FOR_PARTS (p) {
    Ints one = lanes->latest.i[p] & ((1 << 2 * model->seed_size) - 1);
    Ints other = (Ints)(reverse->u[p] >> (32 - 2 * model->seed_size));
    Words hash = ((Words)ints_min(one, other) + 1) * 0x9E3779B1u;
    lanes->strand.i[p] = (one < other) & 1;
    lanes->slot.u[p] = ((hash ^ hash >> 13) & ((1u << model->index_bits) - 1)) * ways;
    lanes->hashed |= element_bits(((hash >> 26 & model->sample_mask) == 0) & coders->active.i[p])
                     << p * WIDTH;
  }
  FOR_SET_BITS (lane, lanes->hashed) __builtin_prefetch(&model->index[lanes->slot.word[lane]]);
}

// `reverse` is the reverse complement of the latest 16 bases. A lane in `restarts` begins another read next.
INLINE void experts_update(CopyExperts *model, ExpertLanes *lanes, const LaneCoders *coders,
                           const Lanes *base, const Lanes *reverse, const Lanes *restarts, bool learns) {
  int missing = ~lanes->here.word[0] % WORD_BASES;  // the same in all lanes
  Lanes word, at;
  FOR_PARTS (p) {
    lanes->earlier.u[p] = lanes->earlier.u[p] << 2 | lanes->latest.u[p] >> 30;
    lanes->latest.u[p] = lanes->latest.u[p] << 2 | base->u[p];
    word.u[p] = lanes->latest.u[p] << 2 * missing;
    at.u[p] = (lanes->here.u[p] & model->position_mask) / WORD_BASES;
    lanes->here.u[p] += 1;
    Floats wrong = floats_if(lanes->best_ahead.u[p] >> 30 != base->u[p], floats(1.f)) + 1e-6f;
    lanes->miss_rate.f[p] +=
        floats_if(lanes->best_hit_rate.f[p] > 0.8f, (wrong - lanes->miss_rate.f[p]) * 0.005f);
  }
  FOR_EACH (lane, coders->count) model->history[at.word[lane]] = word.word[lane];
  judge_experts(model, lanes, base, restarts, learns);
  find_repeats(model, lanes, coders, reverse);
}
