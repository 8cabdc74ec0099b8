// The model of `default` and `max`, which is context mixing: many models predict each decision of a byte
// (common/byte_trees.h), and a mixer weighs them by how well they have done in like situations.
//
// The models are contexts, which remember what followed them (contexts.h, bit_history.h); guesses, which
// point at an earlier place in the text (guesses.h); and a recurrent network (lstm.h). experts.h turns the
// first two kinds into chances, and mixer.h mixes. Bytes are coded in order, so every model sees all that
// came before, and a flushed line compresses as it would in a file. The vector lanes are therefore the
// models, and not spans of the text.
//
//   contexts, guesses  How many of each, from the top of their lists.
//   mixers             How many banks of weights the mixer adds up.
//   table_bits         The contexts share a hash table that grows to at most 2^n bytes.
//   sure_bits          Where the longest match misses less than once in 2^n, one flag codes the byte.
#pragma once

#include "common/adaptive.h"
#include "contexts.h"
#include "experts.h"
#include "lstm.h"
#include "mixer.h"

enum { PLACES = 1 << 14, LONG_REPEAT = 1024 };

// A state means other things early in a word, late in it and in a number, and in a byte's later steps.
enum { STAGES = 5, SITUATIONS = 2 * STAGES };

// What picks a set from each of the mixer's banks, and how many sets it has.
enum {
  BY_ORDER,
  BY_MATCH,
  BY_NODE,
  BY_PLACE,
  BY_VOTES,
  BY_NETWORK,
  BY_BYTE,
  BY_KIND,
  BY_FIELD,
  BY_WORD,
  BY_KINDS,
  BY_SEEN
};
static const int SET_COUNTS[MOST_BANKS] = {
    [BY_ORDER] = SITUATIONS * 8,
    [BY_MATCH] = 9 * 12,
    [BY_NODE] = NODES,
    [BY_PLACE] = 2048,
    [BY_VOTES] = 81,
    [BY_NETWORK] = 2 * 24,
    [BY_BYTE] = 256 * 3,
    [BY_KIND] = 8 * 8 * 8,
    [BY_FIELD] = 2048,
    [BY_WORD] = 4096,
    [BY_KINDS] = 1024,
    [BY_SEEN] = 256,
};

// A decision that the mixer and the network have yet to learn from.
typedef struct {
  Mixing mixing;
  float error, network;
  int node;
  bool bit;
} Decision;

typedef struct {
  Counts counts;
  int32_t sure;       // a flag that leans more than this is trusted alone
  float small_error;  // nothing learns from less
  States states;
  Shape shape;
  Guesses guesses;
  SlotTable table;
  Mixer mixer;
  Lstm lstm;
  Decision pending[STEP_LEVELS];
  int pending_count;
  Flag repeats, hits[256][8][4];
  Maps maps[SITUATIONS];
  Records records[PLACES];
} Ensemble;

static void ensemble_visit_weights(Ensemble *ensemble, Weights *weights) {
  Counts counts = ensemble->counts;
  uint32_t shape = counts.guesses << 16 | counts.contexts << 8 | counts.banks << 1 | (counts.blocks > 0);
  if (!weights->begin(weights, 'M' << 24 | shape)) return;
  mixer_visit_weights(&ensemble->mixer, weights, SET_COUNTS);
  FOR_EACH (i, SITUATIONS) maps_visit_weights(&ensemble->maps[i], weights, counts);
}

static void ensemble_init(Ensemble *ensemble, Pool *pool, const TextOptions *options, Weights *weights) {
  Counts counts = ensemble->counts =
      (Counts){options->contexts, options->guesses, options->mixers, options->units / LANES};
  size_t table_size = (size_t)1 << options->table_bits;
  ensemble->sure = (1 << 29) - (1 << 30 >> options->sure_bits);
  ensemble->small_error = 0.25f / (1 << MIN(options->sure_bits, 8));
  ensemble->table.buckets = table_new(pool, table_size);
  states_init(&ensemble->states);
  shape_init(&ensemble->shape);
  guesses_init(&ensemble->guesses, pool, table_size / 8);
  mixer_init(&ensemble->mixer, pool, options->mixers, 2 * expert_rows(counts), SET_COUNTS);
  FOR_EACH (i, SITUATIONS) maps_init(&ensemble->maps[i], &ensemble->states, counts);
  ensemble_visit_weights(ensemble, weights);
}

// The hashes of the contexts at the step that starts at `node`. A context's steps share a page of memory.
INLINE void locate_slots(const SlotTable *table, Counts counts, const Lanes *contexts, int node,
                         ByExpert *hashes) {
  uint32_t step = hash_pair(node, 0) & 0xFF00003F;
  FOR_EACH (row, context_rows(counts))
    FOR_PARTS (p) hashes->rows[row].u[p] = contexts[row].u[p] ^ step;
  FOR_EACH (i, counts.contexts) __builtin_prefetch(bucket_of(table, hashes->of[i]));
}

