// Turns a broker's binary messages into cells (parse/vocabulary.h), so that their numbers reach the same
// models as those of JSON. A message is a row. Its first cell stands for its topic, and each field is a cell
// whose word holds the keys, tags and lengths ahead of it. The words say how to write each number, so the
// decoder knows nothing of formats, and all that is here can change without a new version.
#pragma once

#include "formats.h"
#include "frames.h"

enum { FORMAT_VOTERS = 16, MOST_LEAD = 8, MOST_WIRE_PREFIX = 255, TOPIC_LETTERS = 3, MOST_IMPLIED = 16 };

// What the encoder has learned of messages. It starts zeroed.
typedef struct {
  Map layout_index;  // by the hash of a path and a size
  FrameLayout *layouts;
  Map unpacked_paths;
  Map formats;  // by topic
} MessageMemory;

// Lasts for a chunk, and starts zeroed.
typedef struct {
  Parser *parser;
  MessageMemory *memory;
  Span chunk;
  const MessageEnd *ends;
  uint32_t count, index;  // of the messages, and of the current one
  uint32_t run_end;       // where its topic's messages end
  int format;             // that most of these have
  size_t looked_ahead;    // bytes
  Reader reader, scout;
  Cells *cells;
  // A cell's word names the next column, so each field waits for the next.
  Field waiting;
  const uint8_t *cell_start;
  Span encoded;  // see encoded_frames.h: the text from the current frame on
  int wire;
} MessageParser;

static Span message_at(const MessageParser *messages, uint32_t index) {
  uint32_t start = index ? messages->ends[index - 1].end : 0;
  return (Span){messages->chunk.data + start, messages->ends[index].end - start - 1};
}

// One message may pass for another format by chance, so a topic's messages vote. Each that fits the topic's
// format adds to its lead, and each other takes from it.
static void choose_format(MessageParser *messages) {
  uint32_t first = messages->index, end = first, topic = messages->ends[first].topic;
  while (end < messages->count && messages->ends[end].topic == topic) end++;
  Map *formats = &messages->memory->formats;
  const uint64_t *known = map_find(formats, hash_word(0, topic));
  int format = known ? *known % FORMATS : FORMAT_FRAME, lead = known ? *known / FORMATS : 0;
  uint32_t voters = MIN(end - first, FORMAT_VOTERS);
  FOR_EACH (i, voters) {
    Span message = message_at(messages, first + (uint64_t)i * (end - first) / voters);
    bool fits =
        format < FORMAT_FRAME && message.size <= MOST_MESSAGE && read_as(&messages->scout, format, message);
    int found = fits ? format : read_message(&messages->scout, message);
    if (!lead) format = found;
    lead = found == format ? MIN(lead + 1, MOST_LEAD) : lead - 1;
  }
  map_put(&messages->parser->coding->heap, formats, hash_word(0, topic), lead * FORMATS + format);
  messages->run_end = end, messages->format = format;
}

static bool writes_field(Style style, const Field *field) {
  uint8_t bytes[16];
  size_t size = write_wire_number(bytes, style, field->number) - bytes;
  return size == (size_t)(field->end - field->start) && !memcmp(bytes, field->start, size);
}

// Encoders of CBOR and MessagePack differ in how short they make a number. The column's last habits are
// kept for as long as they fit. Returns a label's style if no style gives the field's bytes.
static Style find_style(const Field *field, Style last) {
  Style style = field->style;
  bool is_float = style.kind == CELL_FLOAT;
  if (is_float ? !is_finite(double_of(field->number.digits)) : field->number.digits > INT64_MAX)
    return (Style){0};
  if (style.marks < WIRE_CBOR) return writes_field(style, field) ? style : (Style){0};
  if (last.kind == style.kind && last.marks == style.marks && writes_field(last, field)) return last;
  for (int width = 0; width <= 8; width = MAX(2 * width, 1))
    FOR_EACH (habits, HABITS)
      FOR_EACH (shortening, is_float ? 3 : 1) {
        style.width = width, style.group = habits, style.exponent_width = is_float ? 3 - shortening : 0;
        if (writes_field(style, field)) return style;
      }
  return (Style){0};
}

