// Keeps the scores of BAM records that need no model away from it.
//
// A secondary alignment often repeats the scores of an earlier record with its name. Some records have no
// scores, and PacBio's subreads have one value throughout. The scores of all other reads are joined, and
// coded as usual.
#pragma once

#include "common/span.h"
#include "dna/parse/bam.h"
#include "qualities.h"

enum { SEEN_NAME_BITS = 15, SHORTEST_REPEAT = 24, SHORTEST_CONSTANT = 500 };
enum { OWN_SCORES = -1, ONE_SCORE = -2 };  // or else where the earlier scores start

typedef struct {
  QualityModel qualities;  // first, so that this can stand for it
  Buffer bases, scores;    // of the reads with scores of their own
  Buffer starts, sources;  // for each read: where its scores start, and where they come from
  Buffer choices;
  uint32_t
      seen[1 << SEEN_NAME_BITS];  // the encoder's: a read, from 1, by the hash of its name and first scores
} BamQualities;

// The encoder's. How far back a read with this one's name and scores is, or 0.
static uint32_t find_repeat(BamQualities *model, const Reads *reads, uint32_t index, const uint32_t *starts) {
  const Read *read = read_at(reads, index);
  const uint8_t *scores = reads->scores.data + starts[index];
  uint32_t hash = hash_pair(read->length, load32(scores) ^ (read->form & FORM_SECOND));
  FOR_EACH (i, read->name_size) hash = hash * 31 + reads->name_text[read->name_at + i];
  uint32_t *slot = &model->seen[hash * 0x9E3779B1u >> (32 - SEEN_NAME_BITS)], found = *slot;
  *slot = index + 1;
  if (!found--) return 0;
  const Read *earlier = read_at(reads, found);
  bool repeats = earlier->length == read->length && have_same_name(reads, read, earlier) &&
                 !memcmp(scores, reads->scores.data + starts[found], read->length);
  return repeats ? index - found : 0;
}

// Fills `sources`. A decoder also gets the reads that have one score.
static void code_score_sources(BamQualities *model, Reads *reads, Pool *pool, Coder *coder) {
  uint32_t *starts = buffer_resize(pool, &model->starts, 4 * (size_t)reads->count), start = 0;
  int32_t *sources = buffer_resize(pool, &model->sources, 4 * (size_t)reads->count);
  Flag constant = {0}, repeats[2] = {0}, longer[32] = {0};
  memset(model->seen, 0, sizeof model->seen);
  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    uint8_t *scores = reads->scores.data + (starts[i] = start);
    start += read->length;
    sources[i] = OWN_SCORES;
    bool lacks = read->form & FORM_NO_SCORES;
    if (lacks ||
        (read->length >= SHORTEST_CONSTANT &&
         code_flag(coder, &constant, !coder->decoding && !memcmp(scores, scores + 1, read->length - 1)))) {
      uint32_t score = lacks ? 0 : code_plain(coder, coder->decoding ? 0 : scores[0] - '!', 7);
      require(score <= HIGHEST_SCORE);
      if (coder->decoding) memset(scores, '!' + score, read->length);
      sources[i] = ONE_SCORE;
    } else if (read->length >= SHORTEST_REPEAT) {
      uint32_t back = coder->decoding ? 0 : find_repeat(model, reads, i, starts), bits = 0;
      if (!code_flag(coder, &repeats[i && sources[i - 1] >= 0], back)) continue;
      while (bits < 24 && code_flag(coder, &longer[bits], back >> (bits + 1))) bits++;
      back = 1 << bits | code_plain(coder, back & ((1 << bits) - 1), bits);
      require(back <= (uint32_t)i && read_at(reads, i - back)->length == read->length);
      sources[i] = starts[i - back];
    }
  }
}

static void code_bam_qualities(BamQualities *model, Reads *reads, Stream stream) {
  Pool *pool = stream.pool;
  Coder coder = coder_open(stream.input ? stream_take(&stream) : stream_into(pool, &model->choices));
  code_score_sources(model, reads, pool, &coder);
  coder_close(&coder);
  if (!coder.decoding) stream_put(stream, &model->choices);

  const uint32_t *starts = (const uint32_t *)model->starts.data;
  const int32_t *sources = (const int32_t *)model->sources.data;
  mark_bases(reads);
  model->bases.size = model->scores.size = 0;
  FOR_EACH (i, reads->count) {
    if (sources[i] != OWN_SCORES) continue;
    buffer_append(pool, &model->bases, reads->bases.data + starts[i], read_at(reads, i)->length);
    if (!coder.decoding)
      buffer_append(pool, &model->scores, reads->scores.data + starts[i], read_at(reads, i)->length);
  }
  const uint8_t *own = buffer_resize(pool, &model->scores, model->bases.size);
  code_scores(&model->qualities, buffer_resize(pool, &model->bases, model->bases.size), &model->scores,
              stream);

  FOR_EACH (i, coder.decoding ? reads->count : 0) {
    uint32_t length = read_at(reads, i)->length;
    if (sources[i] == ONE_SCORE) continue;
    memcpy(reads->scores.data + starts[i], sources[i] == OWN_SCORES ? own : reads->scores.data + sources[i],
           length);
    own += sources[i] == OWN_SCORES ? length : 0;
  }
}
