// What happened at a node in a context, as one byte: counts of zeros and ones that favour the latest, and
// the last bit. Counts alone cannot tell a stable context from a changing one; a map learns what each means.
#pragma once

#include "common/vector.h"
#include "shape.h"

// Keeps a loop from becoming gathers and inserts, which are slower than going through memory.
#define KEEP_SCALAR() __asm__("")

// State 0 has seen nothing, and later states have mostly seen more.
typedef struct {
  uint8_t next[2][256];
  uint8_t counts[256][2];
} States;

INLINE bool counts_fit(int a, int b) {
  static const uint8_t MOST[] = {26, 20, 16, 12, 7, 6};  // of the larger count, by the smaller
  return MIN(a, b) < (int)sizeof MOST && MAX(a, b) <= MOST[MIN(a, b)];
}

static void states_init(States *states) {
  uint8_t named[32][32][2] = {0};
  for (int state = 0, count = 1; state < count; state++)
    FOR_EACH (bit, 2) {
      int same = states->counts[state][bit] + 1, other = states->counts[state][!bit];
      if (!counts_fit(same, other) && same > other && other > 1) {  // both shrink, and keep their ratio
        same = (same * (other - 1) + other / 2) / other;
        other--;
      }
      while (!counts_fit(same, other)) same > other ? same-- : other--;
      uint8_t *name = &named[same][other][bit];
      if (!*name) {
        states->counts[count][bit] = same;
        states->counts[count][!bit] = other;
        *name = count++;
      }
      states->next[bit][state] = *name;
    }
}

// One cache line. A slot has the states of one step's nodes in one context, from index 1.
enum { WAYS = 3 };
typedef struct {
  uint32_t hashes[WAYS + 1];
  uint8_t slots[WAYS][16];
} Bucket;

typedef struct {
  Table buckets;
  size_t used;
} SlotTable;

INLINE Bucket *bucket_of(const SlotTable *table, uint32_t hash) {
  return table_entry(&table->buckets, hash, sizeof(Bucket));
}

// A new context takes the slot that has seen least. No branch depends on a bucket, which may be far away, and
// all are read before any is written, so that no read waits for another.
INLINE void find_slots(SlotTable *table, const uint32_t *hashes, uint8_t **slots, int count) {
  const Table buckets = table->buckets;
  uint32_t choices[MOST_CONTEXTS], used = 0;
  FOR_EACH (i, count) {
    const Bucket *bucket = table_entry(&buckets, hashes[i], sizeof(Bucket));
    uint32_t best = UINT32_MAX;
    FOR_EACH (way, WAYS) {
      uint32_t worth = ((bucket->slots[way][1] + 1) << 2 & -(bucket->hashes[way] != hashes[i])) | way;
      best = MIN(best, worth);
    }
    choices[i] = best;
    KEEP_SCALAR();
  }
  FOR_EACH (i, count) {
    Bucket *bucket = table_entry(&buckets, hashes[i], sizeof(Bucket));
    uint8_t *slot = slots[i] = bucket->slots[choices[i] & 3];
    uint64_t kept = -(uint64_t)(choices[i] < 4), states[2] = {load64(slot) & kept, load64(slot + 8) & kept};
    memcpy(slot, states, sizeof states);
    bucket->hashes[choices[i] & 3] = hashes[i];
    used += choices[i] >= 4;
  }
  table->used += used;
}

// Doubles the table when it is filling up. Of a slot's two copies, it frees the one that no hash leads to.
INLINE void slots_make_room(SlotTable *table) {
  size_t count = table->buckets.size / sizeof(Bucket);
  if (LIKELY(table->used < count * 3 / 2) || table->buckets.size == table->buckets.most) return;
  table_double(&table->buckets);
  Bucket *buckets = (Bucket *)table->buckets.data;
  for (size_t i = 0; i < count; i++)
    FOR_EACH (way, WAYS) {
      Bucket *stale = &buckets[i + (~buckets[i].hashes[way] & count)];
      stale->hashes[way] = stale->slots[way][1] = 0;
    }
}
