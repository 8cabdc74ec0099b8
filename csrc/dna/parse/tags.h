// Tags as BAM writes them (SAM specification, section 4.2.4): two letters, a type and a value. A FASTQ
// title's lists are brought into the same form (title_tags.h), so that one model serves both.
#pragma once

#include "reads.h"

enum { TAG_HEAD = 3, ARRAY_HEAD = 8 };  // the bytes before a value, and before an array's items

#define TAG_NAME(text) ((uint32_t)(uint8_t)(text)[0] | (uint8_t)(text)[1] << 8)

INLINE uint32_t load32(const void *at) {
  uint32_t word;
  memcpy(&word, at, sizeof word);
  return word;
}

// The bytes of a value of this type, or 0 if it is no number or letter.
INLINE uint32_t type_size(uint8_t type) {
  switch (type) {
    case 'A':
    case 'c':
    case 'C':
      return 1;
    case 's':
    case 'S':
      return 2;
    case 'i':
    case 'I':
    case 'f':
      return 4;
    case 'd':
      return 8;
  }
  return 0;
}

INLINE bool is_integer_type(uint8_t type) {
  return (type | 32) == 'c' || (type | 32) == 's' || (type | 32) == 'i';
}

// `at` has slack. What is no integer gives its bits.
INLINE int64_t load_value(const uint8_t *at, uint8_t type) {
  int spare = 64 - 8 * type_size(type);
  uint64_t top = load64(at) << spare;
  return type == 'c' || type == 's' || type == 'i' ? (int64_t)top >> spare : (int64_t)(top >> spare);
}

// Of the tag at `tag`, or 0 if it is malformed or passes `end`.
INLINE size_t tag_size(const uint8_t *tag, const uint8_t *end) {
  size_t left = end - tag;
  if (left <= TAG_HEAD) return 0;
  if (tag[2] == 'Z' || tag[2] == 'H') {
    const uint8_t *zero = memchr(tag + TAG_HEAD, 0, left - TAG_HEAD);
    return zero ? zero + 1 - tag : 0;
  }
  bool is_array = tag[2] == 'B' && left >= ARRAY_HEAD;
  size_t each = type_size(tag[is_array ? 3 : 2]);
  size_t size = is_array ? ARRAY_HEAD + each * load32(tag + 4) : TAG_HEAD + each;
  return each && size <= left ? size : 0;
}

typedef struct {
  uint8_t *at, *end;
} TagList;

INLINE TagList tags_of(const Reads *reads, uint32_t read) {
  const uint32_t *ends = (const uint32_t *)reads->tag_ends.data;
  return (TagList){reads->tags.data + (read ? ends[read - 1] : 0), reads->tags.data + ends[read]};
}

// The first tag of that name, or NULL. The search is kept short, since it is made for several tags of a read.
static const uint8_t *find_tag(TagList tags, uint32_t name) {
  enum { MOST_TRIES = 256 };
  for (size_t size, tries = 0; tries < MOST_TRIES && (size = tag_size(tags.at, tags.end));
       tags.at += size, tries++) {
    if (TAG_NAME(tags.at) == name) return tags.at;
  }
  return NULL;
}

// Appends a comma and the number. The buffer's slack is room enough.
INLINE void append_item(Pool *pool, Buffer *text, int64_t number) {
  uint8_t *to = buffer_extend(pool, text, 0), *start = to;
  *to++ = ',';
  if (number < 0) *to++ = '-', number = -number;
  for (int64_t limit = 10; number >= limit; limit *= 10) to++;
  text->size += to + 1 - start;
  do *to-- = '0' + number % 10;
  while (number /= 10);
}

// Reads what `append_item` writes, and returns its end. Gives NULL for any other spelling.
INLINE const uint8_t *read_item(const uint8_t *at, const uint8_t *end, int64_t *number) {
  enum { MOST_DIGITS = 10 };
  if (end - at < 2 || *at++ != ',') return NULL;
  bool negative = *at == '-';
  const uint8_t *first = at += negative;
  int64_t value = 0;
  while (at < end && at - first < MOST_DIGITS && (uint8_t)(*at - '0') < 10) value = value * 10 + *at++ - '0';
  *number = negative ? -value : value;
  return at == first || (*first == '0' && (negative || at > first + 1)) ? NULL : at;
}
