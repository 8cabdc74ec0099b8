// Codes the tags of a chunk's reads, after their bases and scores.
//
// The sites of MM come first (modifications.h). Then each tag's name and type are coded given the tag before,
// and its value given the last of that name. A string is split into fields as a read's name is. Tags with a
// value for each base are left as holes, and filled last (base_values.h).
#pragma once

#include "base_values.h"
#include "dna/model/alignments.h"
#include "dna/names/names.h"
#include "mismatches.h"

// A key is a tag's name, its type, and an array's type. All integers have the type 'i' there.
enum { NO_MORE_TAGS = 0, TAG_NAMES = 1 << 16, TRUSTED_NAMES = 64, MOST_LETTER_RUNS = 8, SHORTEST_RUN = 16 };
enum {
  INTEGER_ITSELF,
  INTEGER_AS_LAST,
  INTEGER_AS_LENGTH,
  INTEGER_AS_BEFORE,
  INTEGER_AS_EDITS,
  INTEGER_AS_SAMPLES_4K,
  INTEGER_AS_SAMPLES_5K,
  INTEGER_WAYS
};

typedef struct {
  uint32_t follower;  // the key that came next
  Flag same_follower, same_type, in_bulk, rises, repeats;
  uint64_t last;
  int32_t step_gain;  // the running mean of the bits that a step from `last` would save
  uint8_t way, streak, word, type;
} TagState;

typedef struct {
  NodeTable nodes;
  NumberTrust key_trust, count_trust, way_trust, trusts[TRUSTED_NAMES];
  TagState start, states[TAG_NAMES];
  uint32_t words;  // of `strings` that names have been given
  NameModel strings;
  Series series;
  Modifications modifications;
  BaseValues values;
  MismatchModel mismatches;
  Buffer main, parts, letter_runs;
} TagModel;

// One read's tags on their way.
typedef struct {
  Reads *reads;
  uint32_t read, first_base, length;
  const uint8_t *tag;  // the encoder's
  uint32_t name;
  TagState *state;
  uint64_t last_integer, edits;
  double seconds;  // its tag du, of which ns is the count of samples
  bool has_had_groups, has_had_mismatches;
} TagCursor;

static void tags_init(TagModel *model, Pool *pool, const DnaOptions *options) {
  model->nodes = node_table(pool, 17);
  names_init(&model->strings, pool);
  series_init(&model->series, pool, options);
}

INLINE uint32_t key_of(const uint8_t *tag) {
  return TAG_NAME(tag) | (is_integer_type(tag[2]) ? 'i' : tag[2]) << 16 |
         (uint32_t)(tag[2] == 'B' ? tag[3] : 0) << 24;
}

INLINE uint64_t code_value(TagModel *model, Coder *coder, const TagCursor *cursor, uint32_t context,
                           uint64_t value) {
  uint32_t hash = hash_pair(0, cursor->name << 8);
  return code_number(coder, model->nodes, &model->trusts[hash % TRUSTED_NAMES], hash_pair(hash, context << 8),
                     value);
}

// The decoder's: `size` more bytes of tags, as zeros. Those of a FASTQ title may be twice as long as their
// text.
INLINE uint8_t *extend_tags(Reads *reads, size_t size) {
  require(reads->tags.size + size <= 2 * reads->text_size);
  return memset(buffer_extend(&reads->pool, &reads->tags, size), 0, size);
}

INLINE void put_value(const Coder *coder, Reads *reads, uint64_t value, size_t size) {
  if (coder->decoding) memcpy(extend_tags(reads, size), &value, size);
}

// Where the value's bytes start in `reads->tags`, which are `offset` into the tag.
INLINE uint32_t value_place(const TagCursor *cursor, size_t offset) {
  return cursor->tag ? (size_t)(cursor->tag - cursor->reads->tags.data) + offset : cursor->reads->tags.size;
}

