// What Python calls. cffi reads this file too, so it holds plain declarations only.
// A function that returns int returns 0, 1 for a damaged payload, or 2 when memory ran out.

typedef struct Model Model;  // codes the chunks of one segment

typedef struct {
  const uint8_t *data;
  size_t size;
} Span;

enum { FORM_TEXT, FORM_SIGNED, FORM_UNSIGNED, FORM_FLOAT };

// See streamd_sensor/options.py, which checks the ranges.
typedef struct {
  int version;  // see versions.h
  int form, sample_size, big_endian, channels, separator, line_protocol, realign;
  int refit, references, taps, history, credit, lossy, spectral, anomaly_bits;
  size_t state;
  double error;       // of measurements that have no bound of their own
  int lists_columns;  // that bound applies only to the columns that `list_column` names
} SensorOptions;

typedef struct {
  uint8_t form, size, big_endian;
} SampleType;

// Where a chunk lies in its input.
typedef struct {
  size_t lead;         // the bytes ahead of the first whole row, such as a header
  size_t signal_end;   // samples: what follows is not part of the signal
  uint64_t first_row;  // samples: how many rows came before
} Place;

typedef struct {
  uint32_t end;    // after its line feed
  uint32_t topic;  // a hash
} MessageEnd;

enum { TITLE_SIZE = 64 };

// The model holds these until `free_scratch`.
typedef struct {
  Span payload, restored;
  uint64_t frames, unsent_frames;
} Encoded;

enum { ROLE_MEASUREMENT, ROLE_TIME, ROLE_IDENTIFIER, ROLE_DATE };

// What a column's numbers so far say about a bound that names no column.
enum {
  BOUND_NO_NUMBERS,
  BOUND_UNDECIDED,  // too few
  BOUND_STILL,      // too few, and they do not wander
  BOUND_ALL_ZERO,
  BOUND_APPLIES,
  BOUND_SPARED
};

typedef struct {
  double value;
  uint64_t row;
  uint32_t column;
  uint32_t device;  // 0 for none
} Reading;

// The model holds these until `free_scratch`. Each name ends with a zero byte.
typedef struct {
  Span readings, roles, bound_uses, column_names, column_keys, device_names;
} Table;

enum { LONGEST_SEARCHED_ROW = 1024, ROW_SPLITS = 15 };

// A way to read rows of unknown samples.
typedef struct {
  uint32_t cost;      // an estimate, in bits for 1,000 bytes
  uint32_t start;     // of the first field
  uint32_t channels;  // 0 if the types do not fit
  SampleType types[LONGEST_SEARCHED_ROW];
} RowSplit;

typedef struct Lookout Lookout;  // watches readings as they arrive; see anomaly/lookout.h

typedef struct {
  uint32_t channels;
  uint32_t learning;  // of those, with too few readings for an event
  uint32_t brief;     // with only the shortest frames
} Coverage;

// A stream, topic or file. It starts zeroed, and must be forgotten in the end.
typedef struct {
  double silent_after;  // or 0 to learn it
  double usual_pause;   // the longest, or 0 if it is silent or has no rhythm. It may be set at the start
  int is_awaited;       // its silence is an event
  uint32_t gaps;        // how often some of its content was left out
  uint64_t refused;     // how often there was no room for a channel
  Coverage coverage;
  struct SubjectState *state;
} Subject;

typedef struct {
  int channels;  // of interleaved doubles, or 0 for whole lines of text
  int separator, line_protocol, has_keys;
  Span titles;  // as for `set_titles`
  float threshold;
} Syntax;

typedef struct {
  Subject *subject;
  const Syntax *syntax;  // may be NULL if the size is 0
  size_t size;
  double time;
  int follows_gap;
} Arrival;

enum { FOUND_ANOMALY, FOUND_SILENT, FOUND_RESUMED };
enum { MEASURE_READING, MEASURE_MEAN, MEASURE_CHANGE, MEASURE_PATTERN, MEASURE_MISSING };
enum { DEVICE_NAME_SIZE = 160 };

// Of a silence, `value` is its length and `high` the longest usual pause.
typedef struct {
  size_t index;  // of the arrival or subject
  size_t place;  // where its line starts in the arrival, or its row of samples
  double value, low, high;
  float score;
  int kind, measure, length, is_counter;
  char channel[TITLE_SIZE], device[DEVICE_NAME_SIZE];
} Finding;

// The lookout holds the findings until the next call.
typedef struct {
  int (*create)(Lookout **lookout, size_t memory, int version);
  void (*release)(Lookout *lookout);
  // `data` is that of all the arrivals, one after the other.
  int (*look)(Lookout *lookout, const Arrival *arrivals, size_t count, Span data, Span *findings);
  int (*find_silent)(Lookout *lookout, Subject *const *subjects, size_t count, double now, Span *findings);
  void (*forget)(Lookout *lookout, Subject *subject);
} LookoutKernels;

typedef struct {
  int (*new_model)(Model **model, const SensorOptions *options);
  void (*release)(void *model);
  // `name` is a column's number from 1, or a JSON key or dotted path.
  int (*set_error)(Model *model, Span name, double error);
  // `key` is one of a table's `column_keys`.
  int (*list_column)(Model *model, Span key);

  // A SampleType for each channel, where they differ. Both directions need them.
  int (*set_types)(Model *model, Span types);
  // The header of CSV, with zeros that fill each title up to TITLE_SIZE.
  int (*set_titles)(Model *model, Span titles);

  int (*encode)(Model *model, Span chunk, Place place, Encoded *encoded);
  // `size` is that of the chunk that was encoded.
  int (*decode)(Model *model, Span payload, size_t size, Span *chunk);
  // The numbers in a whole text, for a model that codes nothing.
  int (*read_table)(Model *model, Span text, Table *table);
  // Frees all that only the last call needed, and returns the bytes that the model still holds.
  size_t (*free_scratch)(Model *model);

  int (*role_of_name)(Span name);
  // Gives a `Verdict` of anomaly/detector.h for every fourth value at most. Both spans hold doubles.
  int (*judge)(Span normal, Span values, float threshold, void *verdicts, size_t *count);
  float (*threshold_among)(float threshold, uint32_t channels);
  const LookoutKernels *lookout;

  // See parse/layout_search.h.
  void (*score_row_sizes)(Span head, uint32_t *scores, size_t count);
  void (*split_rows)(Span head, uint32_t row_size, RowSplit splits[ROW_SPLITS]);
  size_t (*find_header_end)(Span head, uint32_t row_size, const RowSplit *split);

  // The next `encode` is of these messages. The span holds a `MessageEnd` for each, and must outlast that
  // call.
  void (*set_messages)(Model *model, Span ends);
  // See messages/formats.h. `size` is the room in `packed`, and then what is needed, even if that is more.
  int (*read_fields)(Span message, uint8_t *packed, size_t *size);
} SensorKernels;

const SensorKernels *sensor_kernels(const char *cpu_path);
