// Passes the names of a chunk to and from a model of text, as lines.
#pragma once

#include "common/span.h"
#include "reads.h"

static Span join_titles(Reads *reads) {
  reads->names.size = 0;
  FOR_EACH (i, reads->count) {
    const Read *read = read_at(reads, i);
    buffer_append(&reads->pool, &reads->names, reads->name_text + read->name_at, read->name_size);
    buffer_append(&reads->pool, &reads->names, "\n", 1);
  }
  return span_of(&reads->names);
}

static void split_titles(Reads *reads, Span lines) {
  const uint8_t *text =
      memcpy(buffer_resize(&reads->pool, &reads->names, lines.size), lines.data, lines.size);
  reads->name_text = text;
  uint32_t at = 0;
  FOR_EACH (i, reads->count) {
    const uint8_t *end = memchr(text + at, '\n', lines.size - at);
    require(end);
    read_at(reads, i)->name_at = at;
    read_at(reads, i)->name_size = end - text - at;
    at = end + 1 - text;
  }
}
