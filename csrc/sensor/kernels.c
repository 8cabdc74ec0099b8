// The entry points of the sensor codec. This file, with all that it includes, is compiled once for each
// instruction set.
//
// A chunk is either binary samples (samples.h) or lines of text (table.h, with the parser in parse/), where
// messages/ makes binary messages look like lines. All become blocks of channels, each a series of numbers.
// model/channel_coder.h codes one channel of a block, and is the place to start reading the models. With an
// error bound, lossy/ first moves the numbers to where they are cheap. anomaly/ watches numbers for the
// daemon, and shares only the parser.
//
// A function named `code_...` serves both directions: it writes the value that it is given, or reads one and
// returns it.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
// The models take their types from the interface.
#include "common/dispatch.h"
#include "common/span.h"
#include "samples.h"
#include "sensor/anomaly/lookout.h"
#include "sensor/parse/layout_search.h"
#include "table.h"

// A lane costs a few bytes.
enum { LANES_FROM_SIZE = 16 << 10 };

static size_t free_scratch(Model *model) {
  Coding *coding = &model->coding;
  object_free(&coding->scratch.pool);
  coding->scratch = (Scratch){0};
  coding->trial = (Buffer){0};
  memset(coding->lanes.outputs, 0, sizeof coding->lanes.outputs);
  memset(&model->call, 0, sizeof model->call);
  return sizeof *model + coding->heap.size + model->names.heap.size;
}

static void release(void *object) {
  Model *model = object;
  free_scratch(model);
  heap_clear(&model->coding.heap);
  heap_clear(&model->names.heap);
  object_free(model);
}

static void init_model(Model **result, const SensorOptions *options) {
  Model *model = *result = object_new(sizeof *model);
  model->coding.options = *options;
  model->coding.float_size = options->form == FORM_FLOAT ? options->sample_size : 0;
  model->coding.coder = model->coding.lanes.coders;
  model->parser = (Parser){
      .coding = &model->coding, .vocabulary = &model->learned.vocabulary, .spans_lines = options->lossy};
  start_afresh(model);
}

// Decodes `payload`, or encodes the chunk if that has data.
OUTLINE void code_chunk(Model *model, Span chunk, Place place, Span payload) {
  Coding *coding = &model->coding;
  Pool *pool = &coding->scratch.pool;
  Stream stream = {payload.data, payload.size, pool, &model->call.payload};
  buffer_resize(pool, &model->call.payload, 0);
  buffer_resize(pool, &model->call.content, 0);
  coding->decoding = !chunk.data;
  bool has_lanes = !coding->options.refit && chunk.size >= LANES_FROM_SIZE;
  if (has_lanes) coding->plain = plain_bits_open(&stream);
  lanes_open(&coding->lanes, pool, stream, has_lanes ? (QUICK_LANES - 1) * SYMBOLS_PER_LANE : 0);
  if (coding->options.form != FORM_TEXT) {
    code_samples(model, chunk, place);
  } else if (coding->decoding) {
    decode_text(model, chunk.size);
  } else {
    encode_text(model, chunk, place);
  }
  if (has_lanes) plain_bits_close(&coding->plain, stream);
  lanes_close(&coding->lanes, stream);
}

static void append_name(Model *model, Buffer *names, Span path, Span title) {
  char name[sizeof(Path)];
  spell_name(name, sizeof name, path, title);
  buffer_append(&model->coding.scratch.pool, names, name, strlen(name) + 1);
}

// Encodes the text, since that is what finds out about its columns. Devices go by their words.
static Table table_of(Model *model, Span text) {
  model->call.keeps_readings = model->parser.spans_lines = true;
  code_chunk(model, text, (Place){0}, (Span){0});
  const Vocabulary *vocabulary = &model->learned.vocabulary;
  const Channels *channels = &model->learned.channels;
  FOR_EACH (id, channels->count) {
    const ColumnStats *stats = channels->all[id] ? &channels->all[id]->planner->stats : NULL;
    uint8_t role = stats ? role_of(stats) : 0, key[sizeof(Path)];
    uint8_t use = stats ? bound_use_of(&model->coding.options, stats) : BOUND_NO_NUMBERS;
    buffer_append(&model->coding.scratch.pool, &model->call.roles, &role, 1);
    buffer_append(&model->coding.scratch.pool, &model->call.bound_uses, &use, 1);
    Span path = path_of(vocabulary, &vocabulary->columns[id]);
    append_name(model, &model->call.column_names, path, title_of(&model->names, path));
    append_name(model, &model->call.column_keys, (Span){0}, key_of(path, key));
  }
  FOR_EACH (id, vocabulary->word_count)
    append_name(model, &model->call.device_names, (Span){0}, label_of(vocabulary, id));
  return (Table){span_of(&model->call.readings),    span_of(&model->call.roles),
                 span_of(&model->call.bound_uses),  span_of(&model->call.column_names),
                 span_of(&model->call.column_keys), span_of(&model->call.device_names)};
}

