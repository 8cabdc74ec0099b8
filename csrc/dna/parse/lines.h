// What the parsers of FASTQ and FASTA share: finding lines, and moving them into `Reads`.
#pragma once

#include "letters.h"

typedef struct {
  uint32_t size;  // without the line end
  uint32_t next;  // where the next line starts
  bool crlf, ended;
} Line;

INLINE Line line_up_to(Span text, uint32_t at, uint32_t stop) {
  bool crlf = stop + 1 < text.size && text.data[stop] == '\r' && text.data[stop + 1] == '\n';
  bool ended = crlf || (stop < text.size && text.data[stop] == '\n');
  return (Line){stop - at, stop + crlf + ended, crlf, ended};
}

INLINE Line any_line(Span text, uint32_t at) {
  const uint8_t *newline = memchr(text.data + at, '\n', text.size - at);
  uint32_t stop = newline ? (size_t)(newline - text.data) : text.size;
  return line_up_to(text, at, stop - (newline && stop > at && newline[-1] == '\r'));
}

// Reads up to the first byte that is not from ! to ~.
INLINE Line visible_line(Span text, uint32_t at) {
  uint32_t stop = at;
  for (; stop + VECTOR_BYTES <= text.size; stop += VECTOR_BYTES) {
    uint64_t others = byte_bits((Bytes)(load_bytes(text.data + stop) - '!' > '~' - '!'));
    if (others) return line_up_to(text, at, stop + __builtin_ctzll(others));
  }
  while (stop < text.size && text.data[stop] >= '!' && text.data[stop] <= '~') stop++;
  return line_up_to(text, at, stop);
}

// Copies whole vectors where it can. `to` has slack.
INLINE void copy_line(uint8_t *to, Span text, uint32_t at, uint32_t size) {
  if (UNLIKELY(at + size + VECTOR_BYTES > text.size)) {
    memcpy(to, text.data + at, size);
    return;
  }
  for (uint32_t i = 0; i < size; i += VECTOR_BYTES) store_bytes(to + i, load_bytes(text.data + at + i));
}

// Joins the lines from `at` to `end`, and notes where they broke.
static void unwrap(Reads *reads, uint8_t *to, Span text, uint32_t at, uint32_t end) {
  size_t breaks_at = reads->extras.size;
  buffer_append32(&reads->pool, &reads->extras, 0);
  text.size = end;
  for (Line line = visible_line(text, at);; to += line.size, line = visible_line(text, at = line.next)) {
    memcpy(to, text.data + at, line.size);
    if (line.next == end) return;
    buffer_append32(&reads->pool, &reads->extras, line.size);
    ++*(uint32_t *)(reads->extras.data + breaks_at);
  }
}

static void escape(Reads *reads, Span text, uint32_t at, uint32_t size) {
  buffer_append32(&reads->pool, &reads->extras, size);
  buffer_append(&reads->pool, &reads->escaped, text.data + at, size);
}

static void begin_parse(Reads *reads, Span text) {
  reads->text_size = text.size;
  reads->name_text = text.data;
  reads->reads.size = reads->extras.size = reads->escaped.size = reads->letter_runs.size = 0;
}

// The last record ended at `rest`, and there are `total` bases.
static void end_parse(Reads *reads, Span text, uint32_t rest, uint32_t total) {
  reads->count = reads->reads.size / sizeof(Read);
  buffer_append(&reads->pool, &reads->escaped, text.data + rest, text.size - rest);
  resize_sequences(reads, total);
  if (!reads->protein) split_letters(reads);
  count_bases(reads);
}
