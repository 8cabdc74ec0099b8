// Codes each read as stretches that overlap earlier reads or the reference, on either strand, between novel
// bases. A genome is usually read many times over, so most of a read has been seen before.
//
// The encoder searches (matcher.h, reference_matcher.h) and codes where each overlap lies and how it differs
// (edits.h). So the decoder needs no index, and neither spends network time on those bases. The novel bases
// go to a stream of their own (bases.h), and both sides add them to the contigs (contigs.h) in the same way.
//
//   relative  Only the reference is searched, and no read changes what later ones are coded against.
#pragma once

#include "edits.h"
#include "reference_places.h"

// How far along a contig a mate, or the next match of a read, is looked for.
enum { NEAR = 1024 };

typedef struct {
  Contigs contigs;
  Matcher matcher;
  EditModel edits;
  NodeTable nodes;
  Flag is_near[3], is_foreign[2], ends_novel[2];
  NumberTrust site_trust, near_trust, gap_trust;
  Buffer later_novel;

  const Reference *reference;  // or NULL
  bool relative;
  ReferenceSites reference_sites;
  EditModel reference_edits;
  PlaceModel places;
  Flag in_reference[RELATIONS];
} OverlapModel;

// One read on its way into the contigs.
typedef struct {
  uint8_t *bases;
  uint32_t length, done;
  uint32_t stored;     // the bases from here to `done` are to become a piece
  Cursor first, last;  // the sites of its first base and its latest
} ReadProgress;

static void overlaps_init(OverlapModel *model, Pool *pool, const DnaOptions *options,
                          const Reference *reference) {
  contigs_init(&model->contigs, pool, 1u << options->contig_bits);
  matcher_init(&model->matcher, pool, &model->contigs, options);
  edits_init(&model->edits, pool);
  model->nodes = node_table(pool, MAX(MIN(options->contig_bits - 10, 18), 8));
  model->relative = options->relative;
  if (!(model->reference = reference)) return;
  reference_sites_init(&model->reference_sites, pool, reference, MAX(options->contig_bits - 2, 20));
  edits_init(&model->reference_edits, pool);
  model->matcher.aligner.reference = reference;
  model->matcher.aligner.lap_mask = model->reference_sites.mask;
}

INLINE void link_to_contig(OverlapModel *model, ReadProgress *progress, Cursor cursor) {
  contigs_join(&model->contigs, progress->last, cursor);
  if (!progress->stored) progress->first = cursor;
}

INLINE void store_novel_piece(OverlapModel *model, ReadProgress *progress, bool decoding) {
  uint32_t size = progress->done - progress->stored;
  if (!size) return;
  Cursor piece = contigs_append(&model->contigs, progress->bases + progress->stored, size);
  if (piece != NOWHERE) {
    link_to_contig(model, progress, piece);
    if (!decoding) matcher_index(&model->matcher, progress->stored, progress->done, piece);
  }
  progress->last = piece == NOWHERE ? NOWHERE : moved(piece, size - 1);
  progress->stored = progress->done;
}

// A mate starts some way along its partner's contig, facing back. A later match of the same read
// tends to go on near where the last one ended. `origin` is NOWHERE if neither applies.
INLINE Cursor code_cursor(OverlapModel *model, Coder *coder, Cursor cursor, Cursor origin, bool of_mate,
                          uint32_t skipped) {
  if (origin != NOWHERE) {
    uint32_t reach = of_mate ? NEAR : MIN(2 * skipped + 32, NEAR);
    uint32_t steps = coder->decoding ? 0 : contig_distance(&model->contigs, origin, cursor ^ of_mate, reach);
    if (code_flag(coder, &model->is_near[of_mate], steps < reach)) {
      uint32_t lead = of_mate ? skipped : 0, context = of_mate ? 1 : 2 + bit_length(skipped);
      steps =
          code_up_to(coder, model->nodes, &model->near_trust, context << 8, steps + lead, NEAR + lead) - lead;
      require(steps < NEAR);
      return contig_walk(&model->contigs, origin, steps) ^ of_mate;
    }
  }
  return code_up_to(coder, model->nodes, &model->site_trust, 0, cursor, 2 * model->contigs.size);
}

// The encoder's next match, from `from` on. Its locus is NOWHERE if there is none.
static Match find_match(OverlapModel *model, uint32_t from) {
  Matcher *matcher = &model->matcher;
  Match best = {0};
  if (model->reference) best = find_in_reference(matcher, from, locus_moved(model->places.corner, from));
  bool settled = best.locus != NOWHERE && best.start == from && is_good_enough(matcher, &best);
  if (matcher->searches_contigs && !settled) best = find_in_contigs(matcher, from, best);
  if (best.locus != NOWHERE) finish_match(matcher, &best);
  best.foreign |= model->relative;  // so that it leaves no votes for later reads
  return best;
}

