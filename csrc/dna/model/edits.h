// Codes a stretch of a read as a walk along a contig (contigs.h): runs of bases that agree with its sites,
// between edits. An edit substitutes, inserts or deletes a base, or leaves the contig.
//
// An edit is predicted from the read's latest edits, and from what earlier reads did at this site: true
// variants and an instrument's favourite mistakes come back, and chance errors do not. Sites that no read has
// lately edited are coded up to 32 at a time, with one flag. When two reads in a row make the same
// substitution, the site takes their base. A foreign match, which seems to be another copy of a repeat,
// leaves the sites as they are.
#pragma once

#include "common/adaptive.h"
#include "dna/parse/reads.h"
#include "matcher.h"
#include "reference_sites.h"

// 1 to 3 substitute the base that is the site's xor that number, which is the same on both strands.
enum { EDIT_NONE, EDIT_DELETE = 4, EDIT_INSERT, EDIT_LEAVE };

enum { SITE_HISTORY = 15 << SITE_HISTORY_SHIFT, SITE_VISITS = 3 << SITE_VISITS_SHIFT };
enum { READ_STATES = 2 * 8 * 2, SITE_STATES = 16 * 8, RUN_SIZES = 9 };

typedef struct {
  NodeTable nodes;
  Flag site_edited[READ_STATES / 4][SITE_STATES], run_edited[READ_STATES][4][RUN_SIZES], odd_offset[2];
  Trust offset_trust, kind_trust, base_trust;
} EditModel;

static void edits_init(EditModel *model, Pool *pool) { model->nodes = node_table(pool, 13); }

// A read on its way along a contig.
typedef struct {
  Cursor here, last;
  uint8_t *bases;
  uint32_t done, limit;
  uint64_t recent;  // a bit for each of the latest steps, set for an edit
  int last_edit;
  bool foreign;  // a foreign match has no vote
} ContigWalk;

INLINE int read_state(const ContigWalk *walk) {
  static const uint8_t DENSITY[] = {0, 1, 2, 3, 4, 4, 5, 5, 5, 6, 6, 6, 6, 6, 7};
  int count = __builtin_popcountll(walk->recent);
  return (walk->foreign * 8 + DENSITY[MIN(count, 14)]) * 2 + !!(walk->recent & 1);
}

INLINE int site_state(Site site, Cursor cursor) {
  bool substituted = (site >> SITE_EDIT_SHIFT & 7) < EDIT_DELETE,
       same_strand = !((site >> SITE_STRAND_SHIFT ^ cursor) & 1);
  return (site >> SITE_HISTORY_SHIFT & 15) * 8 + substituted * 4 + same_strand * 2 +
         ((site & SITE_VISITS) == SITE_VISITS);
}

// A vote for each of the `count` sites that a walk meets first in a span.
INLINE void confirm_sites(Site *span, bool reverse, uint32_t count) {
  FOR_EACH (i, SPAN_VECTORS) {
    Shorts sites = (Shorts)load_bytes(span + i * VECTOR_SITES);
    Shorts index = (Shorts)(LANE_INDEX.i[i] * 0x20002 + 0x10000);
    Shorts met = (index ^ (int16_t)(reverse * (SPAN_SITES - 1))) < (int16_t)count;
    Shorts voted = (sites & ~SITE_HISTORY) | ((sites & SITE_HISTORY) << 1 & SITE_HISTORY);
    voted += ((sites & SITE_VISITS) != SITE_VISITS) & (1 << SITE_VISITS_SHIFT);
    store_bytes(span + i * VECTOR_SITES, (Bytes)((voted & met) | (sites & ~met)));
  }
}

INLINE Site site_after_edit(Site site, Cursor cursor, int edit) {
  int history = site >> SITE_HISTORY_SHIFT & 15, visits = MIN((site >> SITE_VISITS_SHIFT & 3) + 1, 3);
  bool outvoted = edit < EDIT_DELETE && history & 1 && (site >> SITE_EDIT_SHIFT & 7) == edit;
  history = (history << 1 | 1) & 15;
  if (outvoted) {  // the earlier visits now count as the edits
    site ^= edit;
    history ^= visits < 3 ? 3 : 15;
  }
  return (site & (SITE_BASE | SITE_FIRST | SITE_LAST)) | visits << SITE_VISITS_SHIFT |
         history << SITE_HISTORY_SHIFT | edit << SITE_EDIT_SHIFT | (cursor & 1) << SITE_STRAND_SHIFT;
}

// How many of `count` bases, up to SPAN_SITES, agree with a span before one does not.
INLINE uint32_t agreeing(const uint8_t *bases, const Site *span, bool reverse, uint32_t count) {
  uint64_t differences = 0;
  FOR_EACH (i, SPAN_VECTORS) {
    HalfBytes own;
    memcpy(&own, bases + i * VECTOR_SITES, sizeof own);
    differences |= byte_bits((Bytes)(__builtin_convertvector(own, Shorts) != bases_met(span, reverse, i)))
                   << i * VECTOR_BYTES;
  }
  return MIN(differences ? __builtin_ctzll(differences) / 2u : SPAN_SITES, count);
}

// An encoder marks a walk's bases at its end, so that it does not read what it has just written.
INLINE void mark_copied(uint8_t *bases, uint32_t count) {
  for (uint32_t at = 0; at < count; at += VECTOR_BYTES) {
    Bytes within =
        (Bytes)((Bytes)(LANE_INDEX.u[0] * 0x04040404 + 0x03020100) < (uint8_t)MIN(count - at, VECTOR_BYTES));
    store_bytes(bases + at, load_bytes(bases + at) | (within & BASE_COPIED));
  }
}

