// Codes the long runs of bytes in tags, such as kinetics, with the network that codes quality scores.
//
// The values of one kind from all of a chunk's reads make a series. Each value comes with the bases around
// it, and with four small hints that depend on its kind. The network predicts a value's class from those
// and from the values before it. Its place within the class is coded by plain counts.
#pragma once

#include "common/adaptive.h"
#include "common/span.h"
#include "dna/model/quality_network.h"
#include "dna/parse/tags.h"

enum {
  SERIES_SITES,
  SERIES_CHANCES,
  SERIES_WIDTHS,
  SERIES_PAUSES,
  SERIES_DWELLS,
  SERIES_LETTERS,
  SERIES_KINDS
};

enum { WINDOWS = 4, HINTS = 4, HINT_BITS = 6, HIGHEST_HINT = (1 << HINT_BITS) - 1, WINDOW_CENTRE = 8 };

// The features of a series. LAST is the class before, and COARSE has two bits less.
enum {
  LAST = 1,
  SECOND_LAST,
  THIRD_LAST,
  COARSE_SECOND_LAST,
  QUICK_MEAN,
  SLOW_MEAN,
  SPREAD,
  ZEROS,  // the logarithm of how many came in a row
  HINT,
  BASES = HINT + HINTS,
  SERIES_FEATURES = BASES + WINDOWS
};

typedef struct {
  struct {
    uint8_t width, count;
  } classes[12];  // from the value 0 up. None is wider than 16
  float mean_scale;
  struct {
    int8_t first, count;
  } windows[WINDOWS];  // counted from the value's own base
  uint8_t contexts[8][CONTEXT_FEATURES];
} SeriesShape;

// What the hints are is told where they are made, in modifications.h and base_values.h.
static const SeriesShape SERIES_SHAPES[SERIES_KINDS] =
    {
        // clang-format off
    [SERIES_SITES] = {
        .classes = {{1, 2}},
        .mean_scale = 24,
        .windows = {{-1, 3}, {-3, 6}},
        .contexts = {{BASES + 1}, {ZEROS, HINT}, {HINT, HINT + 1}, {QUICK_MEAN, SLOW_MEAN},
                     {BASES, HINT + 2, LAST}}},
    [SERIES_CHANCES] = {
        .classes = {{1, 4}, {2, 4}, {4, 5}, {8, 4}, {16, 10}, {8, 2}, {4, 2}, {2, 2}, {1, 4}},
        .mean_scale = 1,
        .windows = {{-1, 3}, {-2, 5}, {-5, 4}, {2, 4}},
        .contexts = {{BASES + 1}, {BASES + 2}, {BASES + 3}, {LAST, HINT}, {HINT + 1, HINT}, {HINT + 2, BASES},
                     {HINT + 3}, {COARSE_SECOND_LAST, SLOW_MEAN}}},
    [SERIES_WIDTHS] = {
        .classes = {{2, 12}, {4, 6}, {8, 6}, {16, 10}},
        .mean_scale = 3,
        .windows = {{-1, 2}, {-2, 5}, {-5, 4}},
        .contexts = {{BASES + 1}, {BASES + 2}, {LAST}, {SLOW_MEAN, HINT}, {HINT + 1, BASES}}},
    [SERIES_PAUSES] = {
        .classes = {{2, 8}, {4, 8}, {8, 6}, {16, 10}},
        .mean_scale = 3,
        .windows = {{-1, 2}, {-1, 4}, {-4, 4}, {-7, 4}},
        .contexts = {{BASES + 1}, {BASES + 2}, {BASES + 3}, {LAST}, {SLOW_MEAN, HINT}, {HINT + 1, BASES}}},
    [SERIES_DWELLS] = {
        .classes = {{1, 12}, {2, 2}, {4, 2}, {8, 1}, {16, 14}},
        .mean_scale = 4,
        .windows = {{-1, 3}, {-2, 5}, {-5, 6}, {0, 6}},
        .contexts = {{BASES + 1}, {BASES + 2}, {BASES + 3}, {LAST, SECOND_LAST, THIRD_LAST}, {BASES, LAST},
                     {SLOW_MEAN, QUICK_MEAN}, {HINT, HINT + 1}}},
    [SERIES_LETTERS] = {
        .classes = {{16, 2}, {1, 64}, {16, 10}},
        .mean_scale = 1,
        .windows = {{-1, 3}, {-2, 5}},
        .contexts = {{LAST, SECOND_LAST}, {HINT + 1, LAST}, {HINT + 1, HINT}, {HINT + 2, BASES}, {BASES + 1},
                     {HINT + 2, HINT + 1}, {QUICK_MEAN, SPREAD}, {HINT + 3, HINT + 2}}},
        // clang-format on
};

typedef struct {
  QualityNetwork network;
  Embedding embedding;
  int classes;  // that the network has outputs for so far
  uint8_t class_of[256];
  uint16_t lowest_of[SCORES + 1];
  Trust trust;
} SeriesModel;

