// Codes the novel bases: those of a chunk that no overlap with earlier reads covers (overlaps.h).
//
// Several models predict each base, in 16 lanes at once, and base_mixer.h mixes them. They are counts after
// the last few bases (order_model.h), the place in a codon (reading_frame.h), earlier copies of the latest
// bases (copy_experts.h), and how such copies tend to differ (mutations.h). Each of those files explains its
// options.
//
//   base_units     0 turns all of that off, and plain_bases.h codes the bases.
//   learned_bases  A reference up to this long is coded first, and its output dropped, so the models know it.
//   relative       The models stay as the reference left them, and only the mixer learns.
#pragma once

#include "base_mixer.h"
#include "copy_experts.h"
#include "dna/parse/reads.h"
#include "leads.h"
#include "mutations.h"
#include "order_model.h"
#include "plain_bases.h"
#include "reading_frame.h"
#include "reference.h"

enum { MAX_ORDERS = 6 };

typedef struct {
  LeadModel leads;
  Buffer lead_stream;

  const Reference *reference_to_learn;
  bool neural, relative;
  bool frozen;  // the models stay as the reference left them, and only the mixer learns
  int order_count;
  uint64_t seen;
  OrderModel orders[MAX_ORDERS];
  CopyExperts experts;
  FrameModel frame;
  MutationModel mutations;
  BaseMixer mixer;
  Tally tally;
  LaneCoders lanes;
  float *chances;  // if set, gets the chance that each base was given; there is then one lane
  Buffer starts;   // of reads
  WideCoder wide;
} BaseModel;

static void bases_init(BaseModel *model, Pool *pool, const DnaOptions *options, const Reference *reference) {
  model->reference_to_learn = reference;
  model->relative = options->relative;
  model->wide.wide_from = options->wide_from;
  leads_init(&model->leads, pool);
  model->neural = options->base_units;
  if (!model->neural) return tally_set_alphabet(&model->tally, 4, false);
  model->order_count = options->order_count;
  FOR_EACH (i, options->order_count) order_init(&model->orders[i], pool, options->orders[i]);
  experts_init(&model->experts, pool, options);
  frame_init(&model->frame, pool, options->frames, options->frame_count);
  model->mutations.count = options->experts ? MIN(options->frame_count, MAX_MUTATION_TABLES) : 0;
  int copying = options->experts > 0,
      single = options->order_count + options->frame_count + model->mutations.count,
      models = single + copying * EXPERT_PREDICTIONS;
  mixer_init(&model->mixer, models, 4 * models + single + copying * EXPERT_RECORDS + 2, options);
}

// What the lanes know of the reads that they are in.
typedef struct {
  Lanes forward, reverse;  // the latest 16 bases, and their reverse complement
  Lanes near_start;        // 2 at a read's start, and fading
  Lanes success;           // the chance lately given to the true base
  OrderLanes orders[MAX_ORDERS];
  ExpertLanes experts;
  FrameLanes frame;
  MutationLanes mutations;
  MixerLanes mixer;
} BaseLanes;

// `restarts` marks the lanes whose next base starts a read.
INLINE void code_base_step(BaseModel *model, BaseLanes *lanes, Lanes *base, const Lanes *restarts,
                           bool decoding) {
  // A read starts from bases that never came, so that its first contexts also tell their position.
  enum { BEFORE_THE_READ = 0x61B2C6D8 };
  bool copying = model->experts.count;
  Lanes *odds = lanes->mixer.inputs, *others = odds + 4 * model->mixer.models;
  int next = 0;
  for (; next < model->order_count; next++)
    order_predict(&model->orders[next], &lanes->orders[next], odds + 4 * next, others + 2 + next);
  frame_predict(&model->frame, &lanes->frame, odds + 4 * next, others + 2 + next);
  next += model->frame.count;
  int mutating = model->mutations.count;
  if (copying)
    experts_predict(&model->experts, &lanes->experts, odds + 4 * (next + mutating),
                    others + 2 + next + mutating);
  if (mutating)
    mutations_predict(&model->mutations, &lanes->mutations, &lanes->experts, &lanes->frame, odds + 4 * next,
                      others + 2 + next);
  FOR_PARTS (p) {
    others[0].f[p] = lanes->near_start.f[p];
    others[1].f[p] = lanes->success.f[p] * 4.f - 1.f;
  }
  mixer_predict(&model->mixer, &lanes->mixer);
  Softmax softmax;
  code_softmax(&model->lanes, &softmax, lanes->mixer.logits, 4, base, decoding);

  FOR_PARTS (p) {
    Floats weight = {0};
    FOR_EACH (k, 4) weight += floats_if(base->i[p] == k, softmax.weights[k].f[p]);
    Floats chance = weight * softmax.inverse.f[p];
    if (UNLIKELY(model->chances) && !p) *model->chances++ = chance[0];
    lanes->success.f[p] += (chance - lanes->success.f[p]) * 0.08f;
    lanes->near_start.f[p] =
        (Floats)choose(restarts->i[p], (Ints)floats(2.f), (Ints)(lanes->near_start.f[p] * 0.93f + 1e-6f));
    lanes->forward.i[p] =
        choose(restarts->i[p], ints(BEFORE_THE_READ), (Ints)(lanes->forward.u[p] << 2) | base->i[p]);
    lanes->reverse.u[p] = lanes->reverse.u[p] >> 2 | ~base->u[p] << 30;
  }
  int counting = model->frozen ? 0 : model->lanes.count;
  FOR_EACH (i, model->order_count)
    order_update(&model->orders[i], &lanes->orders[i], base, &lanes->forward, &lanes->reverse, counting);
  if (model->frame.count) frame_update(&model->frame, &lanes->frame, base, counting);
  if (mutating) mutations_update(&model->mutations, &lanes->mutations, base);
  bool learns = schedule_step(&model->mixer.schedule, 4096, model->mixer.every);
  if (copying)
    experts_update(&model->experts, &lanes->experts, &model->lanes, base, &lanes->reverse, restarts, learns);
  if (learns) {
    Lanes errors[4 + MAX_MODELS + 3];
    // A model's error can be 8 times a base's.
    softmax_errors(&softmax, &model->lanes, 4, base, ERROR_ONE / 4, errors);
    mixer_learn(&model->mixer, &lanes->mixer, errors);
  }
}

