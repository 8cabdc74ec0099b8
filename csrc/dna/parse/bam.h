// Takes the content of a BAM file apart (SAM specification, section 4.2), and puts it together again.
//
// A read that is aligned to the reverse strand is turned back to the order in which it was sequenced, which
// its scores and its tags follow. The header is escaped, and so is whatever is no sound record. The search
// then goes on at the next byte, so a chunk may start anywhere.
#pragma once

#include "assemble.h"
#include "common/span.h"
#include "lines.h"
#include "tags.h"

enum { FLAG_UNMAPPED = 4, FLAG_REVERSE = 16, FLAG_SECOND = 128 };
enum { NO_SCORE_BYTE = 255, HIGHEST_SCORE = '~' - '!', LONGEST_BAM_NAME = 254 };

// The start of a record, as the file has it.
typedef struct {
  uint32_t size;  // of the record after this field
  int32_t reference, position;
  uint8_t name_size, quality;
  uint16_t bin, operations, flag;
  uint32_t length;
  int32_t mate_reference, mate_position, template_length;
} BamFields;

typedef struct {
  BamFields fields;
  uint32_t first_operation;  // in `reads->cigars`
  uint32_t partner;          // how far back a record with the same name is, or 0
} BamAlignment;

INLINE BamAlignment *alignment_at(const Reads *reads, uint32_t index) {
  return (BamAlignment *)reads->alignments.data + index;
}

INLINE uint32_t *cigar_of(const Reads *reads, const BamAlignment *alignment) {
  return (uint32_t *)reads->cigars.data + alignment->first_operation;
}

INLINE bool is_reversed(const Reads *reads, uint32_t index) {
  return reads->bam && alignment_at(reads, index)->fields.flag & FLAG_REVERSE;
}

// These three count from the record's start.
INLINE uint64_t bases_offset(const BamFields *fields) {
  return sizeof *fields + fields->name_size + 4 * fields->operations;
}
INLINE uint64_t scores_offset(const BamFields *fields) {
  return bases_offset(fields) + (fields->length + 1ull) / 2;
}
INLINE uint64_t tags_offset(const BamFields *fields) { return scores_offset(fields) + fields->length; }

// Where the header at `at` ends, which is past the text if it is cut short.
static uint64_t header_end(Span text, uint64_t at) {
  if (at + 8 > text.size || (at += 12ull + load32(text.data + at + 4)) > text.size) return UINT64_MAX;
  for (uint32_t references = load32(text.data + at - 4); references; references--) {
    if (at + 4 > text.size) return UINT64_MAX;
    at += 8ull + load32(text.data + at);
  }
  return at;
}

// Where the record at `at` ends, which is past the text if it is cut short. Gives 0 if none starts there.
INLINE uint64_t bam_record_end(Span text, uint64_t at) {
  BamFields fields;
  if (at + sizeof fields > text.size) return UINT64_MAX;
  memcpy(&fields, text.data + at, sizeof fields);
  if (fields.size >> 30 || fields.name_size < 2 || tags_offset(&fields) > fields.size + 4) return 0;
  if (MIN(fields.reference, fields.mate_reference) < -1 || MIN(fields.position, fields.mate_position) < -1)
    return 0;
  if (at + sizeof fields + fields.name_size > text.size) return UINT64_MAX;
  const uint8_t *name = text.data + at + sizeof fields;
  FOR_EACH (i, fields.name_size - 1) {
    if (name[i] < ' ') return 0;
  }
  return name[fields.name_size - 1] ? 0 : at + fields.size + 4;
}

typedef struct {
  uint32_t at, end;
  bool is_header;
  bool is_lost;  // bytes that are neither came before it
  bool is_cut;   // it starts at `at`, but the text ends first
} BamPart;

// Moves on to the next header or record, and tells whether there is a whole one.
static bool next_bam_part(Span text, BamPart *part) {
  part->is_lost = false;
  for (uint32_t at = part->end; at < text.size; at++, part->is_lost = true) {
    uint64_t end = bam_record_end(text, at);
    bool is_header = !part->is_lost && (!end || end > text.size) && text.size - at >= 4 &&
                     !memcmp(text.data + at, "BAM\1", 4);
    if (is_header) end = header_end(text, at);
    // Any bytes can look like the start of one record, but hardly like two in a row.
    if (!end || (part->is_lost && (end > text.size || !bam_record_end(text, end)))) continue;
    *part = (BamPart){at, end, is_header, part->is_lost, .is_cut = end > text.size};
    return !part->is_cut;
  }
  return false;
}