INLINE void select_for_decision(uint32_t *by, const Ensemble *ensemble, Counts counts, const Experts *experts,
                                uint8_t last, int situation, int node, int depth, float network) {
  const Shape *shape = &ensemble->shape;
  uint32_t longest = experts_vote(experts, GUESS_LONGEST), late = situation % 2;
  uint32_t length_grade = MIN(bit_length(ensemble->guesses.of[GUESS_LONGEST].length), 5);
  by[BY_ORDER] = situation * 8 + __builtin_popcount(experts->seen & 0x3F);
  by[BY_MATCH] = (longest * 3 + experts_vote(experts, GUESS_OUTLINE)) * 12 + length_grade * 2 + late;
  by[BY_NODE] = node;
  if (counts.banks <= BY_VOTES) return;
  by[BY_VOTES] = experts_vote(experts, GUESS_ORDER_4) * 27 + experts_vote(experts, GUESS_ORDER_16) * 9 +
                 experts_vote(experts, GUESS_PHRASE) * 3 + experts_vote(experts, GUESS_FIELD);
  by[BY_NETWORK] = MIN((int)(__builtin_fabsf(network) * 2), 23) * 2 + late;
  by[BY_BYTE] = last * 3 + longest;
  by[BY_KIND] = ((shape->kinds & 7) * 8 + MIN(shape->token_length, 7)) * 8 + MIN(depth, 7);
  by[BY_FIELD] =
      hash_pair(shape->field_index, MIN(shape->field_tokens, 7) << 16 | late << 20) % SET_COUNTS[BY_FIELD];
  by[BY_WORD] = hash_pair(shape->words[0], node) % SET_COUNTS[BY_WORD];
  by[BY_KINDS] = hash_pair(shape->kinds & 0xFFFF, 0) % SET_COUNTS[BY_KINDS];
  by[BY_SEEN] = experts->seen >> 6 & 255;
}

// Two: for guesses that have followed this token, and for those that have strayed.
INLINE Records *records_here(Ensemble *ensemble) {
  return &ensemble->records[(shape_place(&ensemble->shape) & -2) % PLACES];
}

// Learning waits for the end of a step. It then fills the time until the next slots arrive, and no prediction
// has to wait for the weights that the one before it has changed.
INLINE void learn_decisions(Ensemble *ensemble, Counts counts) {
  FOR_EACH (i, ensemble->pending_count) {
    const Decision *decision = &ensemble->pending[i];
    mixer_update(&ensemble->mixer, &decision->mixing, counts.banks, 2 * expert_rows(counts), decision->error);
    if (counts.blocks)
      lstm_update(&ensemble->lstm, counts.blocks, decision->node, decision->network, decision->bit);
  }
  ensemble->pending_count = 0;
}

INLINE uint8_t code_with_experts(Ensemble *ensemble, Counts counts, Coder *coder, const History *history,
                                 const Tree *trees, uint8_t byte) {
  Shape *shape = &ensemble->shape;
  Walk walk = walk_start(trees, history->recent);
  Lanes contexts[MOST_CONTEXTS / LANES] = {0};
  ByExpert hashes;
  Experts experts;
  int vectors = 2 * expert_rows(counts),
      stage = shape->numeric ? STAGES - 1 : MIN(bit_length(shape->token_length), STAGES - 2);
  slots_make_room(&ensemble->table);
  make_contexts(contexts, counts.contexts, history, shape, &ensemble->guesses);
  uint32_t place = hash_pair(shape->phrase << 12, MIN(shape->token_length, 3)) % SET_COUNTS[BY_PLACE];
  mixer_prefetch(&ensemble->mixer, BY_PLACE, place, vectors);
  experts_start(&experts, counts, ensemble->guesses.of, records_here(ensemble), walk.tree);

  for (int depth = 0; walk.node;) {
    int situation = 2 * stage + (depth > 0), spot = 1;
    Maps *maps = &ensemble->maps[situation];
    locate_slots(&ensemble->table, counts, contexts, walk_node(&walk), &hashes);
    experts_begin_step(&experts, counts, maps);
    learn_decisions(ensemble, counts);
    if (counts.blocks && !depth) lstm_advance(&ensemble->lstm, history, trees);
    find_slots(&ensemble->table, hashes.of, experts.slots, counts.contexts);
    for (; spot < STEP_PLACES && walk.node; depth++) {
      int node = walk_node(&walk);
      // Before the last decision of a step, send for the slots of both steps that may follow.
      FOR_EACH (side, spot >= STEP_PLACES / 2 ? 2 : 0) {
        int next = walk.tree->child[walk.node][side];
        if (next) locate_slots(&ensemble->table, counts, contexts, walk.first_node + next, &hashes);
      }
      Decision *decision = &ensemble->pending[ensemble->pending_count];
      Mixing *mixing = &decision->mixing;
      float network = decision->network =
          counts.blocks ? lstm_predict(&ensemble->lstm, counts.blocks, node) : 0;
      experts_predict(&experts, counts, maps, walk.node, spot, mixing->inputs);
      Lanes *spare = &mixing->inputs[2 * context_rows(counts)];
      spare[0].i[0] |= (LANE_INDEX.i[0] < SPARE_LANES) & (Ints)floats(network);
      spare[1].i[0] |= (LANE_INDEX.i[0] == 0) & (Ints)floats(1.f);
      select_for_decision(mixing->selectors, ensemble, counts, &experts, history->recent, situation, node,
                          depth, network);
      mixing->selectors[BY_PLACE] = place;
      decision->node = node;

      float chance = mixer_predict(&ensemble->mixer, mixing, counts.banks, vectors);
      bool bit = decision->bit = code_with_float(coder, chance, walk_bit(&walk, byte));
      decision->error = bit - chance;
      ensemble->pending_count += __builtin_fabsf(decision->error) > ensemble->small_error;
      experts_update(&experts, counts, maps, &ensemble->states, spot, bit);
      walk_down(&walk, bit);
      spot = 2 * spot + bit;
    }
    experts_end_step(&experts, counts, maps);
  }
  return walk_byte(&walk);
}

