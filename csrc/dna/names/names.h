// Codes each field of a read's name (name_fields.h) against the field that last stood in its place.
//
// Most fields do not change, and cost one flag. For one that does, the encoder picks a way to code it and
// says which. A number is coded as a step from the last one if the values drift, as counters and sorted
// coordinates do, and as itself if they jump about. It may also repeat the number before it, or the read's
// length. Text is coded as an entry of a table of earlier texts, as a part of the read's ID, as hex digits,
// or byte by byte. A mate's name is coded against its partner's, and in BAM it is the same.
#pragma once

#include "common/adaptive.h"
#include "dna/parse/bam.h"
#include "name_lists.h"

// A place is a word of the name and a field of that word, so that a word of varying form does not
// upset the words after it. Further words and fields share the last place.
enum { NAME_WORDS = 32, WORD_FIELDS = 24, KNOWN_TEXTS = 4096, UUID_FIELDS = 5 };

enum { AS_STEP, AS_NUMBER, AS_LAST_NUMBER, AS_LENGTH, AS_KNOWN, AS_HEX, AS_TEXT, AS_COPY, NEW_WIDTH = 8 };

typedef struct {
  uint8_t bytes[FIELD_SIZE];
  uint32_t size;
} Text;

typedef struct {
  Text text;
  uint32_t separator, width, hex_size;
  uint64_t number;
} Value;

typedef struct {
  Flag same[4], same_separator, same_way, falls[2], same_byte[2];
  uint8_t way, changed;
} FieldOdds;

typedef struct {
  Value value;
  FieldOdds odds[2];  // of first reads and of mates
  struct {            // the encoder's: does the last number predict better than a much older one?
    uint64_t older[2];
    uint32_t changes;
    int32_t advantage;
  } drift;
} Place;

typedef struct {
  NodeTable nodes;
  Place places[NAME_WORDS * WORD_FIELDS];
  struct {
    NumberTrust way, step, number, text;
  } trust[NAME_WORDS * WORD_FIELDS];
  Text known[KNOWN_TEXTS];  // by hash: barcodes, run IDs and the like come back
  ListModel lists;
  ListOdds list_odds[NAME_WORDS];
} NameModel;

// What the fields so far tell about the rest of the name.
typedef struct {
  const uint8_t *text_end;  // of an encoder's chunk
  uint32_t read_length;
  uint64_t last_number;  // of those that changed: SRA repeats its counter
  uint32_t first_step;   // the rough size of the first step: a jump in one coordinate means a jump in others
  bool mate, changed;
} NameState;

static void names_init(NameModel *model, Pool *pool) { model->nodes = node_table(pool, 16); }

INLINE uint32_t known_slot(const uint8_t *text, uint32_t size) {
  uint32_t hash = size;
  FOR_EACH (i, size) hash = hash_pair(hash, text[i]);
  return hash % KNOWN_TEXTS;
}

INLINE uint64_t distance(uint64_t a, uint64_t b) { return a > b ? a - b : b - a; }

INLINE int choose_number_way(Place *place, const NameState *state, uint64_t number) {
  if (number == state->last_number && number > 9) return AS_LAST_NUMBER;
  if (number == state->read_length && (number > 99 || place->odds[state->mate].way == AS_LENGTH))
    return AS_LENGTH;
  if (state->mate) return AS_STEP;
  __auto_type drift = &place->drift;
  int gain =
      bit_length(distance(number, drift->older[1])) - bit_length(distance(number, place->value.number));
  drift->advantage += (gain * 65536 - drift->advantage) >> MIN(bit_length(drift->changes), 9);
  if (drift->changes++ % 64 == 0) {
    drift->older[1] = drift->changes > 1 ? drift->older[0] : number;
    drift->older[0] = number;
  }
  // The margin keeps the choice from flickering.
  return drift->advantage > (place->odds[0].way == AS_STEP ? 45000 : 85000) ? AS_STEP : AS_NUMBER;
}

// Nanopore names repeat the read's ID as its parent's. Returns UUID_FIELDS unless `text` is a part of the ID.
static uint32_t find_in_id(const NameModel *model, const uint8_t *text, uint32_t size) {
  FOR_EACH (field, UUID_FIELDS) {
    const Text *part = &model->places[field].value.text;
    if (part->size == size && !memcmp(part->bytes, text, size)) return field;
  }
  return UUID_FIELDS;
}

