// Codes names a column at a time, which is several times as fast as a name at a time (names.h).
//
// Names are taken in batches. If those of a batch have one form (column_split.h), its literals are coded
// once, and each column as numbers (number_column.h): a word is its place in a dictionary. The encoder picks
// what a column's numbers are the differences from, and those of mates are from their partners'. Any other
// batch is left to names.h.
//
//   columns_from  The fewest reads that pay for the literals and lanes. A chunk with fewer is left to
//   names.h,
//                 and with 0 every chunk is.
#pragma once

#include "column_split.h"
#include "names.h"
#include "sparse_values.h"

enum { COLUMN_MODELS = 24, VALUE_SETS = 8 };

// What a column's numbers differ from. The rest are the columns before it: SRA repeats its counter.
enum { FROM_ZERO, FROM_LAST, FROM_LENGTH, FROM_PARTNER, FROM_COLUMN };

enum {
  OF_FITS,
  OF_COLUMNS,
  OF_LITERAL,
  OF_WIDTH,
  OF_ORIGIN,
  OF_SPARSE,
  OF_VARIES,
  OF_CONSTANT,
  OF_WORDS,
  FORM_NUMBERS
};

typedef struct {
  NameModel *by_name;
  NodeTable nodes;
  NumberTrust trust[FORM_NUMBERS], byte_trust;
  ColumnModel columns[COLUMN_MODELS];
  uint32_t next_replaced;
  SparseModel sparse;
  ValueSet value_sets[VALUE_SETS];
  Dictionary dictionary;
  Batch batch;
  Numbers differences, classes[2];
  AnsCoder ans;
  AnsBuffers buffers;
  Buffer rest;  // an encoder's: all but the vector coder's parts
} NameColumns;

// The model of the stream of names.
typedef struct {
  NameModel by_name;
  NameColumns *columns;  // NULL if unused, since it is large
  uint32_t columns_from;
} Names;

static void name_stream_init(Names *model, Pool *pool, const DnaOptions *options) {
  names_init(&model->by_name, pool);
  if (!(model->columns_from = options->columns_from)) return;
  model->columns = pool_table(pool, sizeof *model->columns);
  model->columns->by_name = &model->by_name;
  model->columns->nodes = node_table(pool, 11);
}

static uint32_t code_form_number(NameColumns *model, Coder *coder, int what, uint32_t context, uint32_t value,
                                 size_t limit) {
  return code_up_to(coder, model->nodes, &model->trust[what], hash_pair(~what, context << 8), value, limit);
}

// Each byte is predicted from all before it, so a text that was seen before costs little.
static void code_spelling(NameColumns *model, Coder *coder, uint8_t *bytes, uint32_t size, uint32_t context) {
  FOR_EACH (i, size) {
    bytes[i] = code_byte(coder, model->nodes, &model->byte_trust, context, bytes[i]);
    context = hash_pair(context, bytes[i]);
  }
}

static ColumnModel *column_model(NameColumns *model, uint32_t purpose) {
  FOR_EACH (i, COLUMN_MODELS)
    if (model->columns[i].purpose == purpose) return &model->columns[i];
  ColumnModel *column = &model->columns[model->next_replaced++ % COLUMN_MODELS];
  column_reset(column, purpose);
  return column;
}

// Turns an encoder's words into their places, and returns false if the dictionary has no room.
static bool place_words(NameColumns *model) {
  Batch *batch = &model->batch;
  FOR_EACH (column, batch->columns) {
    int32_t *values = batch->values[column].of;
    for (int i = 0; !batch->forms[column].width && i < batch->count; i++)
      if ((values[i] = dictionary_add(&model->dictionary, batch->text.data + values[i])) < 0) return false;
  }
  return true;
}

