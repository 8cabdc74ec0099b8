// The encoder's search for the next stretch of a read that the reference holds.
#pragma once

#include "matcher.h"

// In the units of an alignment's gain: what a place saves by lying near the last.
enum { NEAR_GAIN = 80, NEARBY = 1 << 13 };

INLINE bool is_nearby(Locus locus, Locus origin) {
  return position_of(locus) - position_of(origin) + NEARBY < 2u * NEARBY;
}

// Fetches the buckets of the first seeds of a later read. Most reads need no more.
INLINE void prefetch_reference(const Reference *reference, const uint8_t *bases, uint32_t length) {
  Kmer kmer = {0};
  for (uint32_t at = 0, wanted = 2; at < length && wanted; at++) {
    uint64_t hash = kmer_roll(&kmer, bases[at]);
    if (LIKELY(!is_sampled(reference, hash)) || at + 1 < KMER_SIZE) continue;
    __builtin_prefetch(kmer_bucket(reference, hash));
    wanted--;
  }
}

// The first good match that starts at `from` or later. Of equal matches it takes one near `origin`.
static Match find_in_reference(Matcher *matcher, uint32_t from, Locus origin) {
  const Reference *reference = matcher->aligner.reference;
  Match best = {0};
  Kmer kmer = {0};
  uint32_t end = matcher->length, failures = 0, first = MAX(from, matcher->unscanned), at = first;
  uint32_t most = matcher->tries + 8, tries = 0;
  while (at < end && tries < most) {
    uint64_t hash = kmer_roll(&kmer, matcher->bases[at++] & BASE_CODE);
    if (LIKELY(!is_sampled(reference, hash)) || at - first < KMER_SIZE) continue;
    if (failures > 2 * most + (at - first) / BASES_PER_FAILURE) continue;
    const KmerBucket *bucket = kmer_bucket(reference, hash);
    uint32_t anchor = at - KMER_SIZE;
    int copies = 0;
    FOR_EACH (way, MIN(bucket->count, KMER_WAYS)) {
      if (bucket->checks[way] != check_of(hash)) continue;
      Locus locus = confirm_kmer(reference, bucket->starts[way], kmer);
      copies += locus != NOWHERE;
      if (locus == NOWHERE || on_course(&best, anchor, locus)) continue;
      try_candidate(matcher, from, anchor, locus, is_nearby(locus, origin) * NEAR_GAIN, &best);
      failures += best.locus == NOWHERE;
    }
    if (!copies || best.locus == NOWHERE) continue;
    // A repeat's seed may have more copies than are indexed, so the search goes on to a seed of its own.
    uint32_t edits = best.alignment.edits, size = best.alignment.bases;
    bool whole = best.start == from && match_end(&best) == matcher->length;
    tries = whole && (!edits || (copies == 1 && edits <= size / 32)) ? most : tries + 1;
    end = MIN(match_end(&best) + LONG_READ / 2, matcher->length);  // it may be another copy, which ends early
  }
  matcher->unscanned = best.locus == NOWHERE ? at : best.start;
  return best;
}
