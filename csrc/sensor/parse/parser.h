// Cuts CSV, JSON lines and line protocol into cells. Nearly every cell is its column's last word with another
// number, so that is tried first.
#pragma once

#include "bare_numbers.h"
#include "cell_numbers.h"
#include "json_paths.h"
#include "line_protocol.h"

enum {
  MOST_TEXT = 1 << 16,
  BARE_MARK = '/',
  FEWEST_BLOCK_ROWS = 64,
  USUAL_BLOCK_ROWS = 512,
  MOST_FRAME_CELLS = 260
};

typedef struct {
  Coding *coding;
  Vocabulary *vocabulary;
  uint32_t column;
  uint64_t label_path;  // the hash of a column whose numbers name devices
  BareRun bare;
  bool is_endless;   // the line is too long for a row, so its cells are one signal
  bool spans_lines;  // quoted line breaks are followed. Exact coding does as well without, and survives stray
                     // quotes.
  // Adds the cells of a frame in a string, and returns their end or NULL. See messages/encoded_frames.h.
  const uint8_t *(*parse_frame)(void *context, Cells *cells, const uint8_t *at, const uint8_t *end);
  void *frame_context;
} Parser;

INLINE Span path_of(const Vocabulary *vocabulary, const Column *column) {
  return (Span){vocabulary->paths + column->path, column->path_size};
}

INLINE uint64_t hash_span(Span span) { return hash_bytes(0, span.data, span.size); }

// Other strings that look like base64 or hex are mostly identifiers.
static bool may_hold_frames(Span path) {
  static const char *const ENDINGS[] = {"data", "payload", "raw", "hex"};
  if (!path.size || !path.data[0] || path.data[0] > STEP_SHARED) return false;
  FOR_EACH (i, sizeof ENDINGS / sizeof *ENDINGS) {
    size_t size = strlen(ENDINGS[i]);
    const uint8_t *ending = path.data + path.size - MIN(size, path.size);
    if (size < path.size && (*ending | 32) == *ENDINGS[i] && !memcmp(ending + 1, ENDINGS[i] + 1, size - 1))
      return true;
  }
  return false;
}

static uint32_t column_at(Parser *parser, Span path) {
  Vocabulary *vocabulary = parser->vocabulary;
  Heap *heap = &parser->coding->heap;
  uint64_t hash = hash_span(path);
  const uint64_t *known = map_find(&vocabulary->column_index, hash);
  if (known) return *known;
  if (!has_room_for_column(parser->coding, vocabulary->column_count)) return COLUMN_TEXT;
  uint32_t id = add_column(heap, vocabulary);
  vocabulary->columns[id] = (Column){.path = vocabulary->path_count,
                                     .path_size = path.size,
                                     .labels_only = hash == parser->label_path,
                                     .frame_wire = may_hold_frames(path) ? WIRE_HEX : 0};
  vocabulary->path_count += path.size;
  FIT(heap, vocabulary->paths, vocabulary->path_count);
  memcpy(vocabulary->paths + vocabulary->columns[id].path, path.data, path.size);
  map_put(heap, &vocabulary->column_index, hash, id);
  return id;
}

// The path of a CSV column is its number.
static void parser_init(Parser *parser) {
  Vocabulary *vocabulary = parser->vocabulary;
  FIT(&parser->coding->heap, vocabulary->paths, ++vocabulary->path_count)[0] = '1';
  Column *first = &vocabulary->columns[COLUMN_START];
  first->path_size = 1;
  first->labels_only = hash_span(path_of(vocabulary, first)) == parser->label_path;
}

static Cell cut_text(const uint8_t *at, const uint8_t *end, uint32_t column) {
  Cell cell = {.start = at, .value = at, .value_end = at};
  for (end = at + MIN(end - at, MOST_TEXT); at < end && *at != '\n'; at++)
    if (*at == '"' && column != COLUMN_TEXT) column = COLUMN_QUOTED + COLUMN_UNQUOTED - column;
  cell.end = at + (at < end);
  cell.next = at < end && column != COLUMN_QUOTED ? COLUMN_START : column;
  cell.unsure = at == end;
  return cell;
}