// The type that samtools would give.
INLINE uint8_t smallest_type(int64_t value) {
  if (value < 0) return value >= INT8_MIN ? 'c' : value >= INT16_MIN ? 's' : 'i';
  return value <= UINT8_MAX ? 'C' : value <= UINT16_MAX ? 'S' : 'I';
}

// What a way other than INTEGER_ITSELF stands for, in zigzag form.
INLINE uint64_t integer_by_way(const TagCursor *cursor, int way) {
  if (way >= INTEGER_AS_SAMPLES_4K)
    return zigzag(cursor->seconds * (way == INTEGER_AS_SAMPLES_4K ? 4000 : 5000) + 0.5);
  if (way == INTEGER_AS_LAST) return cursor->state->last;
  return way == INTEGER_AS_BEFORE ? cursor->last_integer
                                  : zigzag(way == INTEGER_AS_LENGTH ? cursor->length : cursor->edits);
}

INLINE int choose_integer_way(const TagCursor *cursor, uint64_t value) {
  const TagState *state = cursor->state;
  // A small value is taken for a repeat only where that is the rule, since it may well be chance.
  bool is_large = value > 2 * UINT8_MAX;
  if (cursor->name == TAG_NAME("NM") && value == zigzag(cursor->edits)) return INTEGER_AS_EDITS;
  for (int way = INTEGER_AS_SAMPLES_4K; cursor->name == TAG_NAME("ns") && way < INTEGER_WAYS; way++) {
    if (value == integer_by_way(cursor, way)) return way;
  }
  if (value == zigzag(cursor->length) && (is_large || state->way == INTEGER_AS_LENGTH))
    return INTEGER_AS_LENGTH;
  if (value == state->last && (is_large || state->streak > 32)) return INTEGER_AS_LAST;
  return value == cursor->last_integer && is_large ? INTEGER_AS_BEFORE : INTEGER_ITSELF;
}

// A small integer is predicted by the one before it, as an alignment's score is by its count of edits.
static void code_integer(TagModel *model, Coder *coder, TagCursor *cursor) {
  TagState *state = cursor->state;
  uint8_t type = cursor->tag ? cursor->tag[2] : 0;
  uint64_t value = cursor->tag ? zigzag(load_value(cursor->tag + TAG_HEAD, type)) : 0;
  int way = cursor->tag ? choose_integer_way(cursor, value) : 0;
  if (!code_flag(coder, &state->repeats, way == state->way))
    state->way = code_up_to(coder, model->nodes, &model->way_trust, cursor->name << 8 | state->way, way,
                            INTEGER_WAYS - 1);
  if (state->way != INTEGER_ITSELF) {
    value = integer_by_way(cursor, state->way);
  } else if (state->step_gain > 3 << 8) {
    value = state->last + unzigzag(code_value(model, coder, cursor, 0, zigzag(value - state->last)));
  } else {
    bool are_small = MAX(state->last, cursor->last_integer) <= 2 * UINT8_MAX;
    // The sign goes above the digits, so that the lowest of them has all its values.
    uint64_t coded = code_value(model, coder, cursor, are_small ? 2 + cursor->last_integer : 1,
                                value >> 1 | (value & 1) << 32);
    value = (uint32_t)coded * 2ull + (coded >> 32 & 1);
  }
  if (value != state->last)
    state->step_gain +=
        ((bit_length(value) - bit_length(zigzag(value - state->last))) * 256 - state->step_gain) >> 4;
  state->streak = value == state->last ? MIN(state->streak + 1, UINT8_MAX) : 0;
  state->last = cursor->last_integer = value;

  uint8_t smallest = smallest_type(unzigzag(value));
  if (!code_flag(coder, &state->same_type, type == (state->type ? state->type : smallest)))
    state->type =
        code_byte(coder, model->nodes, &model->way_trust, ~cursor->name, type == smallest ? 0 : type);
  type = state->type ? state->type : smallest;
  require(is_integer_type(type));
  if (coder->decoding) cursor->reads->tags.data[cursor->reads->tags.size - 1] = type;
  put_value(coder, cursor->reads, unzigzag(value), type_size(type));
}

