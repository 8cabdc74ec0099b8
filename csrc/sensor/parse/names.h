// The names that users know columns by: a number from 1, a header's title, or a JSON key or dotted path.
#pragma once

#include "parser.h"
#include "roles.h"

// What an encoder has been told. It outlasts all that is learned.
typedef struct {
  Heap heap;
  Map errors;    // by the hash of a name
  Map listed;    // the columns that an overall bound may change, by the hash of their key
  char *titles;  // of the CSV columns, each in TITLE_SIZE bytes
} Names;

INLINE bool is_json(Span path) { return path.size && path.data[0] <= STEP_SHARED; }

static Span title_of(const Names *names, Span path) {
  uint64_t number = 0;
  read_digits(path.data, path.data + path.size, &number);
  if (number - 1 >= piece_size(names->titles) / TITLE_SIZE) return (Span){0};
  const char *title = names->titles + (number - 1) * TITLE_SIZE;
  return (Span){(const uint8_t *)title, strnlen(title, TITLE_SIZE)};
}

static Span last_name(Span path) {
  size_t end = path.size;
  for (size_t at = end; at--;) {
    if (path.data[at] > STEP_SHARED) continue;
    if (path.data[at] == STEP_KEY) return (Span){path.data + at + 1, end - at - 1};
    end = at;
  }
  return (Span){path.data, 0};
}

// In an array's records "t" is SenML's time. Elsewhere it is as often a temperature.
static int role_of_path(const Names *names, Span path) {
  if (!is_json(path)) return role_of_name(title_of(names, path));
  Span name = last_name(path);
  bool is_in_array = memchr(path.data, STEP_INDEX, name.data - path.data) ||
                     memchr(path.data, STEP_SHARED, name.data - path.data);
  return is_in_array && name.size == 1 && *name.data == 't' ? ROLE_TIME : role_of_name(name);
}

// A label without its quotes and separator.
OUTLINE Span label_of(const Vocabulary *vocabulary, uint32_t id) {
  const Word *word = &vocabulary->words[id];
  const uint8_t *at = word_text(vocabulary, word), *end = at + text_size(word);
  if (is_json(path_of(vocabulary, &vocabulary->columns[word->column]))) {
    const uint8_t *stop = at < end && *at == '"' ? string_end(++at, end) : memchr(at, ',', end - at);
    end = stop ? stop : end;
  } else if (at < end) {
    end--;
  }
  if (end - at >= 3 && !memcmp(at, "\xEF\xBB\xBF", 3)) at += 3;
  while (at < end && (is_blank(*at) || *at == '"')) at++;
  while (at < end && (is_blank(end[-1]) || end[-1] == '"')) end--;
  return (Span){at, end - at};
}

// Writes a path with dots, and returns its size. A step with no name is left out.
OUTLINE size_t dotted(Span path, uint8_t *out) {
  size_t size = 0;
  FOR_EACH (i, path.size) {
    uint8_t byte = path.data[i];
    if (byte == BARE_MARK && !is_json(path)) break;
    if (byte > STEP_SHARED) out[size++] = byte;
    if (byte <= STEP_SHARED && size && i + 1 < (int)path.size && path.data[i + 1] > STEP_SHARED)
      out[size++] = '.';
  }
  return size;
}

// What a list of columns knows one by: its last JSON key, or else its number. `room` has the size of a Path.
static Span key_of(Span path, uint8_t *room) {
  Span name = is_json(path) ? last_name(path) : (Span){0};
  return name.size ? name : (Span){room, dotted(path, room)};
}

static bool is_listed(const Names *names, Span path) {
  uint8_t room[sizeof(Path)];
  return map_find(&names->listed, hash_span(key_of(path, room)));
}

OUTLINE void spell_name(char *out, size_t room, Span path, Span title) {
  uint8_t name[sizeof(Path)];
  if (!title.size) title = (Span){name, dotted(path, name)};
  size_t size = MIN(title.size, room - 1);
  FOR_EACH (i, size) out[i] = MAX(title.data[i], ' ');
  out[size] = 0;
}

// The bound of the most exact name that fits, or -1. The name of a group covers its measurements.
static double find_error(const Map *errors, Span path, int role) {
  uint8_t name[sizeof(Path)];
  size_t size = errors->count ? dotted(path, name) : 0;
  for (size_t end = size; end && (end == size || role == ROLE_MEASUREMENT); end--) {
    for (size_t start = 0; start < end && (end == size || name[end] == '.'); start++) {
      if (start && name[start - 1] != '.') continue;
      if (is_json(path) && start && end - start == 1 && is_digit(name[start])) continue;
      const uint64_t *error = map_find(errors, hash_bytes(0, name + start, end - start));
      if (error) return double_of(*error);
    }
  }
  return -1;
}