// Of text too short to judge by: the top byte of a record's size is nearly always 0.
INLINE bool may_start_bam(Span text) {
  return text.size >= sizeof(BamFields) || (text.size >= 4 && text.data[3] <= 1);
}

// The end of each whole header and record, and first a 0 if the text starts with one that is cut short.
static Span find_bam_ends(Reads *reads, Span text) {
  BamPart part = {0};
  reads->extras.size = 0;
  while (next_bam_part(text, &part)) buffer_append32(&reads->pool, &reads->extras, part.end);
  if (part.is_cut && !part.at && may_start_bam(text)) buffer_append32(&reads->pool, &reads->extras, 0);
  return span_of(&reads->extras);
}

INLINE bool lacks_scores(const uint8_t *record, const BamFields *fields) {
  return fields->length && record[scores_offset(fields)] == NO_SCORE_BYTE;
}

// Whether the models can give this record back.
static bool is_sound(const uint8_t *record, const BamFields *fields) {
  const uint8_t *scores = record + scores_offset(fields), *end = record + fields->size + 4;
  uint8_t lowest = NO_SCORE_BYTE, highest = 0;
  for (size_t i = 0; i < fields->length; i++)
    lowest = MIN(lowest, scores[i]), highest = MAX(highest, scores[i]);
  if (highest > HIGHEST_SCORE && lowest < NO_SCORE_BYTE) return false;
  if (fields->length % 2 && scores[-1] & 15) return false;
  const uint8_t *tag = scores + fields->length;
  for (size_t size; (size = tag_size(tag, end));) tag += size;
  return tag == end;
}

static const char BAM_LETTERS[2][17] = {"=ACMGRSVTWYHKDBN", "=TGKCYSBAWRDMHVN"};  // and their complements

INLINE void reverse_bytes(uint8_t *bytes, size_t size) {
  for (size_t i = 0; i < size / 2; i++) {
    uint8_t first = bytes[i];
    bytes[i] = bytes[size - 1 - i];
    bytes[size - 1 - i] = first;
  }
}

static void take_sequence(Reads *reads, const uint8_t *record, const BamFields *fields) {
  size_t length = fields->length;
  bool reversed = fields->flag & FLAG_REVERSE;
  uint8_t *restrict letters = buffer_extend(&reads->pool, &reads->bases, length);
  uint8_t *restrict scores = buffer_extend(&reads->pool, &reads->scores, length);
  const uint8_t *packed = record + bases_offset(fields), *given = record + scores_offset(fields);
  for (size_t i = 0; 2 * i < length; i++) {
    letters[2 * i] = BAM_LETTERS[reversed][packed[i] >> 4];
    letters[2 * i + 1] = BAM_LETTERS[reversed][packed[i] & 15];
  }
  for (size_t i = 0; i < length; i++) scores[i] = '!' + (given[i] == NO_SCORE_BYTE ? 0 : given[i]);
  if (reversed) reverse_bytes(letters, length), reverse_bytes(scores, length);
}

INLINE bool have_same_name(const Reads *reads, const Read *one, const Read *other) {
  return one->name_size == other->name_size &&
         !memcmp(reads->name_text + one->name_at, reads->name_text + other->name_at, one->name_size);
}

static void take_record(Reads *reads, Span text, uint32_t at, const BamFields *fields, bool after_gap) {
  const uint8_t *record = text.data + at;
  Pool *pool = &reads->pool;
  Read read = {.name_at = at + sizeof *fields, .name_size = fields->name_size - 1, .length = fields->length};
  read.form = after_gap * FORM_AFTER_GAP | lacks_scores(record, fields) * FORM_NO_SCORES;
  uint32_t index = reads->reads.size / sizeof read;
  if (fields->flag & FLAG_SECOND) {
    read.mate =
        index && !is_mate(reads, index - 1) && have_same_name(reads, &read, read_at(reads, index - 1));
    read.form |= FORM_SECOND;
    if (read.mate) reads->pairs = PAIRS_INTERLEAVED;
  }
  buffer_append(pool, &reads->reads, &read, sizeof read);
  BamAlignment alignment = {*fields, .first_operation = reads->cigars.size / 4};
  buffer_append(pool, &reads->alignments, &alignment, sizeof alignment);
  buffer_append(pool, &reads->cigars, record + sizeof *fields + fields->name_size, 4 * fields->operations);
  take_sequence(reads, record, fields);
  buffer_append(pool, &reads->tags, record + tags_offset(fields), fields->size + 4 - tags_offset(fields));
  buffer_append32(pool, &reads->tag_ends, reads->tags.size);
}

