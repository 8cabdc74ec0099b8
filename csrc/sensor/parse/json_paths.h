// Follows the text between two JSON values. A value's path names its column, and is all the state there is.
#pragma once

#include "numerals.h"

// A path is a run of steps: one of these bytes, then a key, an index or a SenML name. The elements of a long
// array share one column, since they are a signal or a batch of records.
enum { STEP_KEY = 1, STEP_INDEX, STEP_SHARED, MOST_PATH = 240, MOST_STEP = 48, LONG_ARRAY = 16 };

typedef struct {
  uint8_t bytes[MOST_PATH + MOST_STEP + 8];
  uint32_t size;
} Path;

enum { LEADS_TO_VALUE, LEADS_TO_LINE, LEADS_NOWHERE };

typedef struct {
  const uint8_t *end;
  int leads;
  bool opens_record, names_record;  // an object in an array, and whether it has a SenML name
} Passage;

INLINE bool is_blank(uint8_t byte) { return byte == ' ' || byte == '\t' || byte == '\r'; }

// The closing quote of the string whose text starts at `at`, or else the end of the line.
OUTLINE const uint8_t *string_end(const uint8_t *at, const uint8_t *end) {
  while (at < end && *at != '"' && *at != '\n') at += 1 + (*at == '\\' && at + 1 < end && at[1] != '\n');
  return at;
}

static uint32_t last_step(const Path *path) {
  uint32_t at = path->size;
  while (at && path->bytes[--at] > STEP_SHARED) continue;
  return at;
}

OUTLINE void name_last_step(Path *path, const uint8_t *name, size_t size) {
  path->size = last_step(path) + 1;
  FOR_EACH (i, MIN(size, MOST_STEP)) path->bytes[path->size++] = MAX(name[i], ' ');
}

static void next_index(Path *path) {
  uint64_t index = 0;
  uint8_t digits[32];
  read_digits(path->bytes + last_step(path) + 1, path->bytes + path->size, &index);
  index = index % 1000 + 1;
  name_last_step(path, digits, write_digits(digits, index, count_digits(index)) - digits);
}

static bool is_long_array(const uint8_t *at, const uint8_t *end) {
  const uint8_t *limit = at + MIN(end - at, 4096);
  int depth = 1, commas = 0;
  for (; at < limit && depth && *at != '\n' && commas < LONG_ARRAY; at++) {
    depth += ((*at | 32) == '{') - ((*at | 32) == '}');
    commas += *at == ',' && depth == 1;
  }
  return commas == LONG_ARRAY || (at == limit && commas > 3);
}

// Gives the last step the "n" of the flat object whose text starts at `at`.
static bool take_senml_name(Path *path, const uint8_t *at, const uint8_t *end) {
  end = at + MIN(end - at, 256);
  for (; end - at > 5 && *at != '}' && *at != '{' && *at != '\n'; at++) {
    if (memcmp(at, "\"n\":", 4)) continue;
    at += 4 + (at[4] == ' ');
    if (*at++ != '"') return false;
    name_last_step(path, at, string_end(at, end) - at);
    return true;
  }
  return false;
}

// Reads from the end of a value, or from where one should be, to the start of the next.
static Passage follow_json(Path *path, const uint8_t *at, const uint8_t *end) {
  Passage passage = {.leads = LEADS_NOWHERE};
  bool wants_key = false, wants_value = false;
  for (; at < end && path->size <= MOST_PATH; at++) {
    int step = path->size ? path->bytes[last_step(path)] : 0;
    if (*at == '\n') {
      return (Passage){.end = at + 1, .leads = LEADS_TO_LINE};
    } else if (*at == '{') {
      if (step == STEP_INDEX || step == STEP_SHARED) {
        passage.opens_record = true;
        passage.names_record |= take_senml_name(path, at + 1, end);
      }
      path->bytes[path->size++] = STEP_KEY;
      wants_key = true, wants_value = false;
    } else if (*at == '[') {
      path->bytes[path->size++] = is_long_array(at + 1, end) ? STEP_SHARED : STEP_INDEX;
      if (path->bytes[path->size - 1] == STEP_INDEX) path->bytes[path->size++] = '1';
      wants_key = false, wants_value = true;
    } else if (step && (*at == '}' || *at == ']')) {
      path->size = last_step(path);
      wants_key = wants_value = false;
    } else if (step && *at == ',') {
      if (step == STEP_INDEX) next_index(path);
      wants_key = step == STEP_KEY, wants_value = !wants_key;
    } else if (wants_key && *at == '"') {
      const uint8_t *key = at + 1, *quote = string_end(key, end);
      if (quote == end || *quote != '"') break;
      name_last_step(path, key, quote - key);
      at = quote;
      wants_key = false;
    } else if (*at == ':' && step == STEP_KEY && !wants_value) {
      wants_value = true;
    } else if (!is_blank(*at)) {
      if (wants_value) passage.leads = LEADS_TO_VALUE;
      break;
    }
  }
  // A chunk may end between the elements of a long array.
  if (at == end && wants_value && path->bytes[path->size - 1] == STEP_SHARED) passage.leads = LEADS_TO_VALUE;
  passage.end = at;
  return passage;
}
