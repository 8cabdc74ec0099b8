// Codes the fixed fields and the CIGAR of each BAM record. The bases are coded without them, as those of
// FASTQ are.
//
// A position is a step from the last one. A record's partner is an earlier one with the same name: either
// the record before, or one that gave this position as its mate's. A partner tells the name and most fields.
#pragma once

#include "common/adaptive.h"
#include "dna/parse/bam.h"

enum {
  OF_REFERENCE,
  OF_POSITION,
  OF_PARTNER,
  OF_FLAG,
  OF_MAPPING,
  OF_OPERATION,
  OF_OPERATION_SIZE,
  OF_MATE_REFERENCE,
  OF_MATE_POSITION,
  OF_TEMPLATE,
  OF_BIN,
  ALIGNMENT_NUMBERS
};

enum { WAITING_BITS = 14, MOST_CANDIDATES = 64 };
enum { CIGAR_MATCH, CIGAR_INSERTION, CIGAR_DELETION, CIGAR_SKIP, CIGAR_EQUAL = 7, CIGAR_DIFFERENT };

typedef struct {
  NodeTable nodes;
  NumberTrust trust[ALIGNMENT_NUMBERS];
  Flag follows[2][2], at_mate_place, same_reference, mate_as_expected[3], no_template[2], usual_bin;
  // The records whose mate is still to come, in lists by the hash of its position. Entries count from 1.
  uint32_t waiting[1 << WAITING_BITS];
  Buffer next_waiting;
} AlignmentModel;

static void alignments_init(AlignmentModel *model, Pool *pool) { model->nodes = node_table(pool, 15); }

INLINE bool takes_bases(uint32_t operation) { return 0x193 >> (operation & 15) & 1; }      // M, I, S, = and X
INLINE bool takes_reference(uint32_t operation) { return 0x18D >> (operation & 15) & 1; }  // M, D, N, = and X

INLINE uint64_t zigzag(int64_t value) { return (uint64_t)value << 1 ^ value >> 63; }
INLINE int64_t unzigzag(uint64_t value) { return value >> 1 ^ -(value & 1); }

INLINE uint32_t code_field(AlignmentModel *model, Coder *coder, int what, uint32_t context, uint32_t value) {
  return code_number(coder, model->nodes, &model->trust[what], hash_pair(what, context << 8), value);
}

INLINE int32_t code_offset(AlignmentModel *model, Coder *coder, int what, uint32_t context, int32_t value,
                           int32_t origin) {
  return origin + unzigzag(code_field(model, coder, what, context, zigzag(value - origin)));
}

// From the SAM specification, section 5.3.
static uint32_t usual_bin(int64_t start, int64_t end) {
  for (int shift = 14, first = 4681; first; shift += 3, first >>= 3) {
    if (start >> shift == (end - 1) >> shift) return first + (start >> shift);
  }
  return 0;
}

// Returns how much of the reference the CIGAR covers.
static uint32_t code_cigar(AlignmentModel *model, Coder *coder, Reads *reads, BamAlignment *alignment,
                           uint32_t left) {
  enum { END = 0, TAKES_REST = 16 };
  if (coder->decoding) alignment->first_operation = reads->cigars.size / 4;
  uint32_t covered = 0, history = alignment->fields.flag & FLAG_UNMAPPED ? 0xFF : 0, last_size = 0;
  for (uint32_t i = 0;; i++) {
    bool ends = coder->decoding || i == alignment->fields.operations;
    uint32_t operation = ends ? 0 : cigar_of(reads, alignment)[i], size = operation >> 4;
    uint32_t kind = ends ? END : 1 + (operation & 15) + TAKES_REST * (takes_bases(operation) && size == left);
    kind = code_field(model, coder, OF_OPERATION, (history & 0xFFFF) << 1 | !left, kind);
    if (kind == END) {
      if (coder->decoding) alignment->fields.operations = i;
      return covered;
    }
    uint32_t context = kind | MIN(bit_length(last_size), 8) << 8;
    size = kind > TAKES_REST ? left : code_field(model, coder, OF_OPERATION_SIZE, context, size);
    operation = size << 4 | ((kind - 1) & 15);
    if (coder->decoding) {
      require(i < UINT16_MAX && reads->cigars.size < reads->text_size);
      buffer_append32(&reads->pool, &reads->cigars, operation);
    }
    left -= takes_bases(operation) ? size : 0;
    covered += takes_reference(operation) ? size : 0;
    last_size = takes_bases(operation) && takes_reference(operation) ? size : last_size;
    history = history << 8 | kind;
  }
}