static void parse_bam(Reads *reads, Span text, Flaw *flaw) {
  begin_parse(reads, text);
  reads->alignments.size = reads->cigars.size = reads->tags.size = reads->tag_ends.size = 0;
  reads->bases.size = reads->scores.size = reads->pairs = 0;
  *flaw = (Flaw){0};
  uint32_t taken = 0, whole = 0;
  for (BamPart part = {0}; next_bam_part(text, &part); whole = part.end) {
    if (part.is_lost && !flaw->kind) *flaw = (Flaw){FLAW_NO_RECORD, whole};
    if (part.is_header) continue;
    BamFields fields;
    memcpy(&fields, text.data + part.at, sizeof fields);
    if (!is_sound(text.data + part.at, &fields)) continue;
    if (taken < part.at) escape(reads, text, taken, part.at - taken);
    take_record(reads, text, part.at, &fields, taken < part.at);
    taken = part.end;
  }
  if (whole < text.size && !flaw->kind) *flaw = (Flaw){FLAW_NO_RECORD, whole};
  buffer_resize(&reads->pool, &reads->tags, reads->tags.size);
  end_parse(reads, text, taken, reads->bases.size);
}

// `table` turns the letters of scores into others.
static Span bam_with_mapped_scores(Reads *reads, Span text, const uint8_t *table) {
  uint8_t *mapped = memcpy(buffer_resize(&reads->pool, &reads->text, text.size), text.data, text.size);
  for (BamPart part = {0}; next_bam_part(text, &part);) {
    if (part.is_header) continue;
    BamFields fields;
    uint8_t *record = mapped + part.at;
    memcpy(&fields, record, sizeof fields);
    if (!is_sound(record, &fields) || lacks_scores(record, &fields)) continue;
    uint8_t *scores = record + scores_offset(&fields);
    FOR_EACH (i, fields.length) scores[i] = table['!' + scores[i]] - '!';
  }
  return span_of(&reads->text);
}

// `codes` has each letter's four bits. The letters are turned in place.
static void put_sequence(Output *output, const Read *read, bool reversed, const uint8_t *codes,
                         uint8_t *restrict letters, const uint8_t *scores) {
  size_t length = read->length, packed = (length + 1) / 2;
  require(packed + length <= (size_t)(output->end - output->at));
  uint8_t *restrict to = output->at;
  output->at += packed + length;
  if (reversed) reverse_bytes(letters, length);
  for (size_t i = 0; i < length / 2; i++) to[i] = codes[letters[2 * i]] << 4 | codes[letters[2 * i + 1]];
  if (length % 2) to[length / 2] = codes[letters[length - 1]] << 4;
  to += packed;
  for (size_t i = 0; i < length; i++) to[i] = scores[i] - '!';
  if (reversed) reverse_bytes(to, length);
  if (read->form & FORM_NO_SCORES) memset(to, NO_SCORE_BYTE, length);
}

static void assemble_bam(Reads *reads, Span escaped) {
  uint8_t codes[2][256] = {0};
  FOR_EACH (i, 2 * 16) codes[i / 16][(uint8_t)BAM_LETTERS[i / 16][i % 16]] = i % 16;
  uint8_t *text = buffer_resize(&reads->pool, &reads->text, reads->text_size);
  uint8_t *letters = buffer_reserve(&reads->pool, &reads->scratch, reads->text_size);
  join_letters(reads, letters);
  const uint8_t *scores = reads->scores.data;
  const uint32_t *extras = (const uint32_t *)reads->extras.data;
  SideData side = {extras, extras + reads->extras.size / sizeof *extras, escaped};
  Output output = {text, text + reads->text_size};
  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    if (read->form & FORM_AFTER_GAP) put_escaped(&output, &side, next_extra(&side));
    TagList tags = tags_of(reads, i);
    BamFields fields = alignment_at(reads, i)->fields;
    require(read->name_size <= LONGEST_BAM_NAME);
    fields.name_size = read->name_size + 1;
    fields.length = read->length;
    fields.size = tags_offset(&fields) + (tags.end - tags.at) - 4;
    put(&output, &fields, sizeof fields);
    put(&output, reads->name_text + read->name_at, read->name_size);
    put(&output, "", 1);
    put(&output, cigar_of(reads, alignment_at(reads, i)), 4 * fields.operations);
    put_sequence(&output, read, is_reversed(reads, i), codes[is_reversed(reads, i)], letters, scores);
    put(&output, tags.at, tags.end - tags.at);
    letters += read->length;
    scores += read->length;
  }
  put_escaped(&output, &side, side.escaped.size);
  require(output.at == output.end);
}