// `starts` has a byte for each base, which is 1 where a read starts.
INLINE void code_lanes_of_bases(BaseModel *model, uint8_t *novel, const uint8_t *starts, uint32_t count,
                                bool decoding) {
  LaneCoders *coders = &model->lanes;
  BaseLanes lanes = {0};
  frame_begin(&lanes.frame);
  model->seen += count;
  FOR_EACH (i, model->order_count) order_expect(&model->orders[i], model->seen);
  if (model->experts.count) experts_begin(&model->experts, &lanes.experts, coders, model->seen);
  for (uint32_t done = 0; done < coders->steps; done += BLOCK_STEPS) {
    Block bases = {0}, next_starts;
    if (!decoding) block_load(&bases, coders, novel + done);
    block_load(&next_starts, coders, starts + done + 1);
    uint32_t steps = MIN(BLOCK_STEPS, coders->steps - done);
    FOR_EACH (step, steps) {
      Lanes base, restarts;
      FOR_PARTS (p) base.i[p] = block_get(&bases, step, p), restarts.i[p] = -block_get(&next_starts, step, p);
      code_base_step(model, &lanes, &base, &restarts, decoding);
      if (decoding)
        FOR_PARTS (p) block_put(&bases, step, p, base.i[p]);
    }
    if (decoding) block_store(&bases, coders, novel + done, steps);
  }
}

// `lead_count` reads start with the `leads` of novel bases given.
OUTLINE void code_neural_bases(BaseModel *model, Stream stream, Buffer *novel, const uint32_t *leads,
                               uint32_t lead_count) {
  uint8_t *starts = memset(buffer_resize(stream.pool, &model->starts, novel->size), 0, novel->size);
  for (uint32_t i = 0, at = 0; i < lead_count; i++) starts[at += leads[i]] = 1;
  lanes_open(&model->lanes, stream.pool, stream, novel->size);
  stream.input ? code_lanes_of_bases(model, novel->data, starts, novel->size, true)
               : code_lanes_of_bases(model, novel->data, starts, novel->size, false);
  lanes_close(&model->lanes, stream);
}

// Both directions encode the reference, and drop the result.
static void learn_reference(BaseModel *model, Pool *pool) {
  enum { PIECE = 8 << 20 };
  const Reference *reference = model->reference_to_learn;
  Buffer piece = {0}, dropped = {0};
  for (uint64_t done = 0; done < reference->size; done += PIECE, dropped.size = 0) {
    uint32_t size = MIN(PIECE, reference->size - done);
    const uint32_t *words = reference->words + (REFERENCE_MARGIN + done) / WORD_BASES;
    buffer_resize(pool, &piece, size);
    for (uint32_t at = 0; at < size; at += WORD_BASES) unpack_word(*words++, piece.data + at);
    code_neural_bases(model, (Stream){.pool = pool, .output = &dropped}, &piece, NULL, 0);
  }
  model->reference_to_learn = NULL;
  model->mixer.schedule = (Schedule){0};  // the experts are about to become far better than it has seen them
}

static void code_bases(BaseModel *model, Reads *reads, Stream stream) {
  bool decoding = stream.input;
  model->lead_stream.size = 0;
  code_leads(&model->leads, reads,
             decoding ? stream_take(&stream) : (Stream){.pool = stream.pool, .output = &model->lead_stream});
  if (!decoding) stream_put(stream, &model->lead_stream);

  if (!model->neural)
    return code_plain_bases(&model->tally, &model->lanes, &reads->novel, &model->wide, stream);
  if (model->reference_to_learn) learn_reference(model, stream.pool);
  model->frozen = model->experts.frozen = model->relative;
  code_neural_bases(model, stream, &reads->novel, (const uint32_t *)reads->leads.data, reads->count);
}
