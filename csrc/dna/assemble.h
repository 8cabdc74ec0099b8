// Puts decoded reads back together as text. Every size is checked: they all come from the payload.
#pragma once

#include "letters.h"

typedef struct {
  uint8_t *at, *end;
} Page;

typedef struct {
  const uint32_t *extra, *extras_end;
  Span escaped;
} Leftovers;

INLINE void put(Page *page, const void *data, size_t size) {
  require(size <= (size_t)(page->end - page->at));
  memcpy(page->at, data, size);
  page->at += size;
}

// `data` has slack.
INLINE void put_from_buffer(Page *page, const uint8_t *data, size_t size) {
  if (UNLIKELY(size + VECTOR_BYTES > (size_t)(page->end - page->at))) return put(page, data, size);
  for (size_t i = 0; i < size; i += VECTOR_BYTES) store_bytes(page->at + i, load_bytes(data + i));
  page->at += size;
}

INLINE void put_line_end(Page *page, bool crlf) {
  if (crlf) put(page, "\r", 1);
  put(page, "\n", 1);
}

static uint32_t next_extra(Leftovers *leftovers) {
  require(leftovers->extra < leftovers->extras_end);
  return *leftovers->extra++;
}

INLINE void put_escaped(Page *page, Leftovers *leftovers, size_t size) {
  require(size <= leftovers->escaped.size);
  put(page, leftovers->escaped.data, size);
  leftovers->escaped.data += size;
  leftovers->escaped.size -= size;
}

INLINE void put_lines(Page *page, Leftovers *leftovers, const uint8_t *data, const Read *read,
                      uint32_t crlf_form) {
  uint32_t left = read->length;
  for (uint32_t breaks = read->form & FORM_WRAPPED ? next_extra(leftovers) : 0; breaks; breaks--) {
    uint32_t size = next_extra(leftovers);
    require(size <= left);
    put_from_buffer(page, data + read->length - left, size);
    put_line_end(page, read->form & crlf_form);
    left -= size;
  }
  put_from_buffer(page, data + read->length - left, left);
}

INLINE void put_title(Page *page, const char *sign, const Read *read, const uint8_t *name) {
  put(page, sign, 1);
  put_from_buffer(page, name, read->name_size);
  put_line_end(page, read->form & FORM_CR_NAME);
}

INLINE void put_fasta_record(Page *page, Leftovers *leftovers, const Read *read, const uint8_t *name,
                             const uint8_t *letters) {
  if (!(read->form & FORM_UNTITLED)) put_title(page, ">", read, name);
  put_lines(page, leftovers, letters, read, FORM_CR_BASES);
  if (!(read->form & (FORM_UNTERMINATED | FORM_NO_LINES))) put_line_end(page, read->form & FORM_CR_BASES);
}

INLINE void put_fastq_record(Page *page, Leftovers *leftovers, const Read *read, const uint8_t *name,
                             const uint8_t *letters, const uint8_t *scores) {
  put_title(page, "@", read, name);
  put_lines(page, leftovers, letters, read, FORM_CR_BASES);
  put_line_end(page, read->form & FORM_CR_BASES);
  put(page, "+", 1);
  if (read->form & FORM_PLUS_NAME) put_from_buffer(page, name, read->name_size);
  if (read->form & FORM_PLUS_ID) put_from_buffer(page, name, id_size(name, read->name_size));
  if (read->form & FORM_PLUS_TEXT) put_escaped(page, leftovers, next_extra(leftovers));
  put_line_end(page, read->form & FORM_CR_PLUS);
  put_lines(page, leftovers, scores, read, FORM_CR_SCORES);
  if (!(read->form & FORM_UNTERMINATED)) put_line_end(page, read->form & FORM_CR_SCORES);
}

static void assemble_text(Reads *reads, Span escaped) {
  size_t size = reads->text_size;
  uint8_t *text = buffer_resize(&reads->pool, &reads->text, size);
  uint8_t *letters =
      reads->protein ? reads->scores.data : buffer_reserve(&reads->pool, &reads->scratch, size);
  join_letters(reads, letters);
  const uint8_t *scores = reads->scores.data;
  const uint32_t *extras = (const uint32_t *)reads->extras.data;
  Leftovers leftovers = {extras, extras + reads->extras.size / sizeof *extras, escaped};
  bool in_halves = reads->pairs == PAIRS_IN_HALVES;
  Page halves[] = {{text, text + reads->second_half}, {text + reads->second_half, text + size}};

  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    const uint8_t *name = reads->name_text + read->name_at;
    Page page = halves[in_halves ? i % 2 : 1];
    if (read->form & FORM_AFTER_GAP) put_escaped(&page, &leftovers, next_extra(&leftovers));
    if (reads->fasta) {
      put_fasta_record(&page, &leftovers, read, name, letters);
    } else {
      put_fastq_record(&page, &leftovers, read, name, letters, scores);
      scores += read->length;
    }
    halves[in_halves ? i % 2 : 1] = page;
    letters += read->length;
  }
  put_escaped(&halves[1], &leftovers, leftovers.escaped.size);
  require(halves[0].at == halves[0].end && halves[1].at == halves[1].end);
}
