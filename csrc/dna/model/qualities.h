// Codes the quality scores, in 16 lanes at once. They come after the bases, which help to predict them. A
// protein's residues are coded in the same way.
//
// A chunk first names the scores that it is the first to use, so the alphabet holds only those that turn up.
// Then each score is predicted by a network (quality_network.h) from what is known around it
// (quality_features.h).
//
//   quality_units  0 turns the network off, and plain counts (common/tally.h) code the scores.
#pragma once

#include "common/adaptive.h"
#include "dna/coder/wide_tally.h"
#include "quality_network.h"
#include "residue_experts.h"

// Only the scores that have turned up are symbols, so that binned qualities cost little time.
typedef struct {
  int count, lowest, highest;
  uint8_t symbol_of[128];  // by letter: the symbol plus 1
  int32_t score_of[SCORES];
} Alphabet;

typedef struct {
  struct {
    Alphabet alphabet;
    union {
      QualityNetwork network;
      Tally tally;
    };
  } learned;
  Embedding embedding;
  ResidueExperts residues;
  bool neural, protein;
  uint64_t seen;
  LaneCoders lanes;
  Buffer alphabet_stream, symbols;
  WideCoder wide;
} QualityModel;

static void qualities_init(QualityModel *model, Pool *pool, const DnaOptions *options) {
  model->neural = options->quality_units;
  model->protein = options->content == CONTENT_PROTEIN;
  model->wide.wide_from = options->wide_from;
  if (!model->neural) return;
  if (model->protein) residues_init(&model->residues, pool, options);
  network_init(&model->learned.network, options);
  model->embedding =
      embedding_new(pool, options->context_count, options->quality_units, options->quality_bits);
}

static void qualities_copy(QualityModel *to, const QualityModel *from) {
  to->learned = from->learned;
  if (!from->neural) return;
  table_fills(to->embedding.vectors, embedding_size(&to->embedding));
  memcpy(to->embedding.vectors, from->embedding.vectors, embedding_size(&from->embedding));
}

// Turns letters into symbols, and tells whether all had one.
static bool to_symbols(const Alphabet *alphabet, const uint8_t *letters, uint8_t *symbols, size_t count) {
  Bytes missing = {0};
  size_t at = 0;
  for (; at + VECTOR_BYTES <= count; at += VECTOR_BYTES) {
    Bytes found = look_up_bytes(alphabet->symbol_of, load_bytes(letters + at)) - 1;
    store_bytes(symbols + at, found);
    missing |= found;
  }
  for (; at < count; at++) missing[0] |= symbols[at] = alphabet->symbol_of[letters[at]] - 1;
  return !byte_bits(missing);
}

// Codes the scores that this chunk is the first to have. An encoder also gets the chunk's symbols.
static void code_new_scores(QualityModel *model, const Buffer *letters, uint8_t *symbols, Stream stream) {
  Alphabet *alphabet = &model->learned.alphabet;
  Coder coder = coder_open(stream);
  bool used[128] = {0},
       grows = !coder.decoding && !to_symbols(alphabet, letters->data, symbols, letters->size);
  if (code_plain(&coder, grows, 1)) {
    for (size_t i = 0; grows && i < letters->size; i++) used[letters->data[i]] = true;
    Flag flags[2] = {0};
    bool is_new = false;
    FOR_EACH (score, SCORES) {
      if (alphabet->symbol_of['!' + score] ||
          !(is_new = code_flag(&coder, &flags[is_new], used['!' + score])))
        continue;
      if (model->neural) network_add_score(&model->learned.network, alphabet->count, score);
      alphabet->lowest = alphabet->count ? MIN(alphabet->lowest, score) : score;
      alphabet->score_of[alphabet->count] = score;
      alphabet->symbol_of['!' + score] = ++alphabet->count;
      alphabet->highest = MAX(alphabet->highest, score);
    }
    if (grows) to_symbols(alphabet, letters->data, symbols, letters->size);
    if (!model->neural) tally_set_alphabet(&model->learned.tally, alphabet->count, true);
  }
  require(alphabet->count);
  coder_close(&coder);
}