INLINE bool ends_line(const uint8_t *at, const uint8_t *end) {
  return *at == '\n' || (*at == '\r' && at + 1 < end && at[1] != '\n' && at[1] != '\r');
}

static Cell cut_csv(Parser *parser, const Column *column, const uint8_t *at, const uint8_t *end) {
  uint8_t separator = parser->coding->options.separator, digits[32];
  Cell cell = {.start = at};
  end = at + MIN(end - at, MOST_TEXT);
  while (at < end && *at == ' ') at++;
  bool opened = at < end && *at == '"', quoted = false, spans_lines = parser->spans_lines;
  cell.value = at + opened;
  cell.holds_commas = opened || separator != ',';
  for (; at < end; at++) {
    quoted ^= opened && *at == '"';
    if (ends_line(at, end) ? !(quoted && spans_lines) : *at == separator && !quoted) break;
  }
  for (cell.value_end = at; cell.value_end > cell.value; cell.value_end--)
    if (!is_blank(cell.value_end[-1]) && cell.value_end[-1] != '"') break;
  cell.end = at + (at < end);
  if (at == end) {
    cell.value_end = cell.value;  // the rest of the number may be in the next chunk
    cell.next = !spans_lines ? COLUMN_TEXT : quoted ? COLUMN_QUOTED : COLUMN_UNQUOTED;
    cell.unsure = true;
  } else if (*at == separator && parser->is_endless && parser->column != COLUMN_START) {
    cell.next = parser->column;
  } else if (*at == separator) {
    uint64_t number = 0;
    Span path = path_of(parser->vocabulary, column);
    read_digits(path.data, path.data + path.size, &number);
    number++;
    cell.next =
        column_at(parser, (Span){digits, write_digits(digits, number, count_digits(number)) - digits});
    // The last column takes the rest of the line, unless that would put it under the wrong bound.
    if (cell.next == COLUMN_TEXT) cell.next = spans_lines ? COLUMN_UNQUOTED : parser->column;
  }
  return cell;
}

static Cell cut_json(Parser *parser, Span from, const uint8_t *at, const uint8_t *end) {
  Cell cell = {.start = at, .value = at, .holds_commas = *at == '"'};
  end = at + MIN(end - at, MOST_TEXT);
  if (*at == '"') {
    cell.value_end = string_end(++cell.value, end);
    at = cell.value_end + (cell.value_end < end && *cell.value_end == '"');
  } else {
    while (at < end && *at > ' ' && *at != ',' && (*at | 32) != '{' && (*at | 32) != '}') at++;
    cell.value_end = at;
  }
  if (at == end) cell.value_end = cell.value;
  Path path;
  memcpy(path.bytes, from.data, path.size = from.size);
  Passage passage = follow_json(&path, at, end);
  if (passage.end == cell.start) return cut_text(at, end, COLUMN_TEXT);
  cell.end = passage.end;
  if (passage.leads == LEADS_TO_VALUE) cell.next = column_at(parser, (Span){path.bytes, path.size});
  if (passage.leads == LEADS_NOWHERE) cell.next = COLUMN_TEXT;
  cell.unsure = passage.leads == LEADS_NOWHERE || passage.names_record ||
                (passage.opens_record && parser->coding->options.lossy);
  return cell;
}

static uint32_t intern_word(Parser *parser, Word word) {
  Vocabulary *vocabulary = parser->vocabulary;
  const uint8_t *spelling = vocabulary->letters + vocabulary->letter_count;
  uint64_t hash = hash_word(word.column | (uint64_t)word.next << 20, (uint64_t)word.owner << 40);
  hash = hash_bytes(hash, spelling, word.size);
  const uint64_t *id = map_find(&vocabulary->word_index, hash);
  Word *known = id ? &vocabulary->words[*id] : NULL;
  if (known && known->column == word.column && known->next == word.next && known->owner == word.owner &&
      known->size == word.size && !memcmp(vocabulary->letters + known->spelling, spelling, word.size)) {
    known->unsure |= word.unsure;
    return *id;
  }
  map_put(&parser->coding->heap, &vocabulary->word_index, hash, vocabulary->word_count);
  return add_word(&parser->coding->heap, vocabulary, word);
}