// Codes the words after the first `known`.
static void code_new_words(NameColumns *model, Coder *coder, uint32_t known) {
  uint32_t *count = &model->dictionary.count;
  *count = known + code_form_number(model, coder, OF_WORDS, 0, *count - known, MOST_WORDS - known);
  for (Word *word = model->dictionary.words + known; word < model->dictionary.words + *count; word++) {
    word->size = code_form_number(model, coder, OF_WORDS, 1, word->size, sizeof word->bytes);
    code_spelling(model, coder, word->bytes, word->size, ~word->size << 8);
  }
}

// Puts what the numbers of a column differ from in `to`, unless that is the number before.
static void find_origins(const Batch *batch, const Reads *reads, int column, int origin,
                         int32_t *restrict to) {
  int firsts = batch->firsts;
  if (origin == FROM_PARTNER) {
    for (int i = firsts; i < batch->count; i++) to[i - firsts] = batch->values[column].of[batch->partners[i]];
  } else if (origin == FROM_LENGTH) {
    FOR_EACH (i, firsts) to[i] = read_at(reads, batch->reads[i])->length & 0xFFFFFF;
  } else if (origin >= FROM_COLUMN) {
    memcpy(to, batch->values[origin - FROM_COLUMN].of, firsts * sizeof *to);
  } else if (origin == FROM_ZERO) {
    memset(to, 0, firsts * sizeof *to);
  }
}

static int choose_origin(const Batch *batch, const Reads *reads, int column) {
  enum { SAMPLES = 256 };
  const int32_t *values = batch->values[column].of;
  int count = batch->firsts, samples = MIN(count - 1, SAMPLES), near = 0, far = 0, lengths = 0;
  FOR_EACH (earlier, column)
    if (!memcmp(values, batch->values[earlier].of, count * sizeof *values)) return FROM_COLUMN + earlier;
  // Does the last number predict better than a distant one?
  FOR_EACH (sample, samples) {
    int i = 1 + sample * ((count - 1) / samples);
    near += bit_length(abs(values[i] - values[i - 1]));
    far += bit_length(abs(values[i] - values[hash_pair(i, 0) % count]));
    lengths += (uint32_t)values[i] == read_at(reads, batch->reads[i])->length;
  }
  return lengths > samples / 2 ? FROM_LENGTH : near + samples < far || 4 * near < far ? FROM_LAST : FROM_ZERO;
}

static int32_t code_signed(NameColumns *model, Coder *coder, uint32_t context, int32_t number) {
  uint32_t coded =
      code_form_number(model, coder, OF_CONSTANT, context, (uint32_t)number << 1 ^ number >> 31, UINT32_MAX);
  return coded >> 1 ^ -(coded & 1);
}

// Codes the numbers that mates have in a column if `origin` is FROM_PARTNER, and else those of first reads.
static void code_differences(NameColumns *model, Coder *coder, const Reads *reads, int column, int origin,
                             uint32_t place) {
  Batch *batch = &model->batch;
  bool mates = origin == FROM_PARTNER;
  int count = mates ? batch->count - batch->firsts : batch->firsts;
  int32_t *restrict values = batch->values[column].of + mates * batch->firsts;
  int32_t *restrict differences = model->differences.of, origins[BATCH_NAMES], varies = 0;
  int period =
      mates && set_size(reads) ? MIN((int)set_size(reads) - 1, count) : 1;  // each mate has its constant
  find_origins(batch, reads, column, origin, origins);
  // Steps start from 1 less than the first number, so that a counter's are all alike.
  int32_t last = origin == FROM_LAST ? code_signed(model, coder, 0, values[0] - 1) : 0;
  if (!coder->decoding) {
    if (origin == FROM_LAST) memcpy(origins + 1, values, (count - 1) * sizeof *values), origins[0] = last;
    FOR_EACH (i, count) differences[i] = values[i] - origins[i];
    for (int i = period; i < count; i++) varies |= differences[i] ^ differences[i - period];
  }
  uint32_t purpose = place * 8 + MIN(origin, FROM_COLUMN);
  if (code_form_number(model, coder, OF_VARIES, purpose, varies != 0, 1)) {
    code_numbers(column_model(model, purpose), &model->ans, &model->differences, &model->classes[mates],
                 count, coder->decoding);
  } else {
    FOR_EACH (first, period) {
      int32_t constant = code_signed(model, coder, purpose, differences[first]);
      for (int i = first; i < count; i += period) differences[i] = constant;
    }
  }
  if (!coder->decoding) return;
  if (origin == FROM_LAST) {
    FOR_EACH (i, count) values[i] = last += differences[i];
  } else {
    FOR_EACH (i, count) values[i] = origins[i] + differences[i];
  }
}