// Makes the waiting field a cell, which reaches to `end`.
static void close_cell(MessageParser *messages, const uint8_t *end, uint32_t next) {
  Parser *parser = messages->parser;
  const Field *field = &messages->waiting;
  const Column *column = &parser->vocabulary->columns[parser->column];
  Number *number = &messages->cells->numbers[messages->cells->count];
  Cell cell = {messages->cell_start, field->start, field->end, end, next, .holds_commas = true};
  Numeral numeral = {.start = cell.start, .end = cell.start};
  // All fields share the last column once there is no room for more, and its numbers are decimals.
  bool takes_numbers = parser->column != COLUMN_TEXT && !column->labels_only;
  if (parser->column == COLUMN_START) {
    numeral.style.pattern = TOPIC_LETTERS;
    memcpy(numeral.pattern, &messages->ends[messages->index].topic, TOPIC_LETTERS);
  } else if (field->kind == FIELD_TEXT && takes_numbers) {
    numeral = numeral_in(parser, cell, -1, number);
  } else if (field->kind == FIELD_DERIVED) {
    numeral = (Numeral){field->style, .start = field->start, .end = field->end};
  } else if (field->kind == FIELD_NUMBER && takes_numbers && field->start - cell.start <= MOST_WIRE_PREFIX) {
    Style style = find_style(field, parser->vocabulary->words[column->guess].style);
    if (style.kind)
      numeral = (Numeral){style, .start = field->start, .end = field->end}, *number = field->number;
  }
  uint32_t id = messages->cells->words[messages->cells->count++] = word_of_cell(parser, cell, &numeral);
  if (parser->column >= FIXED_COLUMNS) parser->vocabulary->columns[parser->column].guess = id;
  parser->column = next;
  messages->cell_start = end;
}

// Floats have a column of their own, whose path has an empty step more. Integers join it where a format
// writes 21.0 as 21.
static void add_cell(MessageParser *messages, Field field, Span path) {
  Path of_floats;
  memcpy(of_floats.bytes, path.data, path.size);
  of_floats.bytes[path.size] = 0;
  Span float_path = {of_floats.bytes, path.size + 1};
  if (field.style.kind == CELL_INTEGER && field.style.marks >= WIRE_CBOR &&
      field.number.digits < 1ull << 53 &&
      map_find(&messages->parser->vocabulary->column_index, hash_span(float_path)))
    set_float(&field, field.style.marks, 8, bits_of(number_value(field.number, 0)));
  uint32_t column = column_at(messages->parser, field.style.kind == CELL_FLOAT ? float_path : path);
  close_cell(messages, messages->waiting.end, column);
  messages->waiting = field;
}

// Copies up to `most` frames like the current one from the rest of the chunk, and returns their count. That
// work is kept in proportion to the chunk.
typedef uint32_t Gatherer(MessageParser *messages, Span path, uint32_t size, uint8_t *frames, uint32_t most);

static uint32_t gather_binary(MessageParser *messages, Span path, uint32_t size, uint8_t *frames,
                              uint32_t most) {
  uint32_t count = 0;
  for (uint32_t index = messages->index; index < messages->count && count < most; index++) {
    Span message = message_at(messages, index);
    if (messages->looked_ahead > 8 * messages->chunk.size) break;
    messages->looked_ahead += message.size + 1;
    if (message.size < size || message.size > MOST_MESSAGE ||
        !read_as(&messages->scout, messages->format, message))
      continue;
    FOR_EACH (i, field_count(&messages->scout)) {
      const Field *field = field_of(&messages->scout, i);
      if (count < most && field->kind == FIELD_BYTES && field->end - field->start == size &&
          hash_span(field_path(&messages->scout, field)) == hash_span(path))
        memcpy(frames + count++ * size, field->start, size);
    }
  }
  return count;
}

