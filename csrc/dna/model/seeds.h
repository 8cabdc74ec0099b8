// The encoder's index of the contigs, by a sample of their 16-mers, the seeds. A 16-mer is sampled by its own
// letters, and alike on both strands, so that every read that has it looks in the same place. The index is a
// hash table that keeps the latest four entries of each bucket.
//
//   seed_spacing  One 16-mer in so many is a seed. Fewer seeds are faster, and miss short overlaps.
#pragma once

#include "contigs.h"

enum { SEED_SIZE = 16, SEED_WAYS = 4 };

typedef struct {
  uint32_t hash;   // of the lesser of the 16-mer and its reverse complement
  uint32_t place;  // twice its position among the chunk's bases, plus 1 if the reverse is the lesser
} Seed;

typedef struct {
  struct {
    uint32_t hash;
    Cursor cursor;  // of the lesser strand's first base
  } ways[SEED_WAYS];
} Bucket;

typedef struct {
  Bucket *buckets;
  int bits, max_bits;
  uint8_t sample_mask;
  size_t inserted;
  Buffer seeds;  // of the current chunk
} SeedIndex;

static inline void seed_index_init(SeedIndex *index, Pool *pool, int contig_bits, int spacing) {
  index->sample_mask = spacing - 1;
  index->max_bits = MAX(contig_bits - bit_length(spacing * SEED_WAYS - 1), 1);
  index->bits = 1;
  index->buckets = pool_table(pool, sizeof(Bucket) << index->max_bits);
}

static inline void seed_index_clear(SeedIndex *index) {
  memset(index->buckets, 0, sizeof(Bucket) << index->bits);
  index->inserted = 0;
}

INLINE Bucket *bucket_of(const SeedIndex *index, uint32_t hash) {
  return &index->buckets[hash >> (32 - index->bits)];
}

INLINE uint32_t seed_start(Seed seed) { return seed.place / 2; }

// The base that the index's cursor stands for.
INLINE uint32_t seed_anchor(Seed seed) { return seed.place / 2 + (seed.place & 1) * (SEED_SIZE - 1); }

INLINE int seed_copies(const SeedIndex *index, uint32_t hash) {
  int copies = 0;
  FOR_EACH (way, SEED_WAYS) copies += bucket_of(index, hash)->ways[way].hash == hash;
  return copies;
}

INLINE void seed_insert(SeedIndex *index, uint32_t hash, Cursor cursor) {
  Bucket *bucket = bucket_of(index, hash), old = *bucket;
  memcpy(bucket->ways + 1, old.ways, sizeof old - sizeof *old.ways);
  bucket->ways[0].hash = hash;
  bucket->ways[0].cursor = cursor;
}

// Grows in place, from the top down, because a bucket's entries only move up.
static void seed_index_expect(SeedIndex *index, size_t more) {
  int old_bits = index->bits, wanted = bit_length((index->inserted + more) / 2);
  if (wanted <= old_bits || old_bits == index->max_bits) return;
  index->bits = MIN(wanted, index->max_bits);
  table_fills(index->buckets, sizeof(Bucket) << index->bits);
  for (size_t i = (size_t)1 << old_bits; i--;) {
    Bucket old = index->buckets[i];
    index->buckets[i] = (Bucket){0};
    for (int way = SEED_WAYS; way--;) {
      if (old.ways[way].cursor != NOWHERE) seed_insert(index, old.ways[way].hash, old.ways[way].cursor);
    }
  }
}

// Lists the seeds of `bases`, which has slack, and after them some that lie past every read.
static void find_seeds(SeedIndex *index, Pool *pool, const uint8_t *bases, uint32_t count, bool short_reads) {
  enum { BATCH = 1024, PAST_THE_END = 64 };
  // A short read must still have a seed or two. A sparser sample is a part of a denser one.
  uint8_t sample_mask = index->sample_mask & (short_reads ? 15 : 255);
  index->seeds.size = 0;
  for (uint32_t start = 0; start < count; start += BATCH) {
    // A byte holds every fourth base, so that four bytes in a row hold a 16-mer, in shuffled order.
    uint8_t forward[BATCH + VECTOR_BYTES], reverse[BATCH + VECTOR_BYTES];
    uint32_t size = MIN(BATCH, count - start);
    for (uint32_t at = 0; at < size + VECTOR_BYTES && at <= BATCH; at += VECTOR_BYTES) {
      Words b[4];
      FOR_EACH (i, 4) b[i] = (Words)load_bytes(bases + start + at + 4 * i);
      store_bytes(forward + at, (Bytes)(b[0] | b[1] << 2 | b[2] << 4 | b[3] << 6));
      store_bytes(reverse + at, (Bytes) ~(b[3] | b[2] << 2 | b[1] << 4 | b[0] << 6));
    }
    uint32_t found = 0;
    Seed *seeds =
        (Seed *)((uint8_t *)buffer_reserve(pool, &index->seeds, index->seeds.size + BATCH * sizeof(Seed)) +
                 index->seeds.size);
    for (uint32_t at = 0; at < size; at += VECTOR_BYTES) {
      Bytes a = load_bytes(forward + at + 1), b = load_bytes(reverse + at + 2);
      Bytes mixed = (a ^ a >> 3) + (a >> 5) + (b ^ b >> 3) + (b >> 5);
      for (uint64_t hits = byte_bits((Bytes)((mixed & sample_mask) == 0)); hits; hits &= hits - 1) {
        uint32_t i = at + __builtin_ctzll(hits), one, other;
        if (i >= size) break;
        memcpy(&one, forward + i, 4);
        memcpy(&other, reverse + i, 4);
        other = __builtin_bswap32(other);
        seeds[found++] = (Seed){hash_pair(0, MIN(one, other)) * 0x85EBCA6Bu, (start + i) * 2 + (other < one)};
      }
    }
    index->seeds.size += found * sizeof(Seed);
  }
  seed_index_expect(index, index->seeds.size / sizeof(Seed));
  FOR_EACH (i, PAST_THE_END) buffer_append(pool, &index->seeds, &(Seed){0, UINT32_MAX}, sizeof(Seed));
}
