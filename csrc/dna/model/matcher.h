// The encoder's search for the next stretch of a read that the contigs already hold.
//
// The read's seeds (seeds.h) are looked up from left to right. Each place found is aligned backwards to find
// where the match starts, and then forwards (align.h). The best is kept if it saves more than naming its
// place costs. The search ends early at a match that reaches the read's end with no more mismatches than is
// usual.
//
//   tries     How many candidates are aligned once there is a match. 0 turns the search off.
//   patience  The most edits tried at one mismatch. Short reads get a quarter of it, and at most 4.
#pragma once

#include "align.h"
#include "dna/parse/reads.h"
#include "seeds.h"

// Candidates are compared over this many bases on each side of their seed.
enum { HORIZON = 2048, LONG_READ = 400, BASES_PER_FAILURE = 128 };

// In the units of an alignment's gain: a pointer, and each end that leaves novel bases.
enum { MATCH_COST = 170, LOOSE_END_COST = 80 };

typedef struct {
  uint32_t start;  // in the read
  Locus locus;
  Alignment alignment;
  int bonus;            // for a place that is cheap to name
  const Indel *indels;  // counted from `start`
  bool clean_start;
  bool foreign;  // too unlike the contig to be the same locus: another copy of a repeat, say
} Match;

typedef struct {
  SeedIndex index;
  Aligner aligner;
  bool searches_contigs;
  int tries, patience;
  int copies;  // of one seed in the index: a repeat's later copies are found by the seeds where they differ
  float mismatch_rate;  // of recent matches
  Buffer indels[2], reversed;
  int spare_indels;
  // The current read:
  const uint8_t *bases, *scores;
  uint32_t offset, length;
  uint32_t unscanned;  // the reference has no match with a seed that starts earlier
  const Seed *unfetched, *unsearched, *unindexed;
} Matcher;

static void matcher_init(Matcher *matcher, Pool *pool, const Contigs *contigs, const DnaOptions *options) {
  seed_index_init(&matcher->index, pool, options->contig_bits, options->seed_spacing);
  matcher->aligner = (Aligner){.contigs = contigs, .pool = pool};
  matcher->searches_contigs = options->tries && !options->relative;
  matcher->tries = options->tries;
  matcher->patience = options->patience;
  matcher->copies = MIN(options->tries / 16 + 1, SEED_WAYS);
  matcher->mismatch_rate = 0.01f;
}

static void matcher_begin_chunk(Matcher *matcher, const Reads *reads) {
  const Buffer *bases = &reads->bases;
  find_seeds(&matcher->index, matcher->aligner.pool, bases->data, matcher->searches_contigs ? bases->size : 0,
             bases->size < 64 * reads->count);
  matcher->unfetched = matcher->unsearched = matcher->unindexed = (const Seed *)matcher->index.seeds.data;
}

INLINE void matcher_begin_read(Matcher *matcher, const Reads *reads, uint32_t offset, uint32_t length) {
  matcher->bases = reads->bases.data + offset;
  matcher->scores = reads->fasta ? NULL : reads->scores.data + offset;
  matcher->offset = offset;
  matcher->length = length;
  matcher->unscanned = 0;
  matcher->reversed.size = 0;
  // Short-read instruments make hardly any indels; long-read ones make little else.
  matcher->aligner.indel_cost = length > LONG_READ ? 1 : 2;
  // With more than 4 edits in one break, a short read passes for its relative, which is then never stored.
  int patience = matcher->patience;
  matcher->aligner.patience = length > LONG_READ ? patience : MIN(patience / 4, 4);
}

INLINE const uint8_t *scores_from(const Matcher *matcher, uint32_t start) {
  return matcher->scores ? matcher->scores + start : NULL;
}

// The reverse complement of the read's bases before `end`.
static const uint8_t *read_backwards(Matcher *matcher, uint32_t end) {
  uint32_t length = matcher->length;
  if (!matcher->reversed.size) {
    uint8_t *restrict reversed = buffer_resize(matcher->aligner.pool, &matcher->reversed, length);
    const uint8_t *last = matcher->bases + length - 1;
    for (size_t i = 0; i < length; i++) reversed[i] = *(last - i) ^ 3;
  }
  return matcher->reversed.data + length - end;
}

INLINE uint32_t match_end(const Match *match) { return match->start + match->alignment.bases; }

// Extends backwards to find the start, then aligns forwards from there, as the decoder will walk.
static void try_candidate(Matcher *matcher, uint32_t from, uint32_t anchor, Locus locus, int bonus,
                          Match *best) {
  Aligner *aligner = &matcher->aligner;
  const uint8_t *backwards = read_backwards(matcher, anchor + 1);
  Alignment back = align(aligner, backwards, NULL, MIN(anchor + 1 - from, HORIZON), locus ^ 1, NULL);
  if (!back.bases || !back.sites) return;
  Match match = {.start = anchor + 1 - back.bases, .bonus = bonus, .clean_start = back.clean_end};
  match.locus = locus & IN_REFERENCE ? locus_moved(locus, 1 - (int64_t)back.sites)
                                     : contig_walk(aligner->contigs, locus ^ 1, back.sites - 1) ^ 1;
  if (match.start == best->start && match.locus == best->locus) return;
  Buffer *indels = &matcher->indels[matcher->spare_indels];
  uint32_t size = MIN(matcher->length, anchor + HORIZON) - match.start;
  match.alignment = align(aligner, matcher->bases + match.start, scores_from(matcher, match.start), size,
                          match.locus, indels);
  match.indels = (const Indel *)indels->data;

  int64_t to_beat = MATCH_COST + ((match.start > from) + (match.alignment.bases < size)) * LOOSE_END_COST;
  bool other_kind = (best->locus ^ locus) & IN_REFERENCE;
  if (best->locus != NOWHERE &&
      !(other_kind && match.start + MIN(match.alignment.bases, HORIZON / 2) <= best->start)) {
    // What starts later leaves bases uncovered, while what ends sooner can be followed by another match.
    int64_t later = MAX((int64_t)match.start - best->start, 0);
    to_beat = best->alignment.gain + best->bonus + later * best->alignment.gain / best->alignment.bases;
  }
  if (match.alignment.gain + bonus <= to_beat) return;
  *best = match;
  matcher->spare_indels ^= 1;
}

