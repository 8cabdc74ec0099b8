// Moves the long tags of FASTQ titles, which are MM and the arrays of integers, to the model of tags.
//
// A title keeps the start of each, such as "ML:B:C", which marks its place. A tag that would not come back
// in the same spelling stays in the title.
#pragma once

#include "tags.h"

enum { MM_START = sizeof "MM:Z:" - 1, ARRAY_START = sizeof "ML:B:C" - 1 };

INLINE const uint8_t *word_end(const uint8_t *at, const uint8_t *end) {
  const uint8_t *tab = memchr(at, '\t', end - at);
  return tab ? tab : end;
}

// How much of this word is the start of a long tag, or 0 if it is none.
INLINE size_t long_tag_start(const uint8_t *word, size_t size) {
  if (size >= MM_START && !memcmp(word, "MM:Z:", MM_START)) return MM_START;
  return size >= ARRAY_START && !memcmp(word + 2, ":B:", 3) && is_integer_type(word[5]) ? ARRAY_START : 0;
}

static bool take_modifications(Reads *reads, const uint8_t *word, const uint8_t *end) {
  if (memchr(word, 0, end - word)) return false;
  buffer_append(&reads->pool, &reads->tags, "MMZ", TAG_HEAD);
  buffer_append(&reads->pool, &reads->tags, word + MM_START, end - word - MM_START);
  buffer_append(&reads->pool, &reads->tags, "", 1);
  return true;
}

static bool take_array(Reads *reads, const uint8_t *word, const uint8_t *end) {
  uint8_t type = word[5];
  size_t each = type_size(type), most = ARRAY_HEAD + (end - word) / 2 * each;
  uint8_t *tag =
      (uint8_t *)buffer_reserve(&reads->pool, &reads->tags, reads->tags.size + most) + reads->tags.size;
  uint32_t count = 0;
  for (const uint8_t *at = word + ARRAY_START; at < end; count++) {
    int64_t number;
    if (!(at = read_item(at, end, &number))) return false;
    if (load_value(memcpy(tag + ARRAY_HEAD + count * each, &number, sizeof number), type) != number)
      return false;
  }
  memcpy(tag, (uint8_t[]){word[0], word[1], 'B', type}, 4);
  memcpy(tag + 4, &count, sizeof count);
  reads->tags.size += ARRAY_HEAD + count * each;
  return true;
}

static void take_title_tags(Reads *reads) {
  Buffer *titles = &reads->titles;
  titles->size = reads->tags.size = reads->tag_ends.size = 0;
  FOR_EACH (i, reads->count) {
    Read *read = read_at(reads, i);
    const uint8_t *word = reads->name_text + read->name_at, *end = word + read->name_size;
    read->name_at = titles->size;
    for (const uint8_t *stop;; word = stop + 1) {
      stop = word_end(word, end);
      size_t start = long_tag_start(word, stop - word);
      bool taken = start && (start == MM_START ? take_modifications : take_array)(reads, word, stop);
      buffer_append(&reads->pool, titles, word, taken ? start : (size_t)(stop - word));
      if (stop == end) break;
      buffer_append(&reads->pool, titles, "\t", 1);
    }
    read->name_size = titles->size - read->name_at;
    buffer_append32(&reads->pool, &reads->tag_ends, reads->tags.size);
  }
  // The models of names may read as far as the chunk is long.
  buffer_reserve(&reads->pool, titles, reads->text_size);
  reads->name_text = buffer_resize(&reads->pool, titles, titles->size);
}

static void append_tag_value(Reads *reads, const uint8_t *tag, size_t size) {
  if (tag[2] == 'Z') return buffer_append(&reads->pool, &reads->titles, tag + TAG_HEAD, size - TAG_HEAD - 1);
  require(tag[2] == 'B' && is_integer_type(tag[3]));
  for (size_t at = ARRAY_HEAD, each = type_size(tag[3]); at < size; at += each)
    append_item(&reads->pool, &reads->titles, load_value(tag + at, tag[3]));
}

static void return_title_tags(Reads *reads) {
  Buffer *titles = &reads->titles;
  titles->size = 0;
  FOR_EACH (i, reads->count) {
    Read *read = read_at(reads, i);
    TagList tags = tags_of(reads, i);
    const uint8_t *word = reads->name_text + read->name_at, *end = word + read->name_size;
    read->name_at = titles->size;
    for (const uint8_t *stop;; word = stop + 1) {
      stop = word_end(word, end);
      buffer_append(&reads->pool, titles, word, stop - word);
      if (stop > word && long_tag_start(word, stop - word) == (size_t)(stop - word)) {
        size_t size = tag_size(tags.at, tags.end);
        require(size);
        append_tag_value(reads, tags.at, size);
        tags.at += size;
      }
      require(titles->size <= reads->text_size);
      if (stop == end) break;
      buffer_append(&reads->pool, titles, "\t", 1);
    }
    read->name_size = titles->size - read->name_at;
  }
  reads->name_text = buffer_resize(&reads->pool, titles, titles->size);
}
