// The reference as sites that reads can walk along and vote on, so that a variant is dear only once.
// The sites are a cache, in which a position has one place, and are fetched a page at a time.
#pragma once

#include "reference.h"

enum { PAGE_SITES = 64 };

typedef struct {
  Contigs sites;  // one piece
  const Reference *reference;
  uint32_t *pages;  // for each place: which page is there, plus 1
  uint32_t mask;
  uint32_t lap;  // the position that the first site stands for in the current walk
} ReferenceSites;

static void reference_sites_init(ReferenceSites *cache, Pool *pool, const Reference *reference,
                                 int most_bits) {
  uint32_t size = 1u << MIN(bit_length(reference->size + REFERENCE_MARGIN), most_bits);
  *cache = (ReferenceSites){.reference = reference, .mask = size - 1};
  contigs_init(&cache->sites, pool, size);
  cache->sites.size += size;
  cache->pages = pool_table(pool, size / PAGE_SITES * sizeof(uint32_t));
}

// Says that about `count` reads are about to walk.
static inline void reference_sites_expect(ReferenceSites *cache, size_t count) {
  if (count > cache->mask >> 15) table_fills(cache->sites.sites, cache->mask * sizeof(Site));
}

// Starts a walk. It stops at the end of the cache, as at the end of a contig.
INLINE Cursor enter_reference(ReferenceSites *cache, Locus locus) {
  cache->lap = position_of(locus) & ~cache->mask;
  return ((position_of(locus) & cache->mask) + CONTIG_MARGIN) * 2 + (locus & 1);
}

INLINE Locus leave_reference(const ReferenceSites *cache, Cursor cursor) {
  return reference_locus(cache->lap + cursor / 2 - CONTIG_MARGIN, cursor & 1);
}

OUTLINE void fetch_page(ReferenceSites *cache, uint32_t first) {
  uint8_t bases[PAGE_SITES] = {0};
  uint32_t position = cache->lap + first;
  if (position < REFERENCE_MARGIN + cache->reference->size)
    FOR_EACH (i, PAGE_SITES / WORD_BASES)
      unpack_word(cache->reference->words[position / WORD_BASES + i], bases + i * WORD_BASES);
  Site *sites = cache->sites.sites + CONTIG_MARGIN + first;
  FOR_EACH (i, PAGE_SITES) sites[i] = bases[i];
  if (!first) sites[0] |= SITE_FIRST;
  if (first + PAGE_SITES > cache->mask) sites[PAGE_SITES - 1] |= SITE_LAST;
  cache->pages[first / PAGE_SITES] = position / PAGE_SITES + 1;
}

// Makes sure of the span at `cursor`, and of the site after it.
INLINE void fetch_span(ReferenceSites *cache, Cursor cursor) {
  FOR_EACH (end, 2) {
    uint32_t first =
        (cursor / 2 - CONTIG_MARGIN + end * (cursor & 1 ? -SPAN_SITES : SPAN_SITES)) & -PAGE_SITES;
    if (first <= cache->mask && cache->pages[first / PAGE_SITES] != (cache->lap + first) / PAGE_SITES + 1)
      fetch_page(cache, first);
  }
}