// A column's numbers ahead of its first decimal comma or its first thousands may have been misread.
static void fix_earlier(Vocabulary *vocabulary, const Column *column, Style style) {
  FOR_EACH (i, MIN(column->word_count, 64)) {
    Word *word = &vocabulary->words[column->words[i + 1]];
    word->fixed |= point_of(word->style) != point_of(style);
  }
}

INLINE bool is_bare(const Word *word) {
  return !(word->column | word->next) && word->style.kind == CELL_DECIMAL;
}

static uint32_t bare_owner(Parser *parser) {
  uint8_t path[] = {'1', BARE_MARK, '0' + parser->bare.decimals};
  uint32_t owner = parser->bare.decimals == parser->bare.first_decimals
                       ? COLUMN_START
                       : column_at(parser, (Span){path, sizeof path});
  return owner == COLUMN_TEXT ? COLUMN_START : owner;
}

// For a label, an empty one at the cell's start.
static Numeral numeral_in(Parser *parser, Cell cell, int decimals, Number *number) {
  cell.allows_other_minus = reads_other_minus_signs(&parser->coding->options);
  Numeral numeral;
  const Column *column = &parser->vocabulary->columns[parser->column];
  if (find_numeral(parser->vocabulary, column, cell, decimals, &numeral, number)) return numeral;
  return (Numeral){.start = cell.start, .end = cell.start};
}

static uint32_t word_of_cell(Parser *parser, Cell cell, const Numeral *numeral) {
  Vocabulary *vocabulary = parser->vocabulary;
  Style style = numeral->style;
  style.prefix = numeral->start - cell.start;
  Word word = {.column = parser->column,
               .next = cell.next,
               .owner = parser->column,
               .style = style,
               .unsure = cell.unsure};
  if (is_bare(&word)) word.owner = bare_owner(parser);
  word.size = sizeof style + style.prefix + style.pattern + (cell.end - numeral->end);
  word.fixed = style.kind == CELL_DATE || numeral->start != cell.value || numeral->end != cell.value_end;
  uint8_t *spelling = reserve_spelling(&parser->coding->heap, vocabulary, word.size);
  memcpy(spelling, &style, sizeof style);
  memcpy(spelling += sizeof style, cell.start, style.prefix);
  memcpy(spelling += style.prefix, numeral->pattern, style.pattern);
  memcpy(spelling + style.pattern, numeral->end, cell.end - numeral->end);

  uint32_t id = intern_word(parser, word);
  if (style.kind != CELL_DECIMAL && style.kind != CELL_DATE) return id;
  Column *column = &vocabulary->columns[parser->column];
  Style before = vocabulary->words[column->last_number].style;
  if (style.marks & ~before.marks & STYLE_COMMA || (style.group && !before.group))
    fix_earlier(vocabulary, column, style);
  return column->last_number = id;
}

// `decimals` is what a new run of bare numbers is expected to show, or -1.
OUTLINE uint32_t parse_cell(Parser *parser, const uint8_t **cursor, const uint8_t *end, int decimals,
                            Number *number) {
  Vocabulary *vocabulary = parser->vocabulary;
  const uint8_t *at = *cursor;
  Column *column = &vocabulary->columns[parser->column];
  Span path = path_of(vocabulary, column);
  Cell cell;
  if (!path.size) {
    cell = cut_text(at, end, parser->column);
  } else if (parser->coding->options.line_protocol) {
    Path next;
    cell = cut_field(at, at + MIN(end - at, MOST_TEXT), parser->column == COLUMN_START, &next);
    if (next.size) cell.next = column_at(parser, (Span){next.bytes, next.size});
  } else if (path.data[0] <= STEP_SHARED) {
    cell = cut_json(parser, path, at, end);
  } else if (parser->column == COLUMN_START && (*at | 32) == '{') {
    cell = cut_json(parser, (Span){path.data, 0}, at, end);
  } else {
    cell = cut_csv(parser, column, at, end);
  }
  Numeral numeral = numeral_in(parser, cell, decimals, number);
  *cursor = cell.end;
  uint32_t id = word_of_cell(parser, cell, &numeral);
  return vocabulary->columns[parser->column].guess = id;
}