INLINE uint32_t *waiting_at(AlignmentModel *model, int32_t position) {
  return &model->waiting[position * 0x9E3779B1u >> (32 - WAITING_BITS)];
}

// Which of the records that wait for this position is the partner, if any. That one then waits no more.
static uint32_t code_waiting_partner(AlignmentModel *model, Coder *coder, const Reads *reads, uint32_t index,
                                     int32_t position) {
  uint32_t *links[MOST_CANDIDATES], *next = (uint32_t *)model->next_waiting.data, count = 0, rank = 0;
  uint32_t *link = waiting_at(model, position);
  for (int tries = 0; *link && tries < MOST_CANDIDATES; tries++, link = &next[*link - 1]) {
    if (alignment_at(reads, *link - 1)->fields.mate_position == position) links[count++] = link;
  }
  if (!count) return 0;
  for (uint32_t i = 0; !coder->decoding && i < count; i++) {
    if (have_same_name(reads, read_at(reads, index), read_at(reads, *links[i] - 1))) rank = count - i;
  }
  rank = code_field(model, coder, OF_PARTNER, MIN(count, 16), rank);
  require(rank <= count);
  if (!rank) return 0;
  uint32_t partner = *links[count - rank] - 1;
  *links[count - rank] = next[partner];
  return index - partner;
}

// Codes the reference and the position, and returns how far back the partner is.
static uint32_t code_position(AlignmentModel *model, Coder *coder, const Reads *reads, uint32_t index,
                              BamFields *fields) {
  BamAlignment last = index ? *alignment_at(reads, index - 1) : (BamAlignment){0};
  bool follows =
      !coder->decoding && index && have_same_name(reads, read_at(reads, index), read_at(reads, index - 1));
  follows = index && code_flag(coder, &model->follows[is_mate(reads, index)][last.partner == 1], follows);
  bool at_mate_place =
      fields->reference == last.fields.mate_reference && fields->position == last.fields.mate_position;
  if (follows && code_flag(coder, &model->at_mate_place, at_mate_place)) {
    fields->reference = last.fields.mate_reference;
    fields->position = last.fields.mate_position;
    return 1;
  }
  bool same = code_flag(coder, &model->same_reference, fields->reference == last.fields.reference);
  fields->reference = same ? last.fields.reference
                           : (int32_t)code_field(model, coder, OF_REFERENCE, 0, fields->reference + 1) - 1;
  int32_t step = index > 1 ? last.fields.position - alignment_at(reads, index - 2)->fields.position : 0;
  uint32_t context = fields->reference < 0 ? 0 : !same ? 1 : 2 + (bit_length((uint32_t)step) + 1) / 2;
  fields->position =
      code_offset(model, coder, OF_POSITION, context, fields->position, same ? last.fields.position : 0);
  return follows ? 1 : code_waiting_partner(model, coder, reads, index, fields->position);
}