// A letter or a float, by its bits.
static void code_scalar(TagModel *model, Coder *coder, TagCursor *cursor, uint8_t type) {
  TagState *state = cursor->state;
  uint64_t value = cursor->tag ? load_value(cursor->tag + TAG_HEAD, type) : 0;
  if (!code_flag(coder, &state->repeats, value == state->last && state->streak))
    value = code_value(model, coder, cursor, 0, value);
  else
    value = state->last;
  state->streak = value == state->last;
  float seconds;
  memcpy(&seconds, &value, sizeof seconds);
  if (cursor->name == TAG_NAME("du") && seconds > 1e-6f && seconds < 1e6f) cursor->seconds = seconds;
  put_value(coder, cursor->reads, state->last = value, type_size(type));
}

INLINE Run new_run(const TagCursor *cursor, int kind, size_t offset, uint32_t count) {
  return (Run){cursor->read,         cursor->first_base, value_place(cursor, offset), count, .stride = 1,
               .name = cursor->name, .kind = kind};
}

// Leaves a tag with a byte for each base to a series, if it is one.
static bool code_as_letters(TagModel *model, Coder *coder, TagCursor *cursor, size_t offset, uint32_t count) {
  uint32_t round = model->letter_runs.size / sizeof(Run);
  if (cursor->length < SHORTEST_RUN || round == MOST_LETTER_RUNS) return false;
  if (!code_flag(coder, &cursor->state->in_bulk, count == cursor->length)) return false;
  Run run = new_run(cursor, SERIES_LETTERS, offset, cursor->length);
  run.round = round;
  buffer_append(model->series.parts.pool, &model->letter_runs, &run, sizeof run);
  // A string must not seem to end while it is a hole.
  if (coder->decoding) memset(extend_tags(cursor->reads, run.count), '!', run.count);
  return true;
}

INLINE bool is_first(bool *has_been) { return !*has_been && (*has_been = true); }

static void code_string(TagModel *model, Coder *coder, TagCursor *cursor) {
  Reads *reads = cursor->reads;
  Pool *pool = model->series.parts.pool;
  const uint8_t *text = cursor->tag ? cursor->tag + TAG_HEAD : NULL;
  uint32_t size = text ? strlen((const char *)text) : 0;
  Modifications *modifications = &model->modifications;
  bool has_groups = cursor->name == TAG_NAME("MM") && is_first(&cursor->has_had_groups) &&
                    first_group(modifications, cursor->read) < first_group(modifications, cursor->read + 1);
  if (has_groups && coder->decoding) write_groups(modifications, pool, reads, cursor->read);
  bool is_coded =
      has_groups || (cursor->name == TAG_NAME("MD") && reads->bam && is_first(&cursor->has_had_mismatches) &&
                     code_mismatches(&model->mismatches, model->nodes, coder, reads, cursor->read,
                                     cursor->first_base, text, &cursor->edits));
  if (!is_coded && !code_as_letters(model, coder, cursor, TAG_HEAD, size)) {
    if (!cursor->state->word) cursor->state->word = 1 + model->words++ % (NAME_WORDS - 1);
    NameState state = {.text_end = text ? text + size : NULL, .read_length = cursor->length};
    TextSink sink = {&reads->pool, &reads->tags, 2 * reads->text_size};
    code_fields(&model->strings, coder, state, cursor->state->word, (Span){text, size}, sink,
                coder->decoding);
  }
  put_value(coder, reads, 0, 1);
}

