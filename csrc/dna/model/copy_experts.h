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
  Lanes candidates[MAX_WAYS];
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

// What an expert starts from, in the lanes of one part.
typedef struct {
  Words position, ahead;
  Ints direction, run;
  Floats hit_rate, recent_hit_rate;
} Lead;

// In the lanes `wanted`, the expert with the worst record gives way, if that is worse than the lead's.
INLINE void start_experts(const CopyExperts *model, ExpertLanes *lanes, int p, Ints wanted, Lead lead) {
  Ints weakest = ints(-1), lowest = (Ints)lead.hit_rate;  // positive floats are in the order of their bits
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    Ints heading = expert->direction.i[p], record = expert->hit_rate.i[p] & (heading != 0);
    wanted &= ((heading ^ lead.direction) |
               (Ints)((expert->position.u[p] ^ lead.position) & model->position_mask)) != 0;
    weakest = choose(record < lowest, ints(e), weakest);
    lowest = ints_min(record, lowest);
  }
  weakest |= ~wanted;
  if (!element_bits(~weakest)) return;
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    Ints replaced = weakest == e;
#define TAKE(member) expert->member.i[p] = choose(replaced, (Ints)lead.member, expert->member.i[p])
    TAKE(position), TAKE(ahead), TAKE(direction), TAKE(run), TAKE(hit_rate), TAKE(recent_hit_rate);
#undef TAKE
  }
}

// The low bit of each base's two, set where they differ.
INLINE Ints differing(Words a, Words b) { return (Ints)(((a ^ b) | (a ^ b) >> 1) & 0x55555555); }

// Which base the lowest or the highest such bit is of.
INLINE Ints highest_base(Ints bits) { return (((Ints)to_floats(bits) >> 23) - 127) >> 1; }
INLINE Ints lowest_base(Ints bits) { return highest_base(bits & -bits); }

INLINE void verify_candidates(const CopyExperts *model, ExpertLanes *lanes, int p, Ints found,
                              Words candidate) {
  Ints back = -(Ints)(candidate & 1);
  // Two steps have passed. Idle lanes look at one place, which stays in the cache.
  Ints position = (Ints)(candidate / 2) + choose(back, ints(-model->seed_size - 3), ints(2));
  Lead lead = {.position = (Words)choose(found, position, ints(2 * WORD_BASES)), .direction = back | 1};
  Surroundings around = bases_around(history_of(model), lead.position, lead.direction);
  Ints earlier = differing(around.earlier, lanes->earlier.u[p]),
       latest = differing(around.latest, lanes->latest.u[p]);
  Ints misses = earlier + latest;
  misses = (misses & 0x33333333) + (misses >> 2 & 0x33333333);
  misses = ((misses & 0x0F0F0F0F) + (misses >> 4 & 0x0F0F0F0F)) * 0x01010101 >> 24;
  found &= misses <= 13;
  if (!element_bits(found)) return;
  lead.ahead = around.ahead;
  lead.run = choose(latest != 0, lowest_base(latest), WORD_BASES + lowest_base(earlier | 1 << 30));
  lead.hit_rate = 0.9f - to_floats(misses) * (1.f / 32);
  lead.recent_hit_rate = 0.99f - to_floats(latest & 1) * 0.25f - to_floats(latest >> 2 & 1) * 0.19f;
  start_experts(model, lanes, p, found, lead);
}

