// Takes FASTQ text apart. What is not a record is escaped, and the search goes on at the next line.
#pragma once

#include "common/span.h"
#include "lines.h"

// Where a record's parts lie in the text.
typedef struct {
  Read read;
  uint32_t gap_at, bases_at, plus_at, plus_size, scores_at, end;
} Record;

INLINE int find_bases(Span text, Record *record) {
  uint32_t at = record->bases_at;
  do {
    if (at == text.size) return FLAW_CUT_SHORT;
    if (text.data[at] == '@') return FLAW_NO_PLUS;
    Line line = visible_line(text, at);
    if (!line.ended) return line.next == text.size ? FLAW_CUT_SHORT : FLAW_BAD_BASE;
    if (at == record->bases_at) {
      record->read.form |= line.crlf * FORM_CR_BASES;
    } else if (line.crlf == !!(record->read.form & FORM_CR_BASES)) {
      record->read.form |= FORM_WRAPPED;
    } else {
      return FLAW_BAD_BASE;
    }
    record->read.length += line.size;
    at = line.next;
  } while (at == text.size || text.data[at] != '+');
  record->plus_at = at + 1;
  return FLAW_NONE;
}

// Scores may start with @ or +, so only their count says where they end.
INLINE int find_scores(Span text, Record *record) {
  uint32_t at = record->scores_at, left = record->read.length;
  do {
    bool first = at == record->scores_at;
    Line line = visible_line(text, at);
    // A file without its last line end, and then another file.
    if (first && left && line.size > left && text.data[at + left] == '@')
      line = (Line){.size = left, .next = at + left};
    bool at_end = line.next == text.size && !line.ended;
    if (line.size > left || (left && !line.size && line.ended)) return FLAW_SCORE_COUNT;
    left -= line.size;
    if (at_end && left) return FLAW_CUT_SHORT;
    if (!line.ended && !at_end && (left || text.data[line.next] != '@')) return FLAW_BAD_SCORE;
    if (!first && line.ended && line.crlf != !!(record->read.form & FORM_CR_SCORES)) return FLAW_BAD_SCORE;
    record->read.form |= line.crlf * FORM_CR_SCORES | !first * FORM_WRAPPED | !line.ended * FORM_UNTERMINATED;
    at = line.next;
  } while (left);
  record->end = at;
  return FLAW_NONE;
}

INLINE int find_record(Span text, uint32_t at, Record *record) {
  if (text.data[at] != '@') return FLAW_NO_TITLE;
  Line name = any_line(text, at + 1);
  *record = (Record){.read = {.name_at = at + 1, .name_size = name.size, .form = name.crlf * FORM_CR_NAME},
                     .bases_at = name.next};
  int flaw = find_bases(text, record);
  if (flaw) return flaw;
  Line plus = line_up_to(text, record->plus_at, record->plus_at);
  if (!plus.ended) plus = any_line(text, record->plus_at);
  if (!plus.ended) return FLAW_CUT_SHORT;
  record->read.form |= plus.crlf * FORM_CR_PLUS;
  if (plus.size) {
    const uint8_t *title = text.data + at + 1;
    bool repeats = plus.size <= name.size && !memcmp(title, text.data + record->plus_at, plus.size);
    record->read.form |= repeats && plus.size == name.size                   ? FORM_PLUS_NAME
                         : repeats && plus.size == id_size(title, name.size) ? FORM_PLUS_ID
                                                                             : FORM_PLUS_TEXT;
  }
  record->plus_size = plus.size;
  record->scores_at = plus.next;
  return find_scores(text, record);
}

// How many bytes at `at` are a blank line or a byte order mark, which are no flaw.
static uint32_t harmless_bytes(Span text, uint32_t at) {
  if (text.size - at >= 3 && !memcmp(text.data + at, "\xEF\xBB\xBF", 3)) return 3;
  Line line = any_line(text, at);
  FOR_EACH (i, line.size) {
    if (text.data[at + i] != ' ' && text.data[at + i] != '\t' && text.data[at + i] != '\r') return 0;
  }
  return line.next - at;
}

// Fills `scratch` with a Record for each record, and returns their count.
static uint32_t find_records(Reads *reads, Span text, Flaw *first_flaw) {
  *first_flaw = (Flaw){0};
  reads->scratch.size = 0;
  for (uint32_t at = 0, gap_at = 0; at < text.size;) {
    Record record;
    int flaw = find_record(text, at, &record);
    uint32_t next;
    if (LIKELY(!flaw)) {
      record.gap_at = gap_at;
      record.read.form |= (gap_at < at) * FORM_AFTER_GAP;
      buffer_append(&reads->pool, &reads->scratch, &record, sizeof record);
      next = gap_at = record.end;
      if (record.read.form & FORM_PLUS_TEXT) flaw = FLAW_OTHER_TITLE;
    } else if ((next = at + harmless_bytes(text, at)) > at) {
      flaw = FLAW_NONE;
    } else {
      next = any_line(text, at).next;
    }
    if (flaw && !first_flaw->kind) *first_flaw = (Flaw){flaw, at};
    at = next;
  }
  return reads->scratch.size / sizeof(Record);
}