// Most bytes of a log are certain. While the longest match has been right in all but a few of the like cases,
// one flag says whether it is again, and the experts rest.
INLINE uint8_t code_unless_sure(Ensemble *ensemble, Counts counts, Coder *coder, const History *history,
                                const Tree *trees, uint8_t byte) {
  const Guess *guesses = ensemble->guesses.of, *longest = &guesses[GUESS_LONGEST];
  Records *placed = records_here(ensemble);
  int record_here = placed[longest->strayed][GUESS_LONGEST],
      length_grade = MIN(bit_length(longest->length / 2), 7);
  int agreement = (guesses[GUESS_OUTLINE].byte == longest->byte) + 2 * ensemble->shape.numeric;
  Flag *hit = &ensemble->hits[record_here][length_grade][agreement];
  bool sure = hit->lean > ensemble->sure && longest->byte != NO_GUESS;
  if (sure && code_flag(coder, hit, byte == longest->byte)) {
    byte = longest->byte;
  } else {
    byte = code_with_experts(ensemble, counts, coder, history, trees, byte);
    if (!sure) flag_learn(hit, byte == longest->byte);
  }
  FOR_EACH (i, counts.guesses) {
    uint8_t *record = &placed[guesses[i].strayed][i];
    if (guesses[i].byte != NO_GUESS) *record = ensemble->states.next[guesses[i].byte == byte][*record];
  }
  return byte;
}

INLINE void ensemble_code_text(Ensemble *ensemble, Counts counts, Coder *coder, History *history,
                               const Tree *trees, uint8_t *text, size_t size) {
  Guess *longest = &ensemble->guesses.of[GUESS_LONGEST];
  for (size_t i = 0; i < size; i++) {
    uint8_t byte = longest->byte;
    // In a very long repeat nothing is left to learn.
    if (longest->length >= LONG_REPEAT && code_flag(coder, &ensemble->repeats, text[i] == byte)) {
      history_push(history, byte);
      longest->byte = history_at(history, ++longest->at);
    } else {
      byte = code_unless_sure(ensemble, counts, coder, history, trees, text[i]);
      shape_add(&ensemble->shape, history->recent, byte, counts.contexts > FIRST_FOLLOWER);
      __builtin_prefetch(records_here(ensemble));
      history_push(history, byte);
      guesses_advance(&ensemble->guesses, history, &ensemble->shape, counts.guesses);
    }
    if (coder->decoding) text[i] = byte;
  }
}

OUTLINE void ensemble_code(Ensemble *ensemble, Coder *coder, History *history, const Tree *trees,
                           uint8_t *text, size_t size) {
  const Counts counts = ensemble->counts,
               usual = {10, 5, 4, 4};  // those of `default` get a loop of their own
  if (counts.contexts < 1 || counts.contexts > MOST_CONTEXTS || counts.guesses < 1 ||
      counts.guesses > GUESSES)
    abort();
  if (!memcmp(&counts, &usual, sizeof counts)) {
    ensemble_code_text(ensemble, usual, coder, history, trees, text, size);
  } else {
    ensemble_code_text(ensemble, counts, coder, history, trees, text, size);
  }
}

// Follows a text without coding it, so that what comes next has its context.
OUTLINE void ensemble_skim(Ensemble *ensemble, History *history, const uint8_t *text, size_t size) {
  for (size_t i = 0; i < size; i++) {
    shape_add(&ensemble->shape, history->recent, text[i], ensemble->counts.contexts > FIRST_FOLLOWER);
    history_push(history, text[i]);
    guesses_advance(&ensemble->guesses, history, &ensemble->shape, ensemble->counts.guesses);
  }
}