// A good expert that is suddenly wrong may have met an insertion or a deletion. The latest bases
// then match a little further on or back, and an expert goes on from there. `which` has the bit of
// that expert in each lane, or 0.
INLINE void recover(const CopyExperts *model, ExpertLanes *lanes, int p, Ints which) {
  enum { REACH = 12, PROOF_BASES = 6, SHIFTS = 0x55555555 >> (32 - 2 * REACH) };
  Lead lead = {0};
  Ints lost = which != 0, from = ~lost & 4 * WORD_BASES;
  FOR_EACH (e, model->count) {
    Ints chosen = which == 1 << e;
    from |= chosen & lanes->experts[e].position.i[p];
    lead.direction |= chosen & lanes->experts[e].direction.i[p];
    lead.hit_rate += floats_if(chosen, lanes->experts[e].hit_rate.f[p]);
  }
  Surroundings around =
      bases_around(history_of(model), (Words)(from + REACH * lead.direction), lead.direction);
  // For each shift, a bit that is set if one of the bases differs there.
  Words wrong_further = {0}, wrong_back = {0};
  _Pragma("GCC unroll 8") FOR_EACH (i, PROOF_BASES) {
    Words base = lanes->latest.u[p] >> 2 * i & 3,
          everywhere = (-(base & 1) & 0x55555555) | (-(base >> 1) & 0xAAAAAAAA);
    int shift = 2 * (REACH + 1 + i);
    wrong_further |= (around.latest >> 2 * i | around.earlier << 1 << (31 - 2 * i)) ^ everywhere;
    wrong_back |= (shift < 32 ? around.latest >> shift % 32 | around.earlier << -shift % 32u
                              : around.earlier >> shift % 32) ^
                  everywhere;
  }
  Ints further = ~differing(wrong_further, (Words){0}) & SHIFTS,
       back = ~differing(wrong_back, (Words){0}) & SHIFTS;
  lost &= (further | back) != 0;
  if (LIKELY(!element_bits(lost))) return;
  Ints on = choose(further != 0, REACH - highest_base(further), ints(REACH + 1));
  Ints off = 1 + lowest_base(back | 1 << 2 * REACH);
  lead.position = (Words)(from + choose(on <= off, on, -off) * lead.direction);
  lead.ahead = bases_around(history_of(model), lead.position, lead.direction).ahead;
  lead.run = ints(PROOF_BASES);
  lead.hit_rate = floats_within(lead.hit_rate + 0.16f, 0.95f);
  lead.recent_hit_rate = floats(0.9f);
  start_experts(model, lanes, p, lost, lead);
}

INLINE void judge_experts(CopyExperts *model, ExpertLanes *lanes, const Lanes *base, const Lanes *restarts,
                          bool learns) {
  Lanes lost = {0};  // a bit for each expert
  int due = ++lanes->steps % (WORD_BASES - 2) == 0;
  FOR_EACH (e, model->count) {
    Expert *expert = &lanes->experts[e];
    uint32_t judged = 0;
    Lanes right;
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
      Ints stale = live & (close | -due);
      if (element_bits(stale)) {
        Words position = (Words)choose(stale, expert->position.i[p], ints(2 * WORD_BASES));
        Words ahead = bases_around(history_of(model), position, expert->direction.i[p]).ahead;
        expert->ahead.i[p] = choose(stale, (Ints)ahead, expert->ahead.i[p]);
      }
      lost.i[p] |= live & (expert->hit_rate.f[p] - expert->recent_hit_rate.f[p] > 0.15f) &
                   (expert->recent_hit_rate.f[p] < 0.55f) & 1 << e;
    }
    FOR_SET_BITS (lane, learns ? judged : 0) {
      float *chance = &model->right[expert->state.word[lane]];
      *chance += (right.real[lane] - *chance) * 0.002f;
    }
  }
  if (model->count == 1) return;  // no room for a second guess
  FOR_PARTS (p)
    for (Ints left = lost.i[p]; element_bits(left != 0); left &= left - 1)
      recover(model, lanes, p, left & -left);
}

INLINE void find_repeats(CopyExperts *model, ExpertLanes *lanes, const LaneCoders *coders,
                         const Lanes *reverse) {
  int ways = model->ways;
  FOR_PARTS (p) {
    Ints found = (ints(lanes->looked_up) & ints(1) << LANE_INDEX.i[p]) != 0;
    for (int way = 0; way < ways && element_bits(found &= lanes->candidates[way].u[p] > 1); way++)
      verify_candidates(model, lanes, p, found, lanes->candidates[way].u[p]);
  }
  lanes->looked_up = lanes->hashed;
  FOR_SET_BITS (lane, lanes->hashed) {
    uint32_t *bucket = &model->index[lanes->slot.word[lane]], strand = lanes->strand.word[lane];
    uint32_t newer = (lanes->here.word[lane] - 1) << 1 | strand;
    FOR_EACH (way, ways) {
      uint32_t found = bucket[way];
      if (!model->frozen) bucket[way] = newer;
      lanes->candidates[way].word[lane] = (newer = found) ^ strand;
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