typedef struct {
  DnaOptions options;
  SeriesModel models[SERIES_KINDS];
  NodeTable nodes;
  Buffer values;   // a byte each
  Buffer windows;  // uint32_t: 16 bases
  Buffer hints;    // uint32_t: the hints, below a byte that tells tags of one kind apart
  Buffer classes, part;
  LaneCoders lanes;
  Stream parts;  // the lanes' output for each series, behind its size
} Series;

static void series_init(Series *series, Pool *pool, const DnaOptions *options) {
  series->options = *options;
  series->nodes = node_table(pool, 12);
}

// A kind that a segment lacks takes no memory.
static SeriesModel *series_model(Series *series, int kind) {
  SeriesModel *model = &series->models[kind];
  if (model->embedding.vectors) return model;
  const SeriesShape *shape = &SERIES_SHAPES[kind];
  DnaOptions options = series->options;
  options.quality_units = ROW_UNITS;
  options.context_count = 0;
  FOR_EACH (i, sizeof shape->contexts / sizeof *shape->contexts)
    options.context_count += shape->contexts[i][0] > 0;
  memcpy(options.contexts, shape->contexts, sizeof shape->contexts);
  network_init(&model->network, &options);
  model->network.rate /= 2;  // these values are noisier than scores
  // Where scores have no network, speed counts most.
  model->network.warm_up = series->options.quality_units ? 16384 : 1024;
  if (!series->options.quality_units) model->network.every = 32;
  model->embedding =
      embedding_new(series->parts.pool, options.context_count, ROW_UNITS, options.quality_bits);
  int class = 0;
  FOR_EACH (i, sizeof shape->classes / sizeof *shape->classes)
    for (int left = shape->classes[i].count; left; left--, class ++) {
      memset(model->class_of + model->lowest_of[class], class, shape->classes[i].width);
      model->lowest_of[class + 1] = model->lowest_of[class] + shape->classes[i].width;
    }
  return model;
}

INLINE void series_clear(Series *series) {
  series->values.size = series->windows.size = series->hints.size = 0;
}

// Where the next values of a series go, with what is known of them.
typedef struct {
  uint8_t *values;
  uint32_t *windows, *hints;
} SeriesRoom;

INLINE SeriesRoom series_extend(Series *series, size_t count) {
  Pool *pool = series->parts.pool;
  return (SeriesRoom){buffer_extend(pool, &series->values, count),
                      buffer_extend(pool, &series->windows, 4 * count),
                      buffer_extend(pool, &series->hints, 4 * count)};
}

INLINE uint32_t join_hints(uint8_t key, uint32_t first, uint32_t second, uint32_t third, uint32_t fourth) {
  return (uint32_t)key << HINTS * HINT_BITS | MIN(first, HIGHEST_HINT) |
         MIN(second, HIGHEST_HINT) << HINT_BITS | MIN(third, HIGHEST_HINT) << 2 * HINT_BITS |
         MIN(fourth, HIGHEST_HINT) << 3 * HINT_BITS;
}

// All of a chunk's bases at two bits each, behind a margin of WINDOW_CENTRE.
static void pack_windows(Pool *pool, Buffer *packed, const Reads *reads) {
  size_t size = (reads->bases.size + 3) / 4, margin = WINDOW_CENTRE / 4;
  uint8_t *to = memset(buffer_resize(pool, packed, margin + size), 0, margin);
  for (size_t i = 0; i < size; i++)
    to[margin + i] = (load32(reads->bases.data + 4 * i) & 0x03030303) * 0x01041040 >> 24;
  if (reads->bases.size % 4) to[margin + size - 1] &= (1 << reads->bases.size % 4 * 2) - 1;
}

INLINE uint32_t window_at(const uint8_t *packed, size_t base) {
  return load64(packed + base / 4) >> base % 4 * 2;
}

// As the other strand reads there.
INLINE uint32_t opposite_window_at(const uint8_t *packed, size_t base) {
  uint32_t window = __builtin_bswap32(~window_at(packed, base + 1));
  window = (window & 0x0F0F0F0F) << 4 | (window >> 4 & 0x0F0F0F0F);
  return (window & 0x33333333) << 2 | (window >> 2 & 0x33333333);
}

typedef struct {
  Lanes last[3], quick, slow, spread, zeros;
} SeriesHistory;

INLINE void series_features(const SeriesShape *shape, const SeriesHistory *history, Words window, Words hints,
                            Lanes *of, int p) {
  FOR_EACH (i, 3) of[LAST + i].i[p] = history->last[i].i[p];
  of[COARSE_SECOND_LAST].i[p] = history->last[1].i[p] >> 2;
  of[QUICK_MEAN].i[p] = to_ints(history->quick.f[p] * (shape->mean_scale / 2));
  of[SLOW_MEAN].i[p] = to_ints(history->slow.f[p] * shape->mean_scale);
  of[SPREAD].i[p] = (Ints)(history->spread.f[p] + 0.25f) >> 21 & 0xFF;
  of[ZEROS].i[p] = (Ints)to_floats(history->zeros.i[p]) >> 22;
  FOR_EACH (i, HINTS) of[HINT + i].u[p] = hints >> i * HINT_BITS & HIGHEST_HINT;
  FOR_EACH (i, WINDOWS) {
    of[BASES + i].u[p] =
        window >> 2 * (WINDOW_CENTRE + shape->windows[i].first) & ((1u << 2 * shape->windows[i].count) - 1);
  }
  for (int i = LAST; i < SERIES_FEATURES; i++) of[i].u[p] |= hints >> HINTS * HINT_BITS << 16;
}

