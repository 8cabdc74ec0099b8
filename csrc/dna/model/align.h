// The encoder's alignment of a read with a contig or the reference, from a given start for as long as it
// saves bits.
//
// It follows the exact match, and at each mismatch searches outwards for the fewest edits after which the two
// agree again for several bases. So its time goes with the errors, not with the length. Each matching base
// gains and each edit loses, and the alignment ends where the sum was highest.
//
//   patience    The most edits that are tried in order to get past one mismatch.
//   indel_cost  How many substitutions an insertion or a deletion counts as.
#pragma once

#include "reference.h"

// Savings in quarter bits, against coding the bases as novel.
enum { MATCH_GAIN = 7, EDIT_LOSS = 16, CLEAN_END_GAIN = 44, GIVE_UP_LOSS = 240 };
enum { MAX_PATIENCE = 40, SURE_SCORE = '!' + 20 };

// Before the read's base at `at`, a site is skipped; or else that base is inserted.
typedef struct {
  uint32_t at;
  bool inserts;
} Indel;

typedef struct {
  uint32_t bases, sites, edits, indels;
  uint32_t sure_mismatches;  // breaks at bases that the instrument was sure of
  int32_t gain;
  bool clean_end;  // it reached the end of the read or of the contig
} Alignment;

typedef struct {
  const Contigs *contigs;
  const Reference *reference;
  uint32_t lap_mask;  // a walk along the reference stops where these bits of its position wrap round
  Pool *pool;
  int patience;    // the most that one break may cost, in substitutions
  int indel_cost;  // likewise
  Buffer walked;   // the contig's bases, read as far as needed
  Locus next;
} Aligner;

OUTLINE void walk_reference(Aligner *aligner, uint8_t *to) {
  Locus locus = aligner->next;
  uint32_t position = position_of(locus), last = REFERENCE_MARGIN + aligner->reference->size - 1;
  int direction = locus & 1 ? -1 : 1;
  FOR_EACH (i, SPAN_SITES / WORD_BASES) {
    uint32_t word =
        bases_along(packed_bases(aligner->reference), position + i * WORD_BASES * direction, direction);
    unpack_word(word, to + i * WORD_BASES);
  }
  uint32_t further = locus & 1 ? MIN(position & aligner->lap_mask, position - REFERENCE_MARGIN)
                               : MIN(~position & aligner->lap_mask, last - position);
  aligner->walked.size += MIN(further + 1, SPAN_SITES);
  aligner->next = further < SPAN_SITES ? NOWHERE : locus_moved(locus, SPAN_SITES);
}

INLINE void walk_to(Aligner *aligner, uint32_t sites) {
  Buffer *walked = &aligner->walked;
  while (walked->size < sites && aligner->next != NOWHERE) {
    uint8_t *to = (uint8_t *)buffer_reserve(aligner->pool, walked, walked->size) + walked->size;
    if (aligner->next & IN_REFERENCE) {
      walk_reference(aligner, to);
      continue;
    }
    const Site *sites = span_at(aligner->contigs, aligner->next);
    uint32_t span = span_size(sites, aligner->next);
    span_bases(sites, aligner->next & 1, to, 0);
    walked->size += span;
    aligner->next = successor(aligner->contigs, moved(aligner->next, span - 1));
  }
}

// How many bases match from here on. `ends` tells whether the read or the contig ended there.
INLINE uint32_t slide(Aligner *aligner, const uint8_t *read, uint32_t size, uint32_t base, uint32_t site,
                      bool *ends) {
  for (uint32_t run = 0;; run += 8) {
    walk_to(aligner, site + run + 9);
    uint32_t most = MIN(size - base, aligner->walked.size - site);
    uint64_t differences =
        (load64(read + base + run) ^ load64(aligner->walked.data + site + run)) & 0x0303030303030303;
    if (differences || run + 8 >= most) {
      run += differences ? __builtin_ctzll(differences) / 8 : 8;
      *ends = run >= most;
      return MIN(run, most);
    }
  }
}

