// Codes the tag MD, such as "10A5^AC6", which has the reference's letters wherever a read differs from it.
//
// The CIGAR already tells where deletions are and how much is aligned. So only the steps between mismatches
// are coded, each reference letter given the read's, and the deleted letters.
#pragma once

#include "dna/model/alignments.h"
#include "dna/names/name_fields.h"

typedef struct {
  Flag fits, goes_on[2][32];
  NumberTrust step_trust, letter_trust;
} MismatchModel;

INLINE bool is_aligned_operation(uint32_t operation) {
  return takes_bases(operation) && takes_reference(operation);
}

// The edits that the CIGAR tells of. With the mismatches, they make the tag NM.
static uint32_t inserted_and_deleted(const Reads *reads, uint32_t read) {
  uint32_t count = 0;
  FOR_EACH (i, reads->bam ? alignment_at(reads, read)->fields.operations : 0) {
    uint32_t operation = cigar_of(reads, alignment_at(reads, read))[i];
    if ((operation & 15) == CIGAR_INSERTION || (operation & 15) == CIGAR_DELETION) count += operation >> 4;
  }
  return count;
}

// Walks along a CIGAR, one stretch between deletions at a time.
typedef struct {
  const uint32_t *next, *end;
  uint64_t aligned, deleted;  // in the stretch, and after it
  const uint32_t
      *operation;  // of the stretch, with how many bases of the read and of the stretch come before it
  uint64_t read_bases, stretch_bases;
} CigarWalk;

INLINE void next_stretch(CigarWalk *walk) {
  for (; walk->operation < walk->next; walk->operation++)
    walk->read_bases += takes_bases(*walk->operation) ? *walk->operation >> 4 : 0;
  walk->aligned = walk->deleted = walk->stretch_bases = 0;
  for (; walk->next < walk->end && !walk->deleted; walk->next++) {
    if (is_aligned_operation(*walk->next)) walk->aligned += *walk->next >> 4;
    if ((*walk->next & 15) == CIGAR_DELETION) walk->deleted = *walk->next >> 4;
  }
}

// Which of the record's bases is aligned at `place` in the stretch. Places rise.
INLINE uint64_t base_aligned_at(CigarWalk *walk, uint64_t place) {
  for (;; walk->operation++) {
    uint32_t size = *walk->operation >> 4, aligned = is_aligned_operation(*walk->operation) ? size : 0;
    if (place < walk->stretch_bases + aligned) return walk->read_bases + place - walk->stretch_bases;
    walk->stretch_bases += aligned;
    walk->read_bases += takes_bases(*walk->operation) ? size : 0;
  }
}

// Reads a number without leading zeros, from text that ends in a zero byte. Gives more than any length if
// there is none.
INLINE uint64_t read_step(const uint8_t **text) {
  const uint8_t *first = *text;
  uint64_t step = 0;
  while (is_digit(**text) && *text - first < 9) step = step * 10 + *(*text)++ - '0';
  return *text == first || (*first == '0' && *text > first + 1) ? UINT64_MAX : step;
}

static bool fits_cigar(CigarWalk walk, const uint8_t *text) {
  for (;;) {
    next_stretch(&walk);
    uint64_t left = walk.aligned, step;
    for (; (step = read_step(&text)) < left; left -= step + 1) {
      if (!is_letter(*text++)) return false;
    }
    if (step != left || *text++ != (walk.deleted ? '^' : 0)) return false;
    if (!walk.deleted) return true;
    for (uint64_t i = 0; i < walk.deleted; i++) {
      if (!is_letter(*text++)) return false;
    }
  }
}

INLINE void put_mismatch_text(Reads *reads, const uint8_t *text, size_t size) {
  require(reads->tags.size + size <= reads->text_size);
  buffer_append(&reads->pool, &reads->tags, text, size);
}

INLINE uint8_t code_reference_letter(MismatchModel *model, NodeTable nodes, Coder *coder, Reads *reads,
                                     uint32_t context, const uint8_t **text) {
  uint8_t letter =
      code_byte(coder, nodes, &model->letter_trust, (0xFF00 + context) << 8, *text ? *(*text)++ : 0);
  if (coder->decoding) put_mismatch_text(reads, &letter, 1);
  return letter;
}

// Returns false if the tag does not fit the CIGAR, and is still to be coded. A decoder has no `text`, and
// appends to the tags. `edits` grows by the mismatches.
static bool code_mismatches(MismatchModel *model, NodeTable nodes, Coder *coder, Reads *reads, uint32_t read,
                            uint32_t first_base, const uint8_t *text, uint64_t *edits) {
  const BamAlignment *alignment = alignment_at(reads, read);
  const uint32_t *cigar = cigar_of(reads, alignment), length = read_at(reads, read)->length;
  CigarWalk walk = {cigar, cigar + alignment->fields.operations, .operation = cigar};
  if (!code_flag(coder, &model->fits, text && fits_cigar(walk, text))) return false;
  bool reversed = is_reversed(reads, read);
  do {
    next_stretch(&walk);
    for (uint64_t done = 0, last_step = UINT8_MAX;; ++*edits) {
      uint64_t left = walk.aligned - done, step = text ? read_step(&text) : 0;
      uint32_t reach = MIN(bit_length(left), 31);
      bool goes_on = left && code_flag(coder, &model->goes_on[done > 0][reach], step < left);
      step = goes_on ? code_up_to(coder, nodes, &model->step_trust,
                                  (0xFE00 + 2 * reach + (last_step < 4)) << 8, step, left - 1)
                     : left;
      uint8_t digits[MAX_DIGITS];
      if (coder->decoding) put_mismatch_text(reads, digits, write_number(digits, step, 0));
      if (!goes_on) break;
      uint64_t base = base_aligned_at(&walk, done + step);
      uint32_t own =
          base < length
              ? (reads->bases.data[first_base + (reversed ? length - 1 - base : base)] & BASE_CODE) +
                    4 * reversed
              : 8;
      code_reference_letter(model, nodes, coder, reads, own, &text);
      done += step + 1;
      last_step = step;
    }
    if (text) text++;
    if (coder->decoding && walk.deleted) put_mismatch_text(reads, (const uint8_t *)"^", 1);
    for (uint64_t i = 0, letter = '^'; i < walk.deleted; i++)
      letter = code_reference_letter(model, nodes, coder, reads, letter, &text);
  } while (walk.deleted);
  return true;
}