INLINE int choose_way(NameModel *model, Place *place, const NameState *state, const uint8_t *text,
                      Field field) {
  if (field.kind == FIELD_NUMBER) return choose_number_way(place, state, field.number);
  bool after_id = place >= model->places + WORD_FIELDS;
  if (field.kind == FIELD_HEX && after_id && find_in_id(model, text, field.size) < UUID_FIELDS)
    return AS_COPY;
  if (field.kind == FIELD_HEX && field.size <= 12) return AS_HEX;
  const Text *known = &model->known[known_slot(text, field.size)];
  if (field.size > 2 && known->size == field.size && !memcmp(known->bytes, text, field.size)) return AS_KNOWN;
  return field.kind == FIELD_HEX ? AS_HEX : AS_TEXT;
}

INLINE uint64_t code_step(NameModel *model, Coder *coder, int index, uint32_t context, NameState *state,
                          uint64_t number) {
  Place *place = &model->places[index];
  uint64_t last = place->value.number;
  bool falls = code_flag(coder, &place->odds[state->mate].falls[state->first_step & 1], number < last);
  context = hash_pair(context, state->first_step << 1 | falls);
  uint64_t step =
      code_number(coder, model->nodes, &model->trust[index].step, context, distance(number, last));
  int bits = bit_length(step);
  if (!state->first_step)
    state->first_step = (bits * 2 + (bits > 1 ? step >> (bits - 2) & 1 : 0) + 1) << 1 | falls;
  return falls ? last - step : last + step;
}

// `text` is NULL in a decoder.
static void code_text(NameModel *model, Coder *coder, int index, uint32_t context, int way, FieldOdds *odds,
                      const uint8_t *text, uint32_t size, Text *last) {
  NumberTrust *trust = &model->trust[index].text;
  if (way == AS_COPY) {
    uint32_t field = text ? find_in_id(model, text, size) : 0;
    *last = model
                ->places[code_up_to(coder, model->nodes, &model->trust[index].step, context, field,
                                    UUID_FIELDS - 1)]
                .value.text;
    return;
  }
  if (way == AS_KNOWN) {
    uint32_t slot = text ? known_slot(text, size) : 0;
    *last = model->known[code_up_to(coder, model->nodes, &model->trust[index].number, context, slot,
                                    KNOWN_TEXTS - 1)];
    return;
  }
  size = code_up_to(coder, model->nodes, &model->trust[index].way, context, size, FIELD_SIZE);
  bool same = true;
  FOR_EACH (i, size) {
    uint8_t byte = text ? text[i] : '0', expected = i < (int)last->size ? last->bytes[i] : 0;
    if (way == AS_HEX) {
      int digit = is_digit(byte) ? byte - '0' : byte - 'a' + 10;
      byte = "0123456789abcdef"[code_nibble(coder, model->nodes, &trust->depth[2], hash_pair(context, i + 1),
                                            digit)];
    } else if (expected && (same = code_flag(coder, &odds->same_byte[same], byte == expected))) {
      byte = expected;
    } else {
      byte = code_byte(coder, model->nodes, trust, hash_pair(context, expected + FIELD_SIZE + 1), byte);
    }
    last->bytes[i] = byte;
  }
  last->size = size;
  if (size > (way == AS_HEX ? 12 : 2)) model->known[known_slot(last->bytes, size)] = *last;
}

// Turns `value` into the field at `text`, which differs from it.
INLINE void code_change(NameModel *model, Coder *coder, int index, NameState *state, const uint8_t *text,
                        Field field, Value *value) {
  Place *place = &model->places[index];
  FieldOdds *odds = &place->odds[state->mate];
  NumberTrust *trust = &model->trust[index].way;
  uint32_t context = hash_pair(0, (index * 2 + state->mate) << 8);
  int way = text ? choose_way(model, place, state, text, field) : 0;

  bool padded = text && field.size > 1 && text[0] == '0';
  bool new_width =
      text && field.kind == FIELD_NUMBER && (padded ? field.size != value->width : field.size < value->width);
  if (!code_flag(coder, &odds->same_way, way == odds->way && !new_width)) {
    int coded = code_nibble(coder, model->nodes, &trust->depth[2], context, way + new_width * NEW_WIDTH);
    odds->way = coded % NEW_WIDTH;
    if (coded >= NEW_WIDTH)
      value->width = code_up_to(coder, model->nodes, trust, context + 1, padded ? field.size : 0, MAX_DIGITS);
  }
  way = odds->way;
  context = hash_pair(context, way + 2);

  if (way >= AS_KNOWN) {
    code_text(model, coder, index, context, way, odds, text, field.size, &value->text);
  } else {
    state->last_number = value->number =
        way == AS_LAST_NUMBER ? state->last_number
        : way == AS_LENGTH    ? state->read_length
        : way == AS_STEP
            ? code_step(model, coder, index, context, state, field.number)
            : code_number(coder, model->nodes, &model->trust[index].number, context, field.number);
    if (text) {
      value->text.size = field.size;
      if (LIKELY(field.size <= 8 && text + 8 <= state->text_end)) {
        memcpy(value->text.bytes, text, 8);
      } else {
        memcpy(value->text.bytes, text, field.size);
      }
    } else {
      value->text.size = write_number(value->text.bytes, value->number, value->width);
    }
  }
  value->hex_size = way == AS_HEX || way == AS_COPY ? value->text.size : 0;
  if (!code_flag(coder, &odds->same_separator, field.separator == value->separator)) {
    value->separator = code_up_to(coder, model->nodes, trust, context + 1, field.separator, END_OF_NAME);
  }
}