// Gets past the mismatch at the end of `here`, to the start of the next good run. This is the wavefront
// method: reach[cost][diagonal] is how far into the read that cost gets, where diagonal = sites - bases.
static bool get_in_step(Aligner *aligner, const uint8_t *read, uint32_t size, Alignment *here,
                        Buffer *indels) {
  enum { UNREACHED = -9, MIDDLE = MAX_PATIENCE + 2 };
  int32_t reach[MAX_PATIENCE + 1][2 * MIDDLE], entry[MAX_PATIENCE + 1][2 * MIDDLE];
  int8_t came_from[MAX_PATIENCE + 1][2 * MIDDLE];
  int gap = aligner->indel_cost, cost = 1, best = 0;
  int32_t start = here->bases, shift = here->sites - here->bases, best_run = 0;
  reach[0][MIDDLE] = start;
  for (; !best_run; cost++) {
    if (cost > aligner->patience) return false;
    int width = cost / gap, same_width = (cost - 1) / gap, side_width = width - 1;
    for (int k = -width; k <= width; k++) {
      int32_t base = abs(k) <= same_width ? reach[cost - 1][MIDDLE + k] + 1 : UNREACHED, from = 0;
      if (abs(k - 1) <= side_width && reach[cost - gap][MIDDLE + k - 1] > base)
        base = reach[cost - gap][MIDDLE + k - 1], from = -1;
      if (abs(k + 1) <= side_width && reach[cost - gap][MIDDLE + k + 1] >= base)
        base = reach[cost - gap][MIDDLE + k + 1] + 1, from = 1;
      reach[cost][MIDDLE + k] = UNREACHED;
      if (base < 0) continue;
      bool ends;
      int32_t run = slide(aligner, read, size, base, base + shift + k, &ends);
      entry[cost][MIDDLE + k] = base;
      came_from[cost][MIDDLE + k] = from;
      if (!ends) reach[cost][MIDDLE + k] = base + run;
      // More edits need more proof, and a tie goes to the substitution.
      int32_t merit = 2 * (run + ends * 3) + !k + 1;
      if ((ends || run >= (gap == 1 ? 6 + cost / 4 : 8)) && merit > best_run) best_run = merit, best = k;
    }
  }
  cost--;

  Indel path[MAX_PATIENCE];
  int count = 0;
  here->bases = entry[cost][MIDDLE + best];
  here->sites = here->bases + shift + best;
  int32_t matches = here->bases - start;
  for (int k = best; cost;) {
    int from = came_from[cost][MIDDLE + k];
    if (from) path[count++] = (Indel){entry[cost][MIDDLE + k] - (from > 0), from > 0};
    here->gain -= EDIT_LOSS * (from ? gap : 1);
    here->edits++;
    matches -= from >= 0;
    cost -= from ? gap : 1;
    k += from;
  }
  here->gain += matches * MATCH_GAIN;
  here->indels += count;
  while (indels && count) buffer_append(aligner->pool, indels, &path[--count], sizeof *path);
  return true;
}

// The alignment of the start of `read` that gains most. `read` has slack.
// `scores` and `indels` may be NULL.
static Alignment align(Aligner *aligner, const uint8_t *read, const uint8_t *scores, uint32_t size,
                       Locus start, Buffer *indels) {
  Alignment here = {0}, best = {0};
  aligner->walked.size = 0;
  aligner->next = start;
  if (indels) indels->size = 0;
  bool ends = !size || start == NOWHERE;
  while (!ends) {
    uint32_t run = slide(aligner, read, size, here.bases, here.sites, &ends);
    here.bases += run;
    here.sites += run;
    here.gain += run * MATCH_GAIN;
    here.clean_end = ends;
    if (here.gain + ends * CLEAN_END_GAIN > best.gain) best = here;
    if (!ends) here.sure_mismatches += !scores || scores[here.bases] >= SURE_SCORE;
    if (!ends && (here.gain < best.gain - GIVE_UP_LOSS || !get_in_step(aligner, read, size, &here, indels)))
      break;
  }
  return best;
}