INLINE void series_remember(SeriesHistory *history, Ints class, int p) {
  for (int i = 2; i; i--) history->last[i].i[p] = history->last[i - 1].i[p];
  history->last[0].i[p] = class;
  history->zeros.i[p] = (history->zeros.i[p] + 1) & (class == 0);
  Floats value = to_floats(class) + 1e-3f, jump = (Floats)((Ints)(value - history->quick.f[p]) & INT32_MAX);
  history->spread.f[p] += (jump + 1e-3f - history->spread.f[p]) * 0.03f;
  history->quick.f[p] += (value - history->quick.f[p]) * 0.15f;
  history->slow.f[p] += (value - history->slow.f[p]) * 0.015f;
}

// The next LANES words of each lane, turned so that a vector holds one step.
INLINE void load_steps(Lanes *steps, const LaneCoders *lanes, const Buffer *words, uint32_t done) {
  Lanes rows[LANES];
  FOR_LANES (lane)
    memcpy(&rows[lane], words->data + 4 * (size_t)(done + (lane < lanes->count ? lane * lanes->steps : 0)),
           sizeof(Lanes));
  transpose(steps, rows);
}

OUTLINE void code_classes(Series *series, int kind, uint8_t *classes) {
  SeriesModel *model = &series->models[kind];
  LaneCoders *lanes = &series->lanes;
  SeriesHistory history = {0};
  QualityFeatures features;
  Lanes windows[LANES], hints[LANES];
  for (uint32_t done = 0; done < lanes->steps; done += BLOCK_STEPS) {
    Block block = {0};
    if (!lanes->decoding) block_load(&block, lanes, classes + done);
    uint32_t steps = MIN(BLOCK_STEPS, lanes->steps - done);
    FOR_EACH (step, steps) {
      if (step % LANES == 0) {
        load_steps(windows, lanes, &series->windows, done + step);
        load_steps(hints, lanes, &series->hints, done + step);
      }
      Lanes class;
      FOR_PARTS (p) {
        class.i[p] = block_get(&block, step, p);
        series_features(&SERIES_SHAPES[kind], &history, windows[step % LANES].u[p], hints[step % LANES].u[p],
                        features.of, p);
      }
      code_with_network(&model->network, &model->embedding, lanes, &features, model->classes, &class,
                        lanes->decoding);
      FOR_PARTS (p) {
        series_remember(&history, class.i[p], p);
        block_put(&block, step, p, class.i[p]);
      }
    }
    if (lanes->decoding) block_store(&block, lanes, classes + done, steps);
  }
}

// Codes the values that have been added since `series_clear`. A decoder gets them filled in.
static void code_series(Series *series, Coder *shared, int kind) {
  size_t count = series->values.size;
  if (!count) return;
  Coder coder = *shared;
  Pool *pool = series->parts.pool;
  SeriesModel *model = series_model(series, kind);
  uint8_t *values = series->values.data, *classes = buffer_resize(pool, &series->classes, count), highest = 0;
  buffer_resize(pool, &series->windows, 4 * count);
  const uint32_t *hints = buffer_resize(pool, &series->hints, 4 * count);
  for (size_t i = 0; !coder.decoding && i < count; i++) classes[i] = model->class_of[values[i]];
  for (size_t i = 0; !coder.decoding && i < count; i++) highest = MAX(highest, classes[i]);
  highest = code_plain(&coder, highest, 7);
  require(highest < SCORES && model->lowest_of[highest + 1]);
  for (; model->classes <= highest; model->classes++)
    network_add_score(&model->network, model->classes, model->classes);

  if (count > 1 << 17) table_fills(model->embedding.vectors, embedding_size(&model->embedding));
  Stream own = coder.decoding ? stream_take(&series->parts) : stream_into(pool, &series->part);
  lanes_open(&series->lanes, pool, own, count);
  code_classes(series, kind, classes);
  lanes_close(&series->lanes, own);
  if (!coder.decoding) stream_put(series->parts, &series->part);

  for (size_t i = 0; i < count; i++) {
    uint32_t class = classes[i], lowest = model->lowest_of[class], rest = 0;
    if (model->lowest_of[class + 1] > lowest + 1) {
      uint32_t context = hash_pair(kind << 16 | class << 8, hints[i] >> HINTS * HINT_BITS);
      rest = code_nibble(&coder, series->nodes, &model->trust, context, (values[i] - lowest) & 15);
    }
    values[i] = lowest + rest;
  }
  *shared = coder;
}