// Codes a match's place and its walk, and returns the last site used, if that is in the contigs.
INLINE Cursor code_match(OverlapModel *model, Coder *coder, ReadProgress *progress, Match *match,
                         Cursor origin, bool first, uint32_t skipped, bool decoding) {
  PlaceModel *places = &model->places;
  ReferenceSites *cache = NULL;
  Cursor cursor;
  if (model->reference &&
      code_flag(coder, &model->in_reference[places->relation], match->locus & IN_REFERENCE)) {
    Locus locus = code_place(places, coder, model->nodes, match->locus, progress->done, progress->length);
    require(within(model->reference, locus));
    cursor = enter_reference(cache = &model->reference_sites, locus);
  } else {
    cursor = code_cursor(model, coder, match->locus, origin, first, skipped);
  }
  match->foreign = code_flag(coder, &model->is_foreign[first], match->foreign);
  // A foreign stretch is stored like novel bases, so that later reads of its locus find it.
  if (!match->foreign) store_novel_piece(model, progress, decoding);
  if (!match->foreign && !cache) link_to_contig(model, progress, cursor);
  progress->done += code_walk(
      cache ? &model->reference_edits : &model->edits, coder, cache ? &cache->sites : &model->contigs, cache,
      &cursor, progress->bases + progress->done, progress->length - progress->done, match, decoding);
  if (cache) {
    places_update(places, leave_reference(cache, cursor), progress->done - 1, progress->length);
    cursor = NOWHERE;
  }
  if (!match->foreign) progress->stored = progress->done, progress->last = cursor;
  return cursor;
}

// Moves novel bases between a read and their own stream.
INLINE void pass_novel(ReadProgress *progress, uint32_t count, Pool *pool, Buffer *novel, bool decoding) {
  if (decoding) {
    require(count <= novel->capacity - novel->size);
    memcpy(progress->bases + progress->done, novel->data + novel->size, count);
    novel->size += count;
  } else {
    buffer_append(pool, novel, progress->bases + progress->done, count);
  }
  progress->done += count;
}

INLINE void code_reads(OverlapModel *model, Pool *pool, Coder *coder, Reads *reads, bool decoding) {
  uint32_t *leads = (uint32_t *)reads->leads.data;
  // A decoder reads both kinds of novel bases from one buffer, through views whose size is their position.
  Buffer lead_view = {.data = reads->novel.data}, later_view;
  if (decoding)
    FOR_EACH (i, reads->count) lead_view.capacity += leads[i];
  later_view = (Buffer){.data = lead_view.data + lead_view.capacity,
                        .capacity = reads->novel.size - lead_view.capacity};
  Buffer *lead_novel = decoding ? &lead_view : &reads->novel,
         *later_novel = decoding ? &later_view : &model->later_novel;

  Cursor partner = NOWHERE;
  uint32_t offset = 0;
  FOR_EACH (i, reads->count) {
    ReadProgress progress = {.bases = reads->bases.data + offset, .length = read_at(reads, i)->bases};
    Match match = {0};
    places_begin_read(&model->places, is_mate(reads, i));
    if (!decoding) {
      matcher_begin_read(&model->matcher, reads, offset, progress.length);
      if (model->reference && i + 1u < reads->count)
        prefetch_reference(model->reference, progress.bases + progress.length, read_at(reads, i + 1)->bases);
      match = find_match(model, 0);
      leads[i] = match.locus == NOWHERE ? progress.length : match.start;
    }
    uint32_t skipped = leads[i];
    pass_novel(&progress, skipped, &reads->pool, lead_novel, decoding);
    Cursor origin = is_mate(reads, i) ? partner : NOWHERE;
    for (bool first = true; progress.done < progress.length; first = false) {
      origin = code_match(model, coder, &progress, &match, origin, first, skipped, decoding);
      uint32_t left = progress.length - progress.done;
      if (!left) break;

      if (!decoding) match = find_match(model, progress.done);
      bool ends_novel = code_flag(coder, &model->ends_novel[left > LONG_READ], match.locus == NOWHERE);
      skipped = ends_novel ? left
                           : code_up_to(coder, model->nodes, &model->gap_trust, 1,
                                        match.start - progress.done, left - 1);
      pass_novel(&progress, skipped, pool, later_novel, decoding);
    }
    store_novel_piece(model, &progress, decoding);
    partner = progress.first;
    offset += progress.length;
  }
}

static void code_overlaps(OverlapModel *model, Reads *reads, Stream stream) {
  Coder coder = coder_open(stream);
  Contigs *contigs = &model->contigs;
  if (contigs->size + reads->bases.size > contigs->capacity) {
    contigs_clear(contigs);
    if (!coder.decoding) seed_index_clear(&model->matcher.index);
  }
  nodes_expect(model->nodes, reads->count);
  if (model->reference) reference_sites_expect(&model->reference_sites, reads->count);
  table_fills(contigs->sites, MIN(contigs->size + reads->bases.size, contigs->capacity) * sizeof(Site));
  if (coder.decoding) {
    code_reads(model, stream.pool, &coder, reads, true);
    buffer_resize(&reads->pool, &reads->bases, reads->bases.size);  // a walk may have written past the end
  } else {
    buffer_resize(&reads->pool, &reads->leads, reads->count * sizeof(uint32_t));
    buffer_reserve(&reads->pool, &reads->novel, reads->bases.size);
    buffer_resize(stream.pool, &model->later_novel, reads->novel.size = 0);
    matcher_begin_chunk(&model->matcher, reads);
    code_reads(model, stream.pool, &coder, reads, false);
    buffer_append(&reads->pool, &reads->novel, model->later_novel.data, model->later_novel.size);
    buffer_resize(&reads->pool, &reads->novel, reads->novel.size);
  }
  coder_close(&coder);
}
