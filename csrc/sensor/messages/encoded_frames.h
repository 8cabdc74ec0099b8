// A frame inside JSON, in base64 or hex, as LoRaWAN servers publish a device's payload. Its cells write the
// frame itself, and the last one then turns that into text (parse/wire_numbers.h).
#pragma once

#include "cells.h"

enum { MOST_ENCODED_FRAME = 255, MOST_ENCODED_SUFFIX = 512, FEWEST_ENCODED_LETTERS = 8 };

// Returns the frame's size, or 0 unless `wire` writes it as this very text.
static uint32_t decode_frame(Span text, int wire, uint8_t *frame) {
  const char *letters = letters_of(wire);
  uint32_t bits = 0, held = 0, size = 0;
  for (size_t i = 0; i < text.size && text.data[i] != '='; i++) {
    const char *letter = text.data[i] ? strchr(letters, text.data[i]) : NULL;
    if (!letter || size == MOST_ENCODED_FRAME) return 0;
    bits = bits << letter_bits(wire) | (letter - letters), held += letter_bits(wire);
    if (held >= 8) frame[size++] = bits >> (held -= 8);
  }
  uint8_t again[2 * MOST_ENCODED_FRAME];
  uint8_t *end = write_derived((uint8_t *)memcpy(again, frame, size) + size, size, wire);
  return (size_t)(end - again) == text.size && !memcmp(again, text.data, text.size) ? size : 0;
}

// A `Gatherer` of the strings that follow the same key as the current one.
static uint32_t gather_encoded(MessageParser *messages, Span path, uint32_t size, uint8_t *frames,
                               uint32_t most) {
  const uint8_t *first = messages->encoded.data, *at = first;
  const uint8_t *end = at + MIN(messages->encoded.size, 1 << 20);
  size_t key_size = MIN(last_name(path).size + 2, (size_t)(at - messages->chunk.data));
  uint8_t frame[MOST_ENCODED_FRAME];
  uint32_t count = 0;
  if (messages->looked_ahead > 8 * messages->chunk.size) return 0;
  for (const uint8_t *quote; count < most && (quote = memchr(at, '"', end - at)); at = quote + 1)
    if (!memcmp(quote - key_size, first - key_size, key_size) &&
        decode_frame((Span){quote + 1, string_end(quote + 1, end) - quote - 1}, messages->wire, frame) ==
            size)
      memcpy(frames + count++ * size, frame, size);
  messages->looked_ahead += count < most ? end - first : at - first;
  return count;
}

// The parser's `parse_frame`.
static const uint8_t *parse_encoded_frame(void *context, Cells *cells, const uint8_t *at,
                                          const uint8_t *end) {
  MessageParser *messages = context;
  Parser *parser = messages->parser;
  Vocabulary *vocabulary = parser->vocabulary;
  Column *column = &vocabulary->columns[parser->column];

  Path path, beyond;
  memcpy(path.bytes, path_of(vocabulary, column).data, path.size = column->path_size);
  const uint8_t *quote =
      *at == '"' ? string_end(at + 1, at + MIN(end - at, 2 * MOST_ENCODED_FRAME + 2)) : end;
  if (quote == end || *quote != '"' || quote - at <= FEWEST_ENCODED_LETTERS) return NULL;

  // New columns must come in the order of their cells, so the one after the frame has to be known.
  beyond = path;
  Passage passage = follow_json(&beyond, quote + 1, quote + MIN(end - quote, MOST_ENCODED_SUFFIX));
  const uint64_t *known = map_find(&vocabulary->column_index, hash_span((Span){beyond.bytes, beyond.size}));
  if (passage.leads == LEADS_TO_VALUE ? !known : passage.leads != LEADS_TO_LINE) return NULL;
  uint32_t next = passage.leads == LEADS_TO_VALUE ? *known : COLUMN_START;

  uint8_t bytes[1 + MOST_ENCODED_FRAME + MOST_ENCODED_SUFFIX] = {'"'};
  uint32_t size = 0;
  int wire = column->frame_wire;
  for (int attempt = WIRE_HEX; attempt <= WIRE_BASE64 + 1; wire = attempt++)
    if ((size = decode_frame((Span){at + 1, quote - at - 1}, wire, bytes + 1))) break;
  // Digits alone are more likely a number, unless the column has had words.
  uint64_t digits = 0;
  if (!size || (!column->label_count && read_digits(at + 1, quote, &digits) == quote)) return NULL;
  column->frame_wire = wire;
  Span from = {path.bytes, path.size}, frame = {bytes + 1, size};
  messages->encoded = (Span){at, end - at}, messages->wire = wire;
  const FramePart *parts = parts_of(messages, frame, from, gather_encoded);
  if (!parts) return NULL;

  uint8_t *frame_end = bytes + 1 + size;
  memcpy(frame_end, quote, passage.end - quote);
  Cells *row_cells = messages->cells;
  messages->cells = cells;
  messages->cell_start = bytes;
  messages->waiting = (Field){.start = bytes, .end = bytes + 1, .kind = FIELD_NULL};
  // The frame's columns are apart from all of text's, as those of binary messages are.
  beyond.bytes[0] = 0;
  memcpy(beyond.bytes + 1, path.bytes, path.size);
  from = (Span){beyond.bytes, path.size + 1};
  add_cells_of_parts(messages, frame, parts, from);
  add_cell(messages,
           (Field){frame_end, frame_end, .kind = FIELD_DERIVED, .style = {.marks = wire, .group = size}},
           from);
  close_cell(messages, frame_end + (passage.end - quote), next);
  messages->cells = row_cells;
  return passage.end;
}