// Whether a site lies on the course of `match`, give or take its indels.
INLINE bool on_course(const Match *match, uint32_t base, Locus locus) {
  uint64_t slack = 2 * match->alignment.indels,
           off = locus_moved(match->locus, (int64_t)base - match->start) - locus + slack;
  return match->locus != NOWHERE && off % 2 == 0 && off <= 2 * slack;
}

INLINE bool is_good_enough(const Matcher *matcher, const Match *match) {
  return match_end(match) == matcher->length &&
         match->alignment.sure_mismatches <= matcher->mismatch_rate * match->alignment.bases;
}

static void finish_match(Matcher *matcher, Match *match) {
  if (match->alignment.bases > HORIZON / 2 && match_end(match) < matcher->length) {
    Buffer *indels = &matcher->indels[0];
    match->alignment =
        align(&matcher->aligner, matcher->bases + match->start, scores_from(matcher, match->start),
              matcher->length - match->start, match->locus, indels);
    match->indels = (const Indel *)indels->data;
  }
  // Real overlaps run to an end of the read or of the contig, so one that stops short is suspect already.
  float sure_mismatches = match->alignment.sure_mismatches, rate = matcher->mismatch_rate,
        usual = rate * match->alignment.bases;
  match->foreign =
      sure_mismatches > (match->clean_start && match->alignment.clean_end ? 2.f + 2.5f * usual : usual);
  matcher->mismatch_rate +=
      (MIN(sure_mismatches / match->alignment.bases, 2.f * rate + 0.01f) - rate) * 0.01f + 1e-9f;
}

// Fetches the buckets of seeds far ahead of `seed`, and the sites that the buckets of nearer ones name.
INLINE void prefetch_candidates(Matcher *matcher, const Seed *seed) {
  enum { AHEAD = 16 };
  for (; matcher->unfetched < seed + AHEAD; matcher->unfetched++) {
    __builtin_prefetch(bucket_of(&matcher->index, matcher->unfetched[AHEAD].hash));
    uint32_t hash = matcher->unfetched->hash;
    const Bucket *bucket = bucket_of(&matcher->index, hash);
    Cursor cursor = NOWHERE;
    FOR_EACH (way, SEED_WAYS) cursor |= bucket->ways[way].cursor & -(bucket->ways[way].hash == hash);
    const Site *site = matcher->aligner.contigs->sites + cursor / 2;
    FOR_EACH (line, 3) __builtin_prefetch(site + (line - 1) * SPAN_SITES);
  }
}

// The first good match that starts at `from` or later, or else `best`.
INLINE Match find_in_contigs(Matcher *matcher, uint32_t from, Match best) {
  const Seed *seed = matcher->unsearched;
  while (seed_start(*seed) < matcher->offset + from) seed++;
  matcher->unsearched = seed;
  uint32_t end = matcher->offset + (best.locus == NOWHERE ? matcher->length : match_end(&best));
  uint32_t failures = 0;
  for (int tries = 0; seed_start(*seed) + SEED_SIZE <= end && tries < matcher->tries; seed++) {
    prefetch_candidates(matcher, seed);
    const Bucket *bucket = bucket_of(&matcher->index, seed->hash);
    if (LIKELY(!seed_copies(&matcher->index, seed->hash))) continue;
    uint32_t anchor = seed_anchor(*seed) - matcher->offset;
    // A short motif that recurs everywhere gives seed after seed that leads nowhere.
    if (failures > 2 * matcher->tries + (anchor - from) / BASES_PER_FAILURE) continue;
    for (int way = 0, tried = 0; way < SEED_WAYS && tried < matcher->tries && tries < matcher->tries; way++) {
      Cursor cursor = bucket->ways[way].cursor ^ (seed->place & 1);
      if (bucket->ways[way].hash != seed->hash || cursor / 2 == NOWHERE || on_course(&best, anchor, cursor))
        continue;
      try_candidate(matcher, from, anchor, cursor, 0, &best);
      tried++;
      failures += best.locus == NOWHERE;
      if (best.locus == NOWHERE) continue;
      tries = is_good_enough(matcher, &best) ? matcher->tries : tries + 1;
      end = matcher->offset + match_end(&best);
    }
  }
  if (best.locus == NOWHERE) matcher->unsearched = seed;
  return best;
}

// The read's bases from `start` to `end` have been stored at `cursor`.
INLINE void matcher_index(Matcher *matcher, uint32_t start, uint32_t end, Cursor cursor) {
  const Seed *seed = matcher->unindexed;
  uint32_t offset = matcher->offset;
  while (seed_start(*seed) < offset || seed_start(*seed) + SEED_SIZE <= offset + start) seed++;
  matcher->unindexed = seed;
  for (; seed_start(*seed) < offset + end && seed_start(*seed) + SEED_SIZE <= offset + matcher->length;
       seed++) {
    uint32_t into = seed_anchor(*seed) - offset - start;
    if (into >= end - start || seed_copies(&matcher->index, seed->hash) >= matcher->copies) continue;
    seed_insert(&matcher->index, seed->hash, moved(cursor, into) ^ (seed->place & 1));
    matcher->index.inserted++;
  }
}