static bool code_as_chances(TagModel *model, Coder *coder, TagCursor *cursor, uint32_t count) {
  const Modifications *modifications = &model->modifications;
  uint64_t expected = expected_chances(modifications, cursor->read);
  if (!expected || !code_flag(coder, &cursor->state->in_bulk, count == expected)) return false;
  put_value(coder, cursor->reads, expected, 4);
  Run run = new_run(cursor, SERIES_CHANCES, ARRAY_HEAD, 0);
  if (coder->decoding) extend_tags(cursor->reads, expected);
  for (run.group = first_group(modifications, cursor->read);
       run.group < first_group(modifications, cursor->read + 1); run.group++) {
    run.count = group_at(modifications, run.group)->count;
    if (!run.count) continue;
    run.stride = code_count(group_at(modifications, run.group));
    for (run.name = 0; run.name < run.stride; run.name++, run.round++, run.at++)
      add_run(&model->values, model->series.parts.pool, run);
    run.at += (run.count - 1) * run.stride;
  }
  return true;
}

static bool code_as_kinetics(TagModel *model, Coder *coder, TagCursor *cursor, int kind, uint32_t count) {
  if (!code_flag(coder, &cursor->state->in_bulk, count == cursor->length)) return false;
  put_value(coder, cursor->reads, cursor->length, 4);
  add_run(&model->values, model->series.parts.pool, new_run(cursor, kind, ARRAY_HEAD, cursor->length));
  if (coder->decoding) extend_tags(cursor->reads, cursor->length);
  return true;
}

// The first item of the moves is the count of samples that each of the others stands for.
static bool code_as_moves(TagModel *model, Coder *coder, TagCursor *cursor, uint32_t count) {
  const uint8_t *items = cursor->tag ? cursor->tag + ARRAY_HEAD : NULL;
  uint32_t moves = 0;
  uint8_t all_bits = 0;
  for (uint32_t i = 1; i < count; i++) moves += items[i], all_bits |= items[i];
  if (!code_flag(coder, &cursor->state->in_bulk, all_bits == 1 && items[1])) return false;
  moves = cursor->length +
          unzigzag(code_value(model, coder, cursor, 1 << 16, zigzag((int64_t)moves - cursor->length)));
  count = code_value(model, coder, cursor, 2 << 16, count);
  require(moves < count);
  put_value(coder, cursor->reads, count, 4);
  put_value(coder, cursor->reads, code_value(model, coder, cursor, 3 << 16, items ? items[0] : 0), 1);
  Run run = new_run(cursor, SERIES_DWELLS, ARRAY_HEAD + 1, moves);
  run.stride = count - 1;
  add_run(&model->values, model->series.parts.pool, run);
  if (coder->decoding) extend_tags(cursor->reads, run.stride);
  return true;
}

// Items are coded by their place in a short array, and by the size of the one before in a long one. Rising
// ones are coded as steps.
static void code_items(TagModel *model, Coder *coder, TagCursor *cursor, uint8_t type, uint32_t count) {
  enum { SHORT_ARRAY = 8 };
  size_t each = type_size(type);
  const uint8_t *items = cursor->tag ? cursor->tag + ARRAY_HEAD : NULL;
  uint8_t bits_type = is_integer_type(type) ? type & ~32 : type;
  bool rises = count > 2;
  for (uint32_t i = 1; rises && i < count; i++)
    rises = (uint64_t)load_value(items + i * each, bits_type) >=
            (uint64_t)load_value(items + (i - 1) * each, bits_type);
  rises = code_flag(coder, &cursor->state->rises, rises);
  count = code_up_to(coder, model->nodes, &model->count_trust, cursor->name << 8, count,
                     cursor->reads->text_size);
  put_value(coder, cursor->reads, count, 4);
  uint64_t origin = 0, last = 0;
  FOR_EACH (i, count) {
    uint32_t context = count <= SHORT_ARRAY ? (uint32_t)i : SHORT_ARRAY + distance_class(last);
    last = code_value(model, coder, cursor, 2 * context + rises,
                      items ? load_value(items + i * each, bits_type) - origin : 0);
    put_value(coder, cursor->reads, origin + last, each);
    origin += rises ? last : 0;
  }
}

