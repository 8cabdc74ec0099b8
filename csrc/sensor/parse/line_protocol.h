// Cuts InfluxDB's line protocol into cells: `pump,site=a flow=2.5,starts=7i,note="new seal" 1700000000`.
//
// The measurement and its tags are one label, which so names a device. As in JSON, a cell reaches to the
// start of the next value, and a field's key is the path of its column.
#pragma once

#include "cell_numbers.h"
#include "json_paths.h"

// The first of the `stops` that no backslash escapes, or else the end of the line.
static const uint8_t *find_unescaped(const uint8_t *at, const uint8_t *end, const char *stops) {
  while (at < end && *at != '\n' && !(*at && strchr(stops, *at)))
    at += 1 + (*at == '\\' && end - at > 1 && at[1] != '\n');
  return at;
}

static void name_field(Path *path, const uint8_t *key, const uint8_t *end) {
  path->bytes[0] = STEP_KEY, path->size = 1;
  for (; key < end && path->size <= MOST_STEP; key++)
    if (*key != '\\') path->bytes[path->size++] = MAX(*key, ' ');
}

// Gives `next` the path of the column that follows. It stays empty at the end of the line, and of the text.
static Cell cut_field(const uint8_t *at, const uint8_t *end, bool starts_line, Path *next) {
  static const uint8_t TIME[] = "timestamp";
  Cell cell = {.start = at, .value = at, .value_end = at};
  bool has_no_number = starts_line || *at == '"';
  if (*at == '"' && !starts_line) at = string_end(at + 1, end);
  at = find_unescaped(at, end, !starts_line ? ", \r" : *at == '#' ? "" : " ");
  if (!has_no_number && at < end) cell.value_end = at - (at > cell.value && (at[-1] == 'i' || at[-1] == 'u'));
  next->size = 0;
  if (!starts_line && end - at > 1 && *at == ' ' && is_digit(at[1])) {
    name_field(next, TIME, TIME + sizeof TIME - 1);
  } else if (at < end && *at != '\n') {
    const uint8_t *key = at + 1;
    at = find_unescaped(key, end, "=");
    if (at < end && *at == '=') name_field(next, key, at);
  }
  cell.end = at + (at < end);
  cell.unsure = at == end;
  cell.next = at == end ? COLUMN_TEXT : COLUMN_START;
  return cell;
}
