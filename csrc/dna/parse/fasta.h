// Takes FASTA or bare sequence apart, into reads without scores. A record that began in an earlier
// chunk, or goes on after a line that is not sequence, is a read without a title.
#pragma once

#include "lines.h"

// Among nucleotides, protein or prose would take a run for each letter, and is better escaped.
INLINE bool looks_like_nucleotides(const uint8_t *line, uint32_t size) {
  enum {
    SAMPLE = 16,
    GAPS_AND_LETTERS = 1 << ('-' & 31) | 1 << ('A' & 31) | 1 << ('C' & 31) | 1 << ('G' & 31) |
        1 << ('T' & 31) | 1 << ('U' & 31) | 1 << ('N' & 31) | 1 << ('X' & 31)
  };
  int usual = 0;
  FOR_EACH (i, size < SAMPLE ? 0 : SAMPLE) usual += GAPS_AND_LETTERS >> (line[size / SAMPLE * i] & 31) & 1;
  return size < SAMPLE || usual > SAMPLE / 2;
}

// Adds the lines of sequence from `at` on to `read`, and returns where they end.
static uint32_t find_sequence(Span text, uint32_t at, bool protein, Read *read) {
  read->form |= FORM_NO_LINES;
  while (at < text.size && text.data[at] != '>') {
    Line line = visible_line(text, at);
    bool first = read->form & FORM_NO_LINES;
    if ((!line.ended && line.next < text.size) ||
        !(protein || looks_like_nucleotides(text.data + at, line.size)))
      break;
    if (line.ended && !first && line.crlf != !!(read->form & FORM_CR_BASES)) break;
    read->form = (read->form & ~FORM_NO_LINES) | line.crlf * FORM_CR_BASES | !first * FORM_WRAPPED |
                 !line.ended * FORM_UNTERMINATED;
    read->length += line.size;
    at = line.next;
  }
  return at;
}

static void parse_fasta(Reads *reads, Span text) {
  begin_parse(reads, text);
  uint8_t *letters = buffer_reserve(&reads->pool, reads->protein ? &reads->scores : &reads->bases, text.size);
  uint32_t gap_at = 0, total = 0;
  for (uint32_t at = 0, end; at < text.size; at = end) {
    Line title = text.data[at] == '>' ? any_line(text, at + 1) : (Line){0};
    Read read = title.ended
                    ? (Read){.name_at = at + 1, .name_size = title.size, .form = title.crlf * FORM_CR_NAME}
                    : (Read){.form = FORM_UNTITLED};
    uint32_t start = title.ended ? title.next : at;
    end = find_sequence(text, start, reads->protein, &read);
    if (end == at) {
      end = any_line(text, at).next;
      continue;
    }
    if (gap_at < at) {
      read.form |= FORM_AFTER_GAP;
      escape(reads, text, gap_at, at - gap_at);
    }
    if (read.form & FORM_WRAPPED) {
      unwrap(reads, letters + total, text, start, end);
    } else {
      copy_line(letters + total, text, start, read.length);
    }
    buffer_append(&reads->pool, &reads->reads, &read, sizeof read);
    total += read.length;
    gap_at = end;
  }
  end_parse(reads, text, gap_at, total);
}