// `place` tells a column from batch to batch.
static void code_column(NameColumns *model, Coder *coder, const Reads *reads, int column, uint32_t place) {
  Batch *batch = &model->batch;
  int32_t *values = batch->values[column].of;
  bool has_numbers = batch->forms[column].width;
  int origin = coder->decoding ? 0 : choose_origin(batch, reads, column);
  origin = code_form_number(model, coder, OF_ORIGIN, place, origin, FROM_COLUMN + column - 1);
  require(origin != FROM_PARTNER);
  ValueSet *known = &model->value_sets[place % VALUE_SETS];
  bool sparse =
      has_numbers && origin <= FROM_LAST &&
      code_form_number(
          model, coder, OF_SPARSE, place,
          !coder->decoding && is_sparse(&model->sparse, known, values, batch->count, batch->firsts), 1);
  if (sparse) code_added_values(&model->sparse, coder, model->nodes, known);
  if (sparse && !coder->decoding) to_ranks(known, values, batch->count);
  code_differences(model, coder, reads, column, origin, 2 * place + sparse);
  if (batch->firsts < batch->count)
    code_differences(model, coder, reads, column, FROM_PARTNER, 2 * place + sparse);
  if (sparse) from_ranks(&model->sparse, values, batch->count);
}

// Writes up to COLUMN_DIGITS bytes, and returns where the number ends.
INLINE uint8_t *write_padded(uint8_t *to, uint32_t number, uint32_t width) {
  uint64_t fours = number / 10000 | (uint64_t)(number % 10000) << 32;
  uint64_t hundreds = fours * 10486 >> 20 & 0x7F0000007F, twos = (fours - 100 * hundreds) << 16 | hundreds;
  uint64_t tens = twos * 103 >> 10 & 0x000F000F000F000F, digits = (twos - 10 * tens) << 8 | tens;
  uint32_t dropped = __builtin_ctzll(digits | 1ull << (64 - 8 * width)) / 8;
  digits = (digits | 0x3030303030303030) >> 8 * dropped;
  memcpy(to, &digits, sizeof digits);
  return to + COLUMN_DIGITS - dropped;
}

INLINE uint8_t *write_literal(uint8_t *to, const ColumnForm *form) {
  memcpy(to, form->literal, 16);
  if (form->literal_size > 16) memcpy(to + 16, form->literal + 16, 32);
  if (form->literal_size > 48) memcpy(to + 48, form->literal + 48, LONGEST_LITERAL - 48);
  return to + form->literal_size;
}

static void join_batch(NameColumns *model, Reads *reads) {
  const Batch *batch = &model->batch;
  int columns = batch->columns;
  size_t size = reads->names.size;
  FOR_EACH (i, batch->count) {
    uint8_t *start = buffer_reserve(&reads->pool, &reads->names,
                                    size + (MOST_COLUMNS + 1) * (LONGEST_LITERAL + WORD_SIZE));
    uint8_t *to = start += size;
    FOR_EACH (column, columns) {
      uint32_t value = batch->values[column].of[i], width = batch->forms[column].width;
      to = write_literal(to, &batch->forms[column]);
      if (width) {
        to = write_padded(to, value, width);
      } else {
        const Word *word = &model->dictionary.words[value % MOST_WORDS];
        memcpy(to, word, sizeof *word);
        to += word->size;
      }
    }
    Read *read = read_at(reads, batch->reads[i]);
    read->name_at = size;
    size += read->name_size = write_literal(to, &batch->forms[columns]) - start;
    require(size <= reads->text_size);
  }
  reads->names.size = size;
}

