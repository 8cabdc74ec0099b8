// What the reads so far have shown of the genome: each stretch once, with its errors voted out.
//
// Only novel bases are stored, each in a site that also notes how later reads agreed with it. They form
// pieces, and each end of a piece links to where a read went on from it. A walk along the links reads a
// contig, although its pieces came in any order. So the store grows with the genome and not with the
// coverage, and a place in it is cheap to name.
//
//   contig_bits  The store has 2^n sites. It is emptied when the next chunk might not fit.
#pragma once

#include "common/memory.h"
#include "common/vector.h"

// A stored base, and what reads have made of it.
typedef uint16_t Site;
enum {
  SITE_BASE = 3,
  SITE_LAST = 1 << 2,  // of its piece
  SITE_FIRST = 1 << 3,
  SITE_VISITS_SHIFT = 4,   // 2 bits, which saturate
  SITE_HISTORY_SHIFT = 6,  // 4 bits: which of the latest visits made an edit
  SITE_EDIT_SHIFT = 10,    // 3 bits: the latest edit
  SITE_STRAND_SHIFT = 13,  // the strand that it was made on
};

// Twice a site's index, plus 1 for the reverse strand.
typedef uint32_t Cursor;
enum { NOWHERE = 0 };

// A piece is its sites, between two links of LINK_SITES each. Vectors may read into the margins.
enum { LINK_SITES = sizeof(Cursor) / sizeof(Site), CONTIG_MARGIN = 64 };

// Sites are read a span at a time.
enum {
  SPAN_SITES = 32,
  VECTOR_SITES = VECTOR_BYTES / sizeof(Site),
  SPAN_VECTORS = SPAN_SITES / VECTOR_SITES
};

typedef struct {
  Site *sites;
  uint32_t size, capacity;
} Contigs;

static inline void contigs_clear(Contigs *contigs) { contigs->size = CONTIG_MARGIN; }

static inline void contigs_init(Contigs *contigs, Pool *pool, uint32_t capacity) {
  contigs->sites = pool_table(pool, ((size_t)capacity + 2 * CONTIG_MARGIN) * sizeof(Site));
  contigs->capacity = capacity;
  contigs_clear(contigs);
}

INLINE Site *site_at(const Contigs *contigs, Cursor cursor) {
  require(cursor / 2 - CONTIG_MARGIN < contigs->size - CONTIG_MARGIN);
  return &contigs->sites[cursor / 2];
}

INLINE Site end_flag(Cursor cursor) { return SITE_LAST << (cursor & 1); }
INLINE Cursor moved(Cursor cursor, uint32_t steps) { return cursor + 2 * steps * (1 - 2 * (cursor & 1)); }
INLINE Site *link_of(Site *end, Cursor cursor) { return end + 1 - (cursor & 1) * (LINK_SITES + 1); }

// The cursor after this one, or NOWHERE at the end of a contig.
INLINE Cursor successor(const Contigs *contigs, Cursor cursor) {
  Site *site = site_at(contigs, cursor);
  if (LIKELY(!(*site & end_flag(cursor)))) return moved(cursor, 1);
  memcpy(&cursor, link_of(site, cursor), sizeof cursor);
  return cursor;
}

// A read went from one site straight to another. Whichever of them ends a piece remembers that.
static void contigs_join(Contigs *contigs, Cursor from, Cursor to) {
  if (from == NOWHERE) return;
  FOR_EACH (side, 2) {
    Site *site = site_at(contigs, from);
    if (*site & end_flag(from)) memcpy(link_of(site, from), &to, sizeof to);
    Cursor back = from ^ 1;
    from = to ^ 1;
    to = back;
  }
}

