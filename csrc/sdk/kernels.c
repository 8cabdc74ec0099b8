// Codes symbols by tables of counts. Plugins' archives depend on every bit of this, so it never changes.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
#include "common/dispatch.h"
#include "common/range_coder.h"
#include "common/span.h"
#include "message_table.h"
#include "survey.h"

enum { MOST_BITS = 24, STRIDE = 16 };

struct RangeCoder {
  Pool pool;
  Buffer payload;
  Coder coder;
};

INLINE uint32_t sum_of(const uint32_t *counts, size_t count) {
  uint32_t sum = 0;
  for (size_t i = 0; i < count; i++) sum += counts[i];
  return sum;
}

// The symbol whose interval holds `point`. Whole strides are passed over as vectors.
INLINE size_t find_symbol(const uint32_t *counts, size_t symbols, uint32_t point, uint32_t *start) {
  size_t symbol = 0;
  uint32_t left = point;
  for (uint32_t sum; symbol + STRIDE < symbols && (sum = sum_of(counts + symbol, STRIDE)) <= left;) {
    left -= sum;
    symbol += STRIDE;
  }
  while (symbol + 1 < symbols && counts[symbol] <= left) left -= counts[symbol++];
  *start = point - left;
  return symbol;
}

INLINE size_t code_symbol(Coder *coder, Odds *odds, size_t symbol, size_t context) {
  uint32_t *counts = odds->counts + context * odds->symbols, *total = odds->totals + context, start;
  uint64_t unit = coder->range / *total;
  if (coder->decoding) {
    symbol = find_symbol(counts, odds->symbols, MIN(coder->low / unit, *total - 1), &start);
  } else {
    start = sum_of(counts, symbol);
  }
  coder_narrow(coder, unit * start, unit * counts[symbol], coder->decoding);
  counts[symbol] += odds->step;
  *total += odds->step;
  if (UNLIKELY(*total > odds->limit)) {
    for (size_t i = 0, symbols = odds->symbols; i < symbols; i++) counts[i] -= counts[i] / 2;
    *total = sum_of(counts, odds->symbols);
  }
  return symbol;
}

OUTLINE void code_all_symbols(Coder *coder, Odds *odds, int64_t *symbols, const int64_t *contexts,
                              size_t count) {
  for (size_t i = 0; i < count; i++) {
    size_t symbol = symbols[i], context = contexts[i];
    require(context < odds->contexts);
    require(coder->decoding || (symbol < odds->symbols && odds->counts[context * odds->symbols + symbol]));
  }
  for (size_t i = 0; i < count; i++) symbols[i] = code_symbol(coder, odds, symbols[i], contexts[i]);
}

OUTLINE void code_all_bits(Coder *coder, int64_t *values, const int64_t *widths, size_t count) {
  for (size_t i = 0; i < count; i++)
    require((uint64_t)widths[i] <= MOST_BITS && (coder->decoding || !((uint64_t)values[i] >> widths[i])));
  for (size_t i = 0; i < count; i++) values[i] = code_plain(coder, values[i], widths[i]);
}

static void init_coder(RangeCoder **result, Span payload) {
  RangeCoder *made = *result = object_new(sizeof *made);
  made->coder = coder_open((Stream){payload.data, payload.size, &made->pool, &made->payload});
}

static int new_coder(RangeCoder **coder, Span payload) { RETURN_STATUS_OF(init_coder(coder, payload)); }

static int code_symbols(RangeCoder *coder, Odds *odds, int64_t *symbols, const int64_t *contexts,
                        size_t count) {
  RETURN_STATUS_OF(code_all_symbols(&coder->coder, odds, symbols, contexts, count));
}

static int code_bits(RangeCoder *coder, int64_t *values, const int64_t *widths, size_t count) {
  RETURN_STATUS_OF(code_all_bits(&coder->coder, values, widths, count));
}

static int code_messages(RangeCoder *coder, MessageTable table) {
  RETURN_STATUS_OF(code_message_table(&coder->coder, &table));
}

OUTLINE Span close_coder(RangeCoder *coder) {
  coder_close(&coder->coder);
  return span_of(&coder->payload);
}

static int finish(RangeCoder *coder, Span *payload) { RETURN_STATUS_OF(*payload = close_coder(coder)); }

static void read_times(Span cells, const int32_t *bounds, size_t count, int64_t *times, int64_t *swapped,
                       uint8_t *traits) {
  for (size_t i = 0; i < count; i++) {
    Moment moment = time_in_cell((Text){cells.data + bounds[i], cells.data + bounds[i + 1]});
    times[i] = moment.seconds * BILLION + moment.nanoseconds;
    swapped[i] = moment.swapped * BILLION + moment.nanoseconds;
    traits[i] = moment.traits;
  }
}

const SdkKernels FOR_THIS_PATH(sdk_kernels) = {new_coder,     object_free, code_symbols, code_bits,
                                               code_messages, finish,      survey_text,  read_times};