static void code_columns(NameColumns *model, Coder *coder, Reads *reads) {
  Batch *batch = &model->batch;
  batch->columns = code_form_number(model, coder, OF_COLUMNS, 0, batch->columns, MOST_COLUMNS);
  FOR_EACH (mates, 2) memset(&model->classes[mates], 0, sizeof(Numbers));
  // A column is known by the separators before it, since a tile's may be part of a literal in the next batch.
  for (int column = 0, place = 0;; column++) {
    ColumnForm *form = &batch->forms[column];
    form->literal_size =
        code_form_number(model, coder, OF_LITERAL, place, form->literal_size, LONGEST_LITERAL);
    code_spelling(model, coder, form->literal, form->literal_size, hash_pair(~place, 0));
    if (column == batch->columns) break;
    int separators = 0;
    FOR_EACH (i, form->literal_size) separators += !is_alphanumeric(form->literal[i]);
    place += MAX(separators, 1);
    form->width = code_form_number(model, coder, OF_WIDTH, place, form->width, COLUMN_DIGITS);
    code_column(model, coder, reads, column, place);
  }
  if (coder->decoding) join_batch(model, reads);
}

// A mate whose partner is in the batch before counts as a first read.
static void list_batch(Batch *batch, const Reads *reads, uint32_t start, uint32_t end) {
  batch->count = end - start;
  batch->firsts = 1;
  for (uint32_t read = start + 1; read < end; read++) batch->firsts += !is_mate(reads, read);
  for (uint32_t read = start, first = 0, mate = batch->firsts; read < end; read++) {
    if (read > start && is_mate(reads, read)) {
      batch->partners[mate] = first - 1;
      batch->reads[mate++] = read;
    } else {
      batch->reads[first++] = read;
    }
  }
}

static void code_batch(NameColumns *model, Coder *coder, Pool *pool, Reads *reads, uint32_t start,
                       uint32_t end) {
  Dictionary *dictionary = &model->dictionary;
  uint32_t known = dictionary->count;
  list_batch(&model->batch, reads, start, end);
  bool fits = !coder->decoding && split_batch(&model->batch, pool, reads) && place_words(model);
  if (code_form_number(model, coder, OF_FITS, 0, fits, 1)) {
    code_new_words(model, coder, known);
    code_columns(model, coder, reads);
  } else {
    dictionary_clear(dictionary);  // it may be full
    code_names(model->by_name, coder, reads, start, end);
  }
}

// The payload is the vector coder's part for each batch, and then all else.
static void code_batches(NameColumns *model, Reads *reads, Stream stream) {
  uint64_t group = MAX(set_size(reads), 1);  // no set is cut
  uint64_t count = reads->count / group, batches = (count + BATCH_NAMES / group - 1) / (BATCH_NAMES / group);
  Stream rest = stream.input ? stream : stream_into(stream.pool, &model->rest);
  if (stream.input)
    FOR_EACH (i, batches) stream_take(&rest);
  Coder coder = coder_open(rest);
  FOR_EACH (i, batches) {
    ans_open(&model->ans, &stream, COLUMN_SETS, &model->buffers);
    code_batch(model, &coder, stream.pool, reads, count * i / batches * group,
               count * (i + 1) / batches * group);
    ans_close(&model->ans, stream);
  }
  coder_close(&coder);
  if (!stream.input) buffer_append(stream.pool, stream.output, model->rest.data, model->rest.size);
}

static void code_name_stream(Names *model, Reads *reads, Stream stream) {
  bool decoding = stream.input;
  if (decoding) reads->names.size = 0;
  if (model->columns && reads->count >= model->columns_from) {
    code_batches(model->columns, reads, stream);
  } else {
    Coder coder = coder_open(stream);
    code_names(&model->by_name, &coder, reads, 0, reads->count);
    coder_close(&coder);
  }
  if (decoding) reads->name_text = reads->names.data;
}