// The layout for this frame, which is reviewed at growing intervals.
static const FramePart *parts_of(MessageParser *messages, Span frame, Span path, Gatherer *gather) {
  Coding *coding = messages->parser->coding;
  MessageMemory *memory = messages->memory;
  uint64_t hash = hash_word(hash_span(path), frame.size);
  const uint64_t *known = map_find(&memory->layout_index, hash);
  uint32_t id = known ? *known : memory->layout_index.count;
  if (!known) map_put(&coding->heap, &memory->layout_index, hash, id);
  FrameLayout *layout = &FIT(&coding->heap, memory->layouts, memory->layout_index.count)[id];
  if (layout->count >= layout->next_review) {
    ScratchTop top = coding->scratch.top;
    uint32_t most = MAX(MIN(MOST_SAMPLED_BYTES / frame.size, MOST_SAMPLED_FRAMES), KEPT_FRAMES);
    uint32_t count = layout->kept_count;
    uint8_t *frames = TAKE_ZEROS(&coding->scratch, uint8_t, WIDEST_FIELD + frame.size * most);
    if (count) memcpy(frames, layout->kept, count * frame.size);
    count += gather(messages, path, frame.size, frames + count * frame.size, most - count);
    // A signal shows within a frame, so a few long ones will do.
    for (uint32_t i = 0; frame.size > LONGEST_SEARCHED_ROW && count >= 3 && count < FEWEST_FRAMES; i++)
      memcpy(frames + frame.size * count++, frames + frame.size * i, frame.size);
    if (count >= FEWEST_FRAMES) review_layout(coding, layout, frames, count, frame.size);
    coding->scratch.top = top;
    heap_drop(&coding->heap, layout->kept);
    layout->kept = NULL, layout->kept_count = 0;
    layout->next_review =
        layout->count + (count < FEWEST_FRAMES ? FEWEST_FRAMES : MIN(3 * (layout->count + count), 1 << 15));
  }
  uint32_t kept = frame.size > LONGEST_SEARCHED_ROW ? FEWEST_FRAMES : KEPT_FRAMES;
  if (++layout->count + kept > layout->next_review) {
    FIT(&coding->heap, layout->kept, (layout->kept_count + 1) * frame.size);
    memcpy(layout->kept + layout->kept_count++ * frame.size, frame.data, frame.size);
  }
  return layout->parts;
}

// Protobuf packs repeated integers as varints. Bytes are read so until some at their path are none.
static bool add_packed_cells(MessageParser *messages, Field field, Span from) {
  uint64_t hash = hash_span(from), value;
  Map *refuted = &messages->memory->unpacked_paths;
  if (messages->format != FORMAT_PROTOBUF || map_find(refuted, hash)) return false;
  const uint8_t *at = field.start, *end = field.end;
  uint32_t count = 0;
  for (; at && at < end; count++) at = read_varint(at, end, &value);
  if (!at) return map_put(&messages->parser->coding->heap, refuted, hash, true), false;
  Path *path = &messages->scout.path;
  memcpy(path->bytes, from.data, from.size);
  field = (Field){.end = field.start};
  FOR_EACH (i, count) {
    field.start = field.end, field.end = read_varint(field.start, end, &value);
    set_integer(&field, WIRE_VARINT, 8, decimal(value, 0));
    count > LONG_ARRAY ? step_to(path, from.size, STEP_SHARED, "", 0)
                       : step_to_number(path, from.size, STEP_INDEX, decimal(i + 1, 0));
    add_cell(messages, field, (Span){path->bytes, path->size});
  }
  return true;
}

// A part's path ends with its offset, or a signal's with its channel. What else tells it from other layouts'
// parts follows in steps that have no names.
static void add_cells_of_parts(MessageParser *messages, Span frame, const FramePart *parts, Span from) {
  Path path;
  memcpy(path.bytes, from.data, from.size);
  FramePart part = {0};
  for (uint32_t at = 0, sample = 0; at < frame.size; at += size_of_part(part.kind)) {
    if (!part.channels) part = parts[at];
    if (part.kind == PART_CONSTANT) continue;
    SampleType type = type_of_part(part);
    Field field = {.start = frame.data + at, .end = frame.data + at + type.size};
    set_fixed(&field, type);
    step_to_number(&path, from.size, STEP_INDEX,
                   decimal(1 + (part.channels ? sample++ % part.channels : at), 0));
    for (uint32_t rest = (part.channels ? 0 : frame.size) * PART_KINDS + part.kind; rest; rest /= 2)
      path.bytes[path.size++] = rest % 2 ? STEP_INDEX : STEP_SHARED;
    add_cell(messages, field, (Span){path.bytes, path.size});
  }
}