static void code_array(TagModel *model, Coder *coder, TagCursor *cursor, uint8_t type) {
  require(type_size(type));
  uint32_t count = cursor->tag ? load32(cursor->tag + 4) : 0, name = cursor->name;
  bool is_width = name == TAG_NAME("fp") || name == TAG_NAME("rp") || name == TAG_NAME("pw");
  bool is_pause = name == TAG_NAME("fi") || name == TAG_NAME("ri") || name == TAG_NAME("ip");
  if (type == 'C' && (is_width || is_pause) &&
      code_as_kinetics(model, coder, cursor, is_width ? SERIES_WIDTHS : SERIES_PAUSES, count))
    return;
  if (type == 'C' && name == TAG_NAME("ML") && code_as_chances(model, coder, cursor, count)) return;
  if (type_size(type) == 1 && name == TAG_NAME("mv") && code_as_moves(model, coder, cursor, count)) return;
  code_items(model, coder, cursor, type, count);
}

static void code_read_tags(TagModel *model, Coder *coder, TagCursor *cursor) {
  Reads *reads = cursor->reads;
  TagList tags = coder->decoding ? (TagList){0} : tags_of(reads, cursor->read);
  model->letter_runs.size = 0;
  for (cursor->state = &model->start;;) {
    TagState *before = cursor->state;
    uint32_t key = tags.at < tags.end ? key_of(tags.at) : NO_MORE_TAGS;
    if (!code_flag(coder, &before->same_follower, key == before->follower))
      before->follower = code_number(coder, model->nodes, &model->key_trust, ~(cursor->name << 8), key);
    if ((key = before->follower) == NO_MORE_TAGS) break;
    uint8_t type = key >> 16;
    cursor->tag = tags.at;
    cursor->state = &model->states[cursor->name = key & 0xFFFF];
    put_value(coder, reads, key, type == 'B' ? TAG_HEAD + 1 : TAG_HEAD);
    if (type == 'i') {
      code_integer(model, coder, cursor);
    } else if (type == 'Z' || type == 'H') {
      code_string(model, coder, cursor);
    } else if (type == 'B') {
      code_array(model, coder, cursor, key >> 24);
    } else {
      require(type_size(type));
      code_scalar(model, coder, cursor, type);
    }
    if (tags.at) tags.at += tag_size(tags.at, tags.end);
  }
  FOR_EACH (i, model->letter_runs.size / sizeof(Run))
    add_run(&model->values, model->series.parts.pool, ((Run *)model->letter_runs.data)[i]);
  if (coder->decoding) buffer_append32(&reads->pool, &reads->tag_ends, reads->tags.size);
}

// The payload is all but the series, behind its size, and then those.
static void code_tags(TagModel *model, Reads *reads, Stream stream) {
  Pool *pool = stream.pool;
  Coder coder = coder_open(stream.input ? stream_take(&stream) : stream_into(pool, &model->main));
  model->series.parts = stream.input ? stream : stream_into(pool, &model->parts);
  if (coder.decoding) reads->tags.size = reads->tag_ends.size = 0;
  buffer_resize(pool, &model->values.runs, 0);
  memset(model->values.rounds, 0, sizeof model->values.rounds);
  pack_windows(pool, &model->values.packed, reads);
  code_modifications(&model->modifications, &model->series, &coder, reads, model->values.packed.data);
  uint32_t first_base = 0;
  FOR_EACH (read, reads->count) {
    TagCursor cursor = {reads, read, first_base, read_at(reads, read)->length,
                        .edits = inserted_and_deleted(reads, read)};
    code_read_tags(model, &coder, &cursor);
    first_base += cursor.length;
  }
  code_base_values(&model->values, &model->modifications, &model->series, &coder, reads);
  coder_close(&coder);
  if (coder.decoding) return;
  stream_put(stream, &model->main);
  buffer_append(pool, stream.output, model->parts.data, model->parts.size);
}