INLINE bool starts_with(const uint8_t *at, const uint8_t *end, const uint8_t *letters, uint32_t size) {
  if (LIKELY(size < 8 && end - at >= 8)) return !((load64(at) ^ load64(letters)) & ((1ull << 8 * size) - 1));
  return (size_t)(end - at) >= size && !memcmp(at, letters, size);
}

// Returns the end of the cell, or NULL if it is not this word.
INLINE const uint8_t *match_word(const Vocabulary *vocabulary, const Word *word, const uint8_t *at,
                                 const uint8_t *end, Number *number) {
  const uint8_t *letters = word_text(vocabulary, word);
  Style style = word->style;
  if (UNLIKELY(word->unsure) || (style.prefix && !starts_with(at, end, letters, style.prefix))) return NULL;
  at += style.prefix;
  if (style.kind == CELL_DECIMAL) at = read_decimal(at, end, &style, false, number);
  if (style.kind == CELL_DATE) at = read_date(at, end, letters + style.prefix, &style, false, number);
  uint32_t done = style.prefix + style.pattern, rest = text_size(word) - done;
  if (UNLIKELY(!at || !starts_with(at, end, letters + done, rest))) return NULL;
  at += rest;
  // In JSON a word reaches to the next value.
  return UNLIKELY(word->next && (at == end || ((*at | 32) == '{') | ((*at == ' ') & (at[-1] == ':')))) ? NULL
                                                                                                       : at;
}

// Stops at the first line end after `enough` cells, or at `room`. Returns where it stopped.
static const uint8_t *parse_cells(Parser *parser, const uint8_t *at, const uint8_t *end, Cells *cells,
                                  uint32_t enough, uint32_t room) {
  Vocabulary *vocabulary = parser->vocabulary;
  uint32_t count = 0, rows = 0, column = parser->column;
  cells->row_starts[0] = at;
  while (at < end && count < room) {
    uint32_t id = vocabulary->columns[column].guess;
    Number *number = &cells->numbers[count];
    const uint8_t *after = id ? match_word(vocabulary, &vocabulary->words[id], at, end, number) : NULL;
    // A word that was made must be used, so a new run is looked for first.
    bool new_run = is_bare(&vocabulary->words[id]) &&
                   (!after || !parser->bare.started || bare_decimals(*number) != parser->bare.decimals) &&
                   starts_bare_run(&parser->bare, vocabulary->words[id].style, at, end);
    if (UNLIKELY(!after || new_run)) {
      parser->column = column;
      bool seeks_frame = parser->parse_frame && vocabulary->columns[column].frame_wire;
      cells->count = count;
      if (seeks_frame && room - count > MIN(end - at, MOST_FRAME_CELLS) &&
          (after = parser->parse_frame(parser->frame_context, cells, at, end))) {
        id = cells->words[count = cells->count - 1];
      } else {
        const uint8_t *cursor = at;
        id = parse_cell(parser, &cursor, end, new_run ? parser->bare.fewest : -1, number);
        after = cursor;
      }
      if (seeks_frame && *at == '"') vocabulary->columns[column].guess = 0;
    }
    at = after;
    column = vocabulary->words[id].next;
    cells->words[count++] = id;
    if (column != COLUMN_START) continue;
    parser->is_endless = false;
    cells->row_starts[++rows] = at;
    if (count >= enough && (rows >= USUAL_BLOCK_ROWS || count + 2 * count / rows >= room)) break;
  }
  parser->column = column;
  cells->count = count, cells->row_count = rows;
  return at;
}