INLINE void code_neural_scores(QualityModel *model, const uint8_t *bases, uint8_t *symbols, bool decoding) {
  LaneCoders *coders = &model->lanes;
  const Alphabet *alphabet = &model->learned.alphabet;
  int bin_shift = bit_length((alphabet->highest - alphabet->lowest) / 16);
  QualityFeatures features = {0};
  ResidueLanes residues = {0};
  if (model->protein) residues_begin(&model->residues, &residues, coders);
  for (uint32_t done = 0; done < coders->steps; done += BLOCK_STEPS) {
    Block block = {0}, here, ahead;
    if (!decoding) block_load(&block, coders, symbols + done);
    block_load(&here, coders, bases + done);
    block_load(&ahead, coders, bases + done + LOOKAHEAD);
    if (!done)
      FOR_EACH (step, LOOKAHEAD)
        FOR_PARTS (p) features_see_ahead(&features, p, block_get(&here, step, p));
    uint32_t steps = MIN(BLOCK_STEPS, coders->steps - done);
    FOR_EACH (step, steps) {
      Lanes symbol, scores;
      FOR_PARTS (p) {
        symbol.i[p] = block_get(&block, step, p);
        features_see_ahead(&features, p, block_get(&ahead, step, p));
        features_prepare(&features, p, block_get(&here, step, p), bin_shift);
      }
      code_with_network(&model->learned.network, &model->embedding, coders, &features, alphabet->count,
                        &symbol, decoding);
      FOR_PARTS (p) {
        scores.i[p] = (Ints)gather((const uint32_t *)alphabet->score_of, symbol.u[p]);
        features_update(&features, p, scores.i[p]);
        if (decoding) block_put(&block, step, p, symbol.i[p]);
      }
      if (model->protein) residues_update(&model->residues, &residues, coders->count, &scores, features.of);
    }
    if (decoding) block_store(&block, coders, symbols + done, steps);
  }
}

// `bases` has been through `mark_bases`. A decoder gets `scores` filled.
OUTLINE void code_scores(QualityModel *model, const uint8_t *bases, Buffer *scores, Stream stream) {
  bool decoding = stream.input;
  size_t count = scores->size;
  if (!count) return;
  uint8_t *symbols = buffer_resize(stream.pool, &model->symbols, count);
  model->alphabet_stream.size = 0;
  Stream own = {.pool = stream.pool, .output = &model->alphabet_stream};
  code_new_scores(model, scores, symbols, decoding ? stream_take(&stream) : own);
  if (!decoding) stream_put(stream, &model->alphabet_stream);

  if (model->neural) {
    if ((model->seen += count) > 1 << 18)
      table_fills(model->embedding.vectors, embedding_size(&model->embedding));
    lanes_open(&model->lanes, stream.pool, stream, count);
    decoding ? code_neural_scores(model, bases, symbols, true)
             : code_neural_scores(model, bases, symbols, false);
    lanes_close(&model->lanes, stream);
  } else {
    code_with_wide_tally(&model->learned.tally, &model->lanes, stream, symbols, count, &model->wide);
  }
  if (!decoding) return;
  uint8_t letter_of[128] = {0};
  FOR_EACH (symbol, SCORES) letter_of[symbol] = '!' + model->learned.alphabet.score_of[symbol];
  for (size_t at = 0; at < count; at += VECTOR_BYTES) {
    store_bytes(scores->data + at, look_up_bytes(letter_of, load_bytes(symbols + at)));
  }
}

static void code_qualities(QualityModel *model, Reads *reads, Stream stream) {
  if (model->neural && reads->scores.size) mark_bases(reads);
  code_scores(model, reads->bases.data, &reads->scores, stream);
}