static int new_model(Model **model, const SensorOptions *options) {
  RETURN_STATUS_OF(init_model(model, options));
}

static int set_error(Model *model, Span name, double error) {
  RETURN_STATUS_OF(map_put(&model->names.heap, &model->names.errors, hash_span(name), bits_of(error)));
}

static int list_column(Model *model, Span key) {
  RETURN_STATUS_OF(map_put(&model->names.heap, &model->names.listed, hash_span(key), true));
}

static int set_types(Model *model, Span types) {
  RETURN_STATUS_OF(model->types = memcpy(heap_new(&model->names.heap, types.size), types.data, types.size));
}

static int set_titles(Model *model, Span titles) {
  RETURN_STATUS_OF(
      memcpy(FIT(&model->names.heap, model->names.titles, titles.size), titles.data, titles.size));
}

static Encoded encoded_by(const Model *model) {
  return (Encoded){span_of(&model->call.payload), span_of(&model->call.content), model->frames.all,
                   model->frames.unsent};
}

static int encode(Model *model, Span chunk, Place place, Encoded *encoded) {
  RETURN_STATUS_OF(code_chunk(model, chunk, place, (Span){0}); *encoded = encoded_by(model));
}

// A model that failed was left half-changed, and so decodes nothing more.
static void decode_chunk(Model *model, Span payload, size_t size) {
  require(!model->is_broken);
  model->is_broken = true;
  code_chunk(model, (Span){NULL, size}, (Place){0},
             (Span){payload.size ? payload.data : (const uint8_t *)"", payload.size});
  model->is_broken = false;
}

static int decode(Model *model, Span payload, size_t size, Span *chunk) {
  RETURN_STATUS_OF(decode_chunk(model, payload, size); *chunk = span_of(&model->call.content));
}

static int read_table(Model *model, Span text, Table *table) {
  RETURN_STATUS_OF(*table = table_of(model, text));
}

static int judge(Span normal, Span values, float threshold, void *verdicts, size_t *count) {
  RETURN_STATUS_OF(*count = judge_channel((const double *)normal.data, normal.size / sizeof(double),
                                          (const double *)values.data, values.size / sizeof(double),
                                          threshold, verdicts));
}

static void init_lookout(Lookout **result, size_t memory, int version) {
  Lookout *lookout = *result = object_new(sizeof *lookout);
  lookout->memory = memory;
  init_model(&lookout->reader, &(SensorOptions){.version = version, .separator = ','});
}

static int new_lookout(Lookout **lookout, size_t memory, int version) {
  RETURN_STATUS_OF(init_lookout(lookout, memory, version));
}

static void release_lookout(Lookout *lookout) {
  if (lookout->reader) release(lookout->reader);
  object_free(lookout);
}

static int look(Lookout *lookout, const Arrival *arrivals, size_t count, Span data, Span *findings) {
  RETURN_STATUS_OF(*findings = look_at_arrivals(lookout, arrivals, count, data.data));
}

static int find_silent(Lookout *lookout, Subject *const *subjects, size_t count, double now, Span *findings) {
  RETURN_STATUS_OF(*findings = look_for_silence(lookout, subjects, count, now));
}

static const LookoutKernels LOOKOUT_KERNELS = {new_lookout, release_lookout, look, find_silent,
                                               forget_subject};

static void set_messages(Model *model, Span ends) { model->call.message_ends = ends; }

static int try_to_pack_fields(Pool *pool, Span message, Buffer *out) {
  RETURN_STATUS_OF(pack_fields(pool, message, out));
}

static int read_fields(Span message, uint8_t *packed, size_t *size) {
  Pool pool = {0};
  Buffer out = {0};
  int status = try_to_pack_fields(&pool, message, &out);
  if (out.size && out.size <= *size) memcpy(packed, out.data, out.size);
  *size = out.size;
  object_free(&pool);
  return status;
}

const SensorKernels FOR_THIS_PATH(sensor_kernels) = {
    new_model,    release,         set_error,       list_column,      set_types,
    set_titles,   encode,          decode,          read_table,       free_scratch,
    role_of_name, judge,           threshold_among, &LOOKOUT_KERNELS, score_row_sizes,
    split_rows,   find_header_end, set_messages,    read_fields,
};
