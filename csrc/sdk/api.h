// The range coder, for plugins in Python, and the reading of times. cffi reads this file too, so it holds
// plain declarations only.
// A function that returns int returns 0, 1 if it refuses its arguments and has coded none, or 2 when
// memory ran out.

typedef struct RangeCoder RangeCoder;

typedef struct {
  const uint8_t *data;
  size_t size;
} Span;

// See streamd/sdk/range_coder.py, which checks the ranges.
typedef struct {
  uint32_t *counts;  // a row of `symbols` for each context
  uint32_t *totals;
  size_t contexts, symbols;
  uint32_t step, limit;
} Odds;

// The traits of a time. A date such as 1/2/2024 is valid in both orders.
enum { TIME_READ = 1, TIME_IN_UTC = 2, TIME_WHOLE_DAY = 4, TIME_DAY_FIRST = 8, TIME_MONTH_FIRST = 16 };

typedef struct {
  size_t lines;
  int64_t local[2], utc[2];  // the lowest and the highest second, of times without a zone and with one
  int proven_order;          // the traits of dates that are valid in one order only
  Span header;
  int is_prose;  // then only the lines are counted
} Survey;

// See streamd/archive/message_columns.py.
typedef struct {
  size_t topics, rows;
  int64_t *periods, *counts;       // of each topic
  int64_t *ticks, *sizes, *moves;  // of each row
} MessageTable;

typedef struct {
  // It decodes `payload`, which must outlive it, or encodes if that has no data.
  int (*new_coder)(RangeCoder **coder, Span payload);
  void (*release)(void *coder);

  // A decoder overwrites `symbols` or `values`.
  int (*code_symbols)(RangeCoder *coder, Odds *odds, int64_t *symbols, const int64_t *contexts, size_t count);
  int (*code_bits)(RangeCoder *coder, int64_t *values, const int64_t *widths, size_t count);
  int (*code_messages)(RangeCoder *coder, MessageTable table);

  int (*finish)(RangeCoder *coder, Span *payload);

  void (*survey)(Span text, Survey *survey);
  // Cell i lies between bounds i and i + 1. Its nanoseconds since 1970 have the day first, or if swapped the
  // month, where both are valid.
  void (*read_times)(Span cells, const int32_t *bounds, size_t count, int64_t *times, int64_t *swapped,
                     uint8_t *traits);
} SdkKernels;

const SdkKernels *sdk_kernels(const char *cpu_path);