// Returns the cursor of the new piece's first base, or NOWHERE if the store is full. `bases` has slack.
static Cursor contigs_append(Contigs *contigs, const uint8_t *bases, uint32_t count) {
  if (contigs->size + count + 2 * LINK_SITES > contigs->capacity) return NOWHERE;
  Site *sites = contigs->sites + contigs->size + LINK_SITES;
  for (uint32_t i = 0; i < count; i += VECTOR_SITES) {
    HalfBytes span;
    memcpy(&span, bases + i, sizeof span);
    store_bytes(sites + i, (Bytes)(__builtin_convertvector(span, Shorts) & SITE_BASE));
  }
  memset(sites - LINK_SITES, 0, sizeof(Cursor));
  memset(sites + count, 0, sizeof(Cursor));
  sites[0] |= SITE_FIRST;
  sites[count - 1] |= SITE_LAST;
  contigs->size += count + 2 * LINK_SITES;
  return (sites - contigs->sites) * 2;
}

// The SPAN_SITES sites that a walk from `cursor` meets if their piece goes on, in the order of memory.
INLINE Site *span_at(const Contigs *contigs, Cursor cursor) {
  return site_at(contigs, cursor) - (cursor & 1) * (SPAN_SITES - 1);
}

// How many sites of a span come before the first with one of `flags`.
INLINE uint32_t sites_before(const Site *span, bool reverse, Site flags) {
  uint64_t found = 0;
  FOR_EACH (i, SPAN_VECTORS) {
    Shorts sites = (Shorts)load_bytes(span + i * VECTOR_SITES);
    found |= byte_bits((Bytes)((sites & (int16_t)flags) != 0)) << i * VECTOR_BYTES;
  }
  // With no branch on the strand, which nothing predicts.
  uint32_t forwards = found ? __builtin_ctzll(found) : 64, backwards = __builtin_clzll(found | 1) + !found;
  return (forwards ^ ((forwards ^ backwards) & -reverse)) / 2;
}

// How many sites of its span lie in the piece of `cursor`.
INLINE uint32_t span_size(const Site *span, Cursor cursor) {
  uint32_t before_end = sites_before(span, cursor & 1, end_flag(cursor));
  return before_end + (before_end < SPAN_SITES);
}

// One vector of a span's bases, as the walk meets them.
INLINE Shorts bases_met(const Site *span, bool reverse, int vector) {
  Shorts sites = (Shorts)load_bytes(span + (reverse ? SPAN_VECTORS - 1 - vector : vector) * VECTOR_SITES);
  return (Shorts)choose(ints(-reverse), (Ints)~shorts_reversed(sites), (Ints)sites) & SITE_BASE;
}

// Writes all of a span's bases, with `marks`.
INLINE void span_bases(const Site *span, bool reverse, uint8_t *bases, uint8_t marks) {
  FOR_EACH (i, SPAN_VECTORS) {
    HalfBytes codes = __builtin_convertvector(bases_met(span, reverse, i), HalfBytes) | marks;
    memcpy(bases + i * VECTOR_SITES, &codes, sizeof codes);
  }
}

// The cursor `steps` further along the contig, or NOWHERE.
static Cursor contig_walk(const Contigs *contigs, Cursor cursor, uint32_t steps) {
  while (steps && cursor != NOWHERE) {
    uint32_t span = span_size(span_at(contigs, cursor), cursor);
    span = MIN(span, steps);
    cursor = successor(contigs, moved(cursor, span - 1));
    steps -= span;
  }
  return cursor;
}

// How many steps lead from one cursor to another, or `reach` if it is not that near.
static uint32_t contig_distance(const Contigs *contigs, Cursor from, Cursor to, uint32_t reach) {
  for (uint32_t steps = 0; steps < reach && from != NOWHERE;) {
    uint32_t span = span_size(span_at(contigs, from), from), ahead = from & 1 ? from - to : to - from;
    if (ahead % 2 == 0 && ahead / 2 < span) return MIN(steps + ahead / 2, reach);
    from = successor(contigs, moved(from, span - 1));
    steps += span;
  }
  return reach;
}