static void add_cells_of_bytes(MessageParser *messages, Field field, Span path) {
  Span frame = {field.start, field.end - field.start};
  if (path.size > MOST_PATH || !frame.size) return add_cell(messages, field, path);
  if (add_packed_cells(messages, field, path)) return;
  const FramePart *parts = parts_of(messages, frame, path, gather_binary);
  parts ? add_cells_of_parts(messages, frame, parts, path) : add_cell(messages, field, path);
}

// A name is a cell only where many different ones follow a field. Otherwise the word of the field before
// tells it by the next column.
static bool is_implied(const MessageParser *messages, const Field *field) {
  const Parser *parser = messages->parser;
  return field->kind == FIELD_NAME && field->end - messages->waiting.end < MOST_WIRE_PREFIX / 2 &&
         parser->column != COLUMN_START &&
         parser->vocabulary->columns[parser->column].word_count < MOST_IMPLIED;
}

static void add_row(MessageParser *messages, Span message) {
  Reader *reader = &messages->reader;
  if (!read_as(reader, messages->format, message) && read_message(reader, message) == FORMAT_TEXT)
    read_as(reader, FORMAT_FRAME, message);
  messages->waiting = (Field){.start = message.data, .end = messages->cell_start = message.data};
  FOR_EACH (i, field_count(reader)) {
    const Field *field = field_of(reader, i);
    if (is_implied(messages, field)) continue;
    (field->kind == FIELD_BYTES ? add_cells_of_bytes : add_cell)(messages, *field, field_path(reader, field));
  }
  close_cell(messages, message.data + message.size + 1, COLUMN_START);
}

// Whether the message that starts at `at` is binary. Otherwise `text_end` is how far the text parser goes.
static bool is_at_binary(MessageParser *messages, const uint8_t *at, const uint8_t **text_end) {
  size_t offset = at - messages->chunk.data;
  if (messages->index && messages->ends[messages->index - 1].end > offset)
    messages->index = messages->run_end = 0;
  while (messages->index < messages->count && messages->ends[messages->index].end <= offset)
    messages->index++;
  *text_end = messages->chunk.data + messages->chunk.size;
  if (messages->index == messages->count) return false;
  if (messages->index >= messages->run_end) choose_format(messages);
  Span message = message_at(messages, messages->index);
  bool is_text = messages->format == FORMAT_TEXT;
  *text_end = messages->chunk.data + messages->ends[is_text ? messages->run_end - 1 : messages->index].end;
  return !is_text && at == message.data && message.size <= MOST_MESSAGE &&
         messages->parser->column == COLUMN_START;
}

// As `parse_cells`. `room` is two cells for each byte of the chunk, or far more than a message can have.
static const uint8_t *parse_messages(MessageParser *messages, const uint8_t *at, Cells *cells,
                                     uint32_t enough, uint32_t room) {
  uint32_t rows = cells->count = 0;
  messages->cells = cells;
  for (const uint8_t *text_end; at < messages->chunk.data + messages->chunk.size && cells->count < enough;) {
    if (is_at_binary(messages, at, &text_end)) {
      Span message = message_at(messages, messages->index);
      add_row(messages, message);
      cells->row_starts[rows++] = at;
      cells->row_starts[rows] = at += message.size + 1;
      continue;
    }
    Cells rest = {.words = cells->words + cells->count,
                  .numbers = cells->numbers + cells->count,
                  .row_starts = cells->row_starts + rows};
    at = parse_cells(messages->parser, at, text_end, &rest, enough - cells->count, room - cells->count);
    cells->count += rest.count, rows += rest.row_count;
  }
  return at;
}
