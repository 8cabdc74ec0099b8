// A reference genome: its packed bases, and the encoder's index of a sample of its 22-mers.
// Python owns both, and may have mapped them from a file, so a place from the index is checked.
#pragma once

#include "contigs.h"
#include "packed.h"

// Longer than a seed of the contigs, so that it is rare by chance in 4 Gbases.
enum { KMER_SIZE = 22, KMER_WAYS = 12, KMER_COPIES = 3 };

typedef struct {
  uint8_t count, unused[3], checks[KMER_WAYS];
  uint32_t starts[KMER_WAYS];
} KmerBucket;
_Static_assert(sizeof(KmerBucket) == REFERENCE_BUCKET_SIZE, "a bucket is one cache line");

// A cursor of the contigs, or IN_REFERENCE plus the like for a base of the reference.
typedef uint64_t Locus;
static const Locus IN_REFERENCE = 1ull << 40;

INLINE Locus reference_locus(uint32_t position, bool reverse) {
  return IN_REFERENCE + 2ull * position + reverse;
}
INLINE uint32_t position_of(Locus locus) { return locus / 2; }
INLINE Locus locus_moved(Locus locus, int64_t steps) { return locus + (locus & 1 ? -2 : 2) * steps; }
INLINE Packed packed_bases(const Reference *reference) { return (Packed){reference->words, UINT32_MAX}; }

INLINE bool within(const Reference *reference, Locus locus) {
  return locus - reference_locus(REFERENCE_MARGIN, false) < 2 * reference->size;
}

// The latest bases, on both strands.
typedef struct {
  uint64_t forward, reverse;
} Kmer;

// Takes the next base, and returns a hash that is the same on both strands.
INLINE uint64_t kmer_roll(Kmer *kmer, uint64_t base) {
  kmer->forward = (kmer->forward << 2 | base) & ((1ull << 2 * KMER_SIZE) - 1);
  kmer->reverse = kmer->reverse >> 2 | (base ^ 3) << (2 * KMER_SIZE - 2);
  return (MIN(kmer->forward, kmer->reverse) + 1) * 0x9E3779B97F4A7C15;
}

INLINE bool is_sampled(const Reference *reference, uint64_t hash) {
  return !(hash >> (64 - reference->spacing_bits));
}
INLINE uint8_t check_of(uint64_t hash) { return hash >> 20; }

INLINE KmerBucket *kmer_bucket(const Reference *reference, uint64_t hash) {
  return (KmerBucket *)reference->buckets + ((uint32_t)(hash >> 28) * reference->bucket_count >> 32);
}

// Where the first base of `kmer` lies, if the 22-mer at `start` is it or its reverse complement.
INLINE Locus confirm_kmer(const Reference *reference, uint32_t start, Kmer kmer) {
  if (start < REFERENCE_MARGIN || (uint64_t)start + KMER_SIZE > REFERENCE_MARGIN + reference->size)
    return NOWHERE;
  uint64_t found =
      bases_behind(packed_bases(reference), start + KMER_SIZE, 1) & ((1ull << 2 * KMER_SIZE) - 1);
  return found == kmer.forward   ? reference_locus(start, false)
         : found == kmer.reverse ? reference_locus(start + KMER_SIZE - 1, true)
                                 : NOWHERE;
}

// `codes` fills whole words.
static void pack_reference(Span codes, uint32_t *words) {
  for (size_t i = 0; i < codes.size / WORD_BASES; i++) words[i] = pack_word(codes.data + i * WORD_BASES);
}

// Fills buckets that start as zeros. A batch is listed first, so that its cache misses overlap.
static void index_reference(const Reference *given) {
  enum { BATCH = 1024 };
  Reference reference = *given;
  Kmer kmer = {0};
  for (uint64_t at = REFERENCE_MARGIN, end = at + reference.size; at < end;) {
    uint64_t hashes[BATCH];
    uint32_t starts[BATCH], count = 0;
    for (uint64_t stop = MIN(at + BATCH, end); at < stop;) {
      uint32_t word = reference.words[at / WORD_BASES];
      _Pragma("GCC unroll 16") FOR_EACH (i, WORD_BASES) {
        hashes[count] = kmer_roll(&kmer, word >> (30 - 2 * i) & 3);
        starts[count] = ++at - KMER_SIZE;
        count += is_sampled(&reference, hashes[count]);
      }
    }
    FOR_EACH (i, count) __builtin_prefetch(kmer_bucket(&reference, hashes[i]), 1);
    FOR_EACH (i, count) {
      KmerBucket *bucket = kmer_bucket(&reference, hashes[i]);
      int copies = 0;
      FOR_EACH (way, KMER_WAYS)
        copies += (way < bucket->count) & (bucket->checks[way] == check_of(hashes[i]));
      if (bucket->count == KMER_WAYS || copies >= KMER_COPIES) continue;
      bucket->checks[bucket->count] = check_of(hashes[i]);
      bucket->starts[bucket->count++] = starts[i];
    }
  }
}