INLINE bool starts_with(const uint8_t *text, uint32_t left, const Value *value) {
  uint32_t size = value->text.size;
  if (size > left) return false;
  uint32_t after = size < left ? text[size] : END_OF_NAME;
  if (value->separator == NO_SEPARATOR) {
    if (after == END_OF_NAME || !size || (is_digit(text[size - 1]) ? !is_letter(after) : !is_digit(after)))
      return false;
  } else if (after != value->separator) {
    return false;
  }
  if (size < 8 && left >= 8) return !((load64(text) ^ load64(value->text.bytes)) << 8 << (56 - 8 * size));
  return !memcmp(text, value->text.bytes, size);
}

// Codes `name`, whose first word has the places of `word`, and returns its size. A decoder appends it to
// `sink`.
INLINE uint32_t code_fields(NameModel *model, Coder *coder, NameState state, int word, Span name,
                            TextSink sink, bool decoding) {
  const uint8_t *text = name.data;
  uint32_t done = 0;
  Value changed_in_mate;
  for (int field = 0;;) {
    int index = word * WORD_FIELDS + field;
    Place *place = &model->places[index];
    FieldOdds *odds = &place->odds[state.mate];
    Value *value = &place->value;
    bool same = !decoding && starts_with(text + done, name.size - done, value);
    same = code_flag(coder, &odds->same[odds->changed * 2 + state.changed], same);
    odds->changed = state.changed = !same;
    if (!same) {
      if (state.mate)
        value = memcpy(&changed_in_mate, value, sizeof *value);  // the next pair follows the partner
      Field found = decoding ? (Field){0} : next_field(text + done, name.size - done, value->hex_size);
      code_change(model, coder, index, &state, decoding ? NULL : text + done, found, value);
    }
    uint32_t separator = value->separator, size = value->text.size + (separator < NO_SEPARATOR);
    if (decoding) {
      require(size || separator == END_OF_NAME);
      uint8_t *to = sink_extend(sink, size);
      memcpy(to, value->text.bytes, FIELD_SIZE);
      to[value->text.size] = separator;
    }
    done += size;
    if (separator == END_OF_NAME) return done;
    if (UNLIKELY(separator == ','))
      done += code_list(&model->lists, &model->list_odds[word], coder, model->nodes, sink, word,
                        decoding ? NULL : text + done, name.size - done);
    bool ends_word = separator == ' ' || separator == '\t';
    word += ends_word && word < NAME_WORDS - 1;
    field = ends_word ? 0 : MIN(field + 1, WORD_FIELDS - 1);
  }
}

// A decoder appends the name to `reads->names`.
INLINE void code_name(NameModel *model, Coder *coder, Reads *reads, uint32_t index, bool decoding) {
  Read *read = read_at(reads, index);
  TextSink sink = {&reads->pool, &reads->names, reads->text_size};
  if (decoding) read->name_at = reads->names.size;
  if (UNLIKELY(reads->bam) && alignment_at(reads, index)->partner) {
    if (!decoding) return;
    const Read *partner = read - alignment_at(reads, index)->partner;
    uint8_t *to = sink_extend(sink, read->name_size = partner->name_size);
    memcpy(to, reads->names.data + partner->name_at, read->name_size);
    return;
  }
  NameState state = {.read_length = read->length, .mate = is_mate(reads, index)};
  if (!decoding) state.text_end = reads->name_text + reads->text_size;
  Span name = {decoding ? NULL : reads->name_text + read->name_at, read->name_size};
  uint32_t size = code_fields(model, coder, state, 0, name, sink, decoding);
  if (decoding) read->name_size = size;
}

// Codes the names of the reads from `start` to `end`.
OUTLINE void code_names(NameModel *model, Coder *coder, Reads *reads, uint32_t start, uint32_t end) {
  nodes_expect(model->nodes, end - start);
  if (coder->decoding) {
    for (uint32_t i = start; i < end; i++) code_name(model, coder, reads, i, true);
  } else {
    for (uint32_t i = start; i < end; i++) code_name(model, coder, reads, i, false);
  }
}