static Span find_record_ends(Reads *reads, Span text) {
  uint32_t count = find_records(reads, text, &(Flaw){0});
  const Record *records = (const Record *)reads->scratch.data;
  reads->extras.size = 0;
  FOR_EACH (i, count) {
    if (records[i].read.form & FORM_UNTERMINATED && records[i].end == text.size) break;  // more may come
    buffer_append32(&reads->pool, &reads->extras, records[i].end);
  }
  return span_of(&reads->extras);
}

static Span with_mapped_scores(Reads *reads, Span text, const uint8_t *table) {
  uint32_t count = find_records(reads, text, &(Flaw){0});
  const Record *records = (const Record *)reads->scratch.data;
  uint8_t *mapped = memcpy(buffer_resize(&reads->pool, &reads->text, text.size), text.data, text.size);
  FOR_EACH (i, count) {
    for (uint32_t at = records[i].scores_at, end = records[i].end; at < end; at++)
      mapped[at] = table[mapped[at]];
  }
  return span_of(&reads->text);
}

// Whether the first words of two names are the same, but for a 1 where the second has 2, 3 or 4.
static bool named_as_mates(Span text, const Read *first, const Read *second) {
  const uint8_t *a = text.data + first->name_at, *b = text.data + second->name_at;
  uint32_t size = MIN(first->name_size, second->name_size);
  for (uint32_t i = 0; i < size && a[i] > ' '; i++) {
    if (a[i] != b[i] && !(a[i] == '1' && b[i] >= '2' && b[i] <= '4')) return false;
  }
  return true;
}

// Whether many of the first records are named as mates of those `distance` further on.
static bool mates_at(Span text, const Record *records, uint32_t count, uint32_t distance) {
  uint32_t samples = MIN(count - distance, 32), agreeing = 0;
  FOR_EACH (i, samples) agreeing += named_as_mates(text, &records[i].read, &records[i + distance].read);
  return 3 * agreeing > samples;
}

// Whether the records are so many runs with the same names. Counters can look like mates by chance, so here
// only the last character of a name's first word may differ.
static bool is_set(Span text, const Record *records, uint32_t count, uint32_t parts) {
  enum { SAMPLES = 16 };
  if (count % parts || count / parts < SAMPLES) return false;
  FOR_EACH (i, SAMPLES) {
    const Read *first = &records[i].read;
    uint32_t size = id_size(text.data + first->name_at, first->name_size);
    for (uint32_t part = 1; part < parts; part++) {
      const Read *other = &records[i + part * (count / parts)].read;
      if (size < 2 || other->name_size < size ||
          memcmp(text.data + first->name_at, text.data + other->name_at, size - 1))
        return false;
    }
  }
  return true;
}

// A wrong guess costs only size.
static int guess_pairs(Span text, const Record *records, uint32_t count) {
  if (count < 2) return PAIRS_NONE;
  if (mates_at(text, records, count, 1)) return PAIRS_INTERLEAVED;
  if (is_set(text, records, count, 4)) return PAIRS_IN_QUARTERS;
  if (is_set(text, records, count, 3)) return PAIRS_IN_THIRDS;
  return count % 2 == 0 && mates_at(text, records, count, count / 2) ? PAIRS_IN_HALVES : PAIRS_NONE;
}

static void parse_fastq(Reads *reads, Span text, Flaw *flaw) {
  begin_parse(reads, text);
  uint32_t count = find_records(reads, text, flaw), total = 0;
  const Record *records = (const Record *)reads->scratch.data;
  FOR_EACH (i, count) total += records[i].read.length;
  reads->pairs = guess_pairs(text, records, count);
  uint32_t parts = part_count(reads->pairs), part_size = count / parts, part = 0, row = 0;
  for (uint32_t i = 1; i < parts; i++) reads->part_starts[i] = records[i * part_size].gap_at;
  buffer_resize(&reads->pool, &reads->reads, count * sizeof(Read));
  uint8_t *letters = buffer_reserve(&reads->pool, &reads->bases, total);
  uint8_t *scores = buffer_reserve(&reads->pool, &reads->scores, total);

  FOR_EACH (i, count) {
    const Record *record = &records[part * part_size + row];
    Read read = record->read;
    // Each read is looked at, because a filter may have dropped some mates.
    read.mate = reads->pairs != PAIRS_INTERLEAVED
                    ? part
                    : i && !is_mate(reads, i - 1) && named_as_mates(text, read_at(reads, i - 1), &read);
    if (++part == parts) part = 0, row++;
    *read_at(reads, i) = read;
    if (read.form & FORM_AFTER_GAP) escape(reads, text, record->gap_at, read.name_at - 1 - record->gap_at);
    if (read.form & FORM_WRAPPED) {
      unwrap(reads, letters, text, record->bases_at, record->plus_at - 1);
    } else {
      copy_line(letters, text, record->bases_at, read.length);
    }
    if (read.form & FORM_PLUS_TEXT) escape(reads, text, record->plus_at, record->plus_size);
    if (read.form & FORM_WRAPPED) {
      unwrap(reads, scores, text, record->scores_at, record->end);
    } else {
      copy_line(scores, text, record->scores_at, read.length);
    }
    letters += read.length;
    scores += read.length;
  }
  end_parse(reads, text, count ? records[count - 1].end : 0, total);
}
