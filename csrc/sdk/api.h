// The range coder, for plugins in Python. cffi reads this file too, so it holds plain declarations only.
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

typedef struct {
  // It decodes `payload`, which must outlive it, or encodes if that has no data.
  int (*new_coder)(RangeCoder **coder, Span payload);
  void (*release)(void *coder);

  // A decoder overwrites `symbols` or `values`.
  int (*code_symbols)(RangeCoder *coder, Odds *odds, int64_t *symbols, const int64_t *contexts, size_t count);
  int (*code_bits)(RangeCoder *coder, int64_t *values, const int64_t *widths, size_t count);

  int (*finish)(RangeCoder *coder, Span *payload);
} SdkKernels;

const SdkKernels *sdk_kernels(const char *cpu_path);
