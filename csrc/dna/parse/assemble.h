// Puts decoded reads back together as text. Every size is checked: they all come from the payload.
#pragma once

#include "letters.h"

typedef struct {
  uint8_t *at, *end;
} Output;

typedef struct {
  const uint32_t *extra, *extras_end;
  Span escaped;
} SideData;

INLINE void put(Output *output, const void *data, size_t size) {
  require(size <= (size_t)(output->end - output->at));
  memcpy(output->at, data, size);
  output->at += size;
}

// `data` has slack.
INLINE void put_from_buffer(Output *output, const uint8_t *data, size_t size) {
  if (UNLIKELY(size + VECTOR_BYTES > (size_t)(output->end - output->at))) return put(output, data, size);
  for (size_t i = 0; i < size; i += VECTOR_BYTES) store_bytes(output->at + i, load_bytes(data + i));
  output->at += size;
}

INLINE void put_line_end(Output *output, bool crlf) {
  if (crlf) put(output, "\r", 1);
  put(output, "\n", 1);
}

static uint32_t next_extra(SideData *side) {
  require(side->extra < side->extras_end);
  return *side->extra++;
}

INLINE void put_escaped(Output *output, SideData *side, size_t size) {
  require(size <= side->escaped.size);
  put(output, side->escaped.data, size);
  side->escaped.data += size;
  side->escaped.size -= size;
}

INLINE void put_lines(Output *output, SideData *side, const uint8_t *data, const Read *read,
                      uint32_t crlf_form) {
  uint32_t left = read->length;
  for (uint32_t breaks = read->form & FORM_WRAPPED ? next_extra(side) : 0; breaks; breaks--) {
    uint32_t size = next_extra(side);
    require(size <= left);
    put_from_buffer(output, data + read->length - left, size);
    put_line_end(output, read->form & crlf_form);
    left -= size;
  }
  put_from_buffer(output, data + read->length - left, left);
}

INLINE void put_title(Output *output, const char *sign, const Read *read, const uint8_t *name) {
  put(output, sign, 1);
  put_from_buffer(output, name, read->name_size);
  put_line_end(output, read->form & FORM_CR_NAME);
}

INLINE void put_fasta_record(Output *output, SideData *side, const Read *read, const uint8_t *name,
                             const uint8_t *letters) {
  if (!(read->form & FORM_UNTITLED)) put_title(output, ">", read, name);
  put_lines(output, side, letters, read, FORM_CR_BASES);
  if (!(read->form & (FORM_UNTERMINATED | FORM_NO_LINES))) put_line_end(output, read->form & FORM_CR_BASES);
}

INLINE void put_fastq_record(Output *output, SideData *side, const Read *read, const uint8_t *name,
                             const uint8_t *letters, const uint8_t *scores) {
  put_title(output, "@", read, name);
  put_lines(output, side, letters, read, FORM_CR_BASES);
  put_line_end(output, read->form & FORM_CR_BASES);
  put(output, "+", 1);
  if (read->form & FORM_PLUS_NAME) put_from_buffer(output, name, read->name_size);
  if (read->form & FORM_PLUS_ID) put_from_buffer(output, name, id_size(name, read->name_size));
  if (read->form & FORM_PLUS_TEXT) put_escaped(output, side, next_extra(side));
  put_line_end(output, read->form & FORM_CR_PLUS);
  put_lines(output, side, scores, read, FORM_CR_SCORES);
  if (!(read->form & FORM_UNTERMINATED)) put_line_end(output, read->form & FORM_CR_SCORES);
}

static void assemble_text(Reads *reads, Span escaped) {
  size_t size = reads->text_size;
  uint8_t *text = buffer_resize(&reads->pool, &reads->text, size);
  uint8_t *letters =
      reads->protein ? reads->scores.data : buffer_reserve(&reads->pool, &reads->scratch, size);
  join_letters(reads, letters);
  const uint8_t *scores = reads->scores.data;
  const uint32_t *extras = (const uint32_t *)reads->extras.data;
  SideData side = {extras, extras + reads->extras.size / sizeof *extras, escaped};
  uint32_t parts = part_count(reads->pairs), part = 0;
  Output outputs[MOST_PARTS];
  FOR_EACH (i, parts)
    outputs[i] =
        (Output){text + reads->part_starts[i], text + (i + 1u < parts ? reads->part_starts[i + 1] : size)};

  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    const uint8_t *name = reads->name_text + read->name_at;
    Output output = outputs[part];
    if (read->form & FORM_AFTER_GAP) put_escaped(&output, &side, next_extra(&side));
    if (reads->fasta) {
      put_fasta_record(&output, &side, read, name, letters);
    } else {
      put_fastq_record(&output, &side, read, name, letters, scores);
      scores += read->length;
    }
    outputs[part] = output;
    if (++part == parts) part = 0;
    letters += read->length;
  }
  put_escaped(&outputs[parts - 1], &side, side.escaped.size);
  FOR_EACH (i, parts) require(outputs[i].at == outputs[i].end);
}