// Codes how many sites pass without an edit, of a run in which none has a history, or of one site that
// has. An encoder allows `planned` at most. Returns whether an edit comes next.
INLINE bool code_run(EditModel *model, Coder *coder, Contigs *contigs, ContigWalk *walk, uint32_t planned,
                     bool decoding) {
  bool reverse = walk->here & 1;
  Site *span = span_at(contigs, walk->here), first = contigs->sites[walk->here / 2];
  uint32_t size = 1, quiet = sites_before(span, reverse, SITE_HISTORY);
  int state = read_state(walk);
  Flag *flag = &model->site_edited[state / 4][site_state(first, walk->here)];
  if (quiet) {
    size = span_size(span, walk->here);
    size = MIN(MIN(size, quiet), walk->limit - walk->done);
    flag = &model->run_edited[state][first >> SITE_VISITS_SHIFT & 3][size < 3 ? size - 1 : (size + 11) / 5];
  }
  uint8_t *bases = walk->bases + walk->done;
  uint32_t count = decoding ? 0 : agreeing(bases, span, reverse, MIN(size, planned));
  bool edited = code_flag(coder, flag, count < size);
  if (!edited) {
    count = size;
  } else if (size > 1) {
    int pair = code_nibble(coder, model->nodes, &model->offset_trust,
                           hash_pair(1 << 21, state / 2 * 32 + (size - 1) / 2 * 2 + (state & 1)), count / 2);
    count = 2 * pair + code_flag(coder, &model->odd_offset[!pair], count & 1);
    require(count < size);
  }
  if (!count) return true;

  if (decoding) span_bases(span, reverse, bases, BASE_COPIED);  // what is too much is overwritten later
  if (walk->recent & 1 && walk->last_edit == EDIT_DELETE) *bases |= BASE_DIFFERS;
  if (!walk->foreign) confirm_sites(span, reverse, count);
  walk->done += count;
  walk->recent <<= count;
  walk->here = successor(contigs, walk->last = moved(walk->here, count - 1));
  return edited;
}

// An encoder passes the indel or the end that it planned here, or else EDIT_NONE.
INLINE int code_edit(EditModel *model, Coder *coder, Contigs *contigs, ContigWalk *walk, int edit) {
  Site *site = site_at(contigs, walk->here);
  uint8_t *base = walk->bases + walk->done;
  uint32_t expected = (*site ^ -(walk->here & 1)) & SITE_BASE, before = walk->done ? base[-1] & BASE_CODE : 0;
  uint32_t usual = *site >> SITE_EDIT_SHIFT & 7, other_strand = (*site >> SITE_STRAND_SHIFT ^ walk->here) & 1;
  uint32_t context =
      usual ? usual * 4 + other_strand * 2 + !!(*site & SITE_HISTORY) : 32 + expected * 4 + before;
  context = hash_pair(context * 64 + (walk->recent & 1) * walk->last_edit * 8,
                      walk->foreign * 2 + !!(walk->recent & 0xFE));
  if (!coder->decoding && edit == EDIT_NONE) edit = *base ^ expected;
  edit = code_nibble(coder, model->nodes, &model->kind_trust, context, edit);
  require(edit != EDIT_NONE && edit <= EDIT_LEAVE);
  if (!walk->foreign) *site = site_after_edit(*site, walk->here, edit);
  if (edit == EDIT_LEAVE) return edit;

  if (edit == EDIT_INSERT) {
    context = hash_pair(1 << 20, before * 4 + expected);
    *base = code_nibble(coder, model->nodes, &model->base_trust, context, coder->decoding ? 0 : *base) &
            BASE_CODE;
  } else {
    if (edit != EDIT_DELETE) *base = expected ^ edit;
    walk->here = successor(contigs, walk->last = walk->here);
  }
  if (edit != EDIT_DELETE) walk->bases[walk->done++] |= BASE_DIFFERS;
  walk->recent = walk->recent << 1 | 1;
  return walk->last_edit = edit;
}

// Codes up to `limit` bases from `*cursor` on, returns how many, and leaves `*cursor` at the last site
// used. Sites may change under a walk that loops, so an encoder takes only the indels and the end from
// its `match`. If the contigs are the sites of a `cache`, they are fetched on the way.
INLINE uint32_t code_walk(EditModel *model, Coder *coder, Contigs *contigs, ReferenceSites *cache,
                          Cursor *cursor, uint8_t *bases, uint32_t limit, const Match *match, bool decoding) {
  ContigWalk walk = {
      .here = *cursor, .last = *cursor, .bases = bases, .limit = limit, .foreign = match->foreign};
  uint32_t indels = 0;
  FOR_EACH (line, 3) __builtin_prefetch(contigs->sites + moved(walk.here, (line + 1) * SPAN_SITES) / 2);
  uint64_t edits = 0;
  while (walk.done < limit && walk.here != NOWHERE) {
    const Indel *indel = indels < match->alignment.indels ? &match->indels[indels] : NULL;
    uint32_t planned = indel ? indel->at : match->alignment.bases;
    if (cache) fetch_span(cache, walk.here);
    if (!code_run(model, coder, contigs, &walk, planned - walk.done, decoding)) continue;
    int edit = EDIT_NONE;
    if (!decoding && walk.done == planned) {
      edit = !indel ? EDIT_LEAVE : indel->inserts ? EDIT_INSERT : EDIT_DELETE;
      indels++;
    }
    if (code_edit(model, coder, contigs, &walk, edit) == EDIT_LEAVE) break;
    require(++edits <= (MAX_PATIENCE + 1) * (walk.done + 1ull));  // deletions could go round a loop for ever
  }
  require(walk.done);
  if (!decoding) mark_copied(bases, walk.done);
  *cursor = walk.last;
  return walk.done;
}