// `partner` may be NULL.
static void code_mate(AlignmentModel *model, Coder *coder, BamFields *fields, const BamFields *partner,
                      uint32_t covered) {
  enum { PAIRED = 1, PROPER_AND_STRANDS = 0x3E };
  BamFields expected = {.mate_reference = -1, .mate_position = -1};
  if (partner && fields->flag & PAIRED) {
    expected.mate_reference = partner->reference;
    expected.mate_position = partner->position;
    expected.template_length = -partner->template_length;
  }
  bool as_expected = fields->mate_reference == expected.mate_reference &&
                     fields->mate_position == expected.mate_position &&
                     fields->template_length == expected.template_length;
  if (code_flag(coder, &model->mate_as_expected[(fields->flag & PAIRED) * (1 + !partner)], as_expected)) {
    fields->mate_reference = expected.mate_reference;
    fields->mate_position = expected.mate_position;
    fields->template_length = expected.template_length;
    return;
  }
  uint32_t context = fields->flag & PROPER_AND_STRANDS;
  uint32_t reference = fields->mate_reference == fields->reference ? 0 : fields->mate_reference + 2;
  reference = code_field(model, coder, OF_MATE_REFERENCE, context, reference);
  fields->mate_reference = reference ? (int32_t)reference - 2 : fields->reference;
  fields->mate_position = code_offset(model, coder, OF_MATE_POSITION, reference ? 1 : context,
                                      fields->mate_position, reference ? 0 : fields->position);
  int32_t gap = fields->mate_position - fields->position;
  // The mate is taken to be as long as this read.
  int32_t reach = fields->flag & FLAG_REVERSE ? gap - covered : gap + MAX(covered, fields->length);
  bool is_zero = code_flag(coder, &model->no_template[!reference && gap], !fields->template_length);
  fields->template_length =
      is_zero ? 0 : code_offset(model, coder, OF_TEMPLATE, context, fields->template_length, reach);
}

static void code_alignment(AlignmentModel *model, Coder *coder, Reads *reads, uint32_t index) {
  const Read *read = read_at(reads, index);
  BamAlignment alignment =
      coder->decoding ? (BamAlignment){.fields.length = read->length} : *alignment_at(reads, index);
  BamFields *fields = &alignment.fields;
  alignment.partner = code_position(model, coder, reads, index, fields);
  const BamFields *partner =
      alignment.partner ? &alignment_at(reads, index - alignment.partner)->fields : NULL;

  uint32_t context =
      (partner ? partner->flag + 1 : 0) << 2 | !!(read->form & FORM_SECOND) << 1 | (fields->reference < 0);
  fields->flag = code_field(model, coder, OF_FLAG, context, fields->flag);
  context = partner ? partner->quality + 256 : index ? alignment_at(reads, index - 1)->fields.quality : 0;
  fields->quality =
      code_field(model, coder, OF_MAPPING, fields->flag & FLAG_UNMAPPED ? 512 : context, fields->quality);
  uint32_t covered = code_cigar(model, coder, reads, &alignment, read->length);
  code_mate(model, coder, fields, partner, covered);
  uint16_t bin = usual_bin(fields->position,
                           (int64_t)fields->position + (fields->flag & FLAG_UNMAPPED ? 1 : MAX(covered, 1)));
  fields->bin = code_flag(coder, &model->usual_bin, fields->bin == bin)
                    ? bin
                    : code_field(model, coder, OF_BIN, bin, fields->bin);

  *alignment_at(reads, index) = alignment;
  if (partner || fields->mate_position < MAX(fields->position, 0)) return;
  uint32_t *first = waiting_at(model, fields->mate_position);
  ((uint32_t *)model->next_waiting.data)[index] = *first;
  *first = index + 1;
}

static void code_alignments(AlignmentModel *model, Reads *reads, Stream stream) {
  Coder coder = coder_open(stream);
  require(reads->count <= reads->text_size / sizeof(BamFields));
  if (coder.decoding) {
    buffer_resize(&reads->pool, &reads->alignments, reads->count * sizeof(BamAlignment));
    reads->cigars.size = 0;
  }
  memset(model->waiting, 0, sizeof model->waiting);
  buffer_reserve(stream.pool, &model->next_waiting, reads->count * sizeof(uint32_t));
  FOR_EACH (i, reads->count) code_alignment(model, &coder, reads, i);
  coder_close(&coder);
}
