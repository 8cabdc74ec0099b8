// Codes the tags that have a value for each base or each modified site: ML, the kinetics, the moves, and
// strings such as the original qualities.
//
// tags.h notes where they lie, as runs. Once a chunk's other tags are coded, the runs of one kind and round
// are gathered into a series (series.h). A run may then look at those of earlier kinds and rounds.
#pragma once

#include "modifications.h"

enum { MOST_ROUNDS = MOST_GROUPS * MOST_CODES, LONGEST_DWELL = 255 };

typedef struct {
  uint32_t read, first_base;
  uint32_t at, count;  // of its first value in `reads->tags`, and of its values
  uint32_t stride;     // from one value to the next; for moves, how many bytes they all take
  uint32_t group;      // for chances
  uint16_t name;
  uint8_t kind, round;  // a run whose round is not 0 follows that of the round before, in the same read
} Run;

typedef struct {
  Buffer runs;    // Run
  Buffer packed;  // see `pack_windows`
  uint8_t rounds[SERIES_KINDS];
  NumberTrust stall_trust;
} BaseValues;

INLINE void add_run(BaseValues *model, Pool *pool, Run run) {
  buffer_append(pool, &model->runs, &run, sizeof run);
  model->rounds[run.kind] = MAX(model->rounds[run.kind], run.round + 1);
}

INLINE uint32_t score_at(const Reads *reads, size_t base) {
  return base < reads->scores.size ? reads->scores.data[base] - '!' : 0;
}

// The hints are the distance from the last site, that to the next, the base's score, and the chance that the
// run before has at its nearest site.
static void add_chances(const BaseValues *model, const Modifications *modifications, Series *series,
                        const Reads *reads, const Run *run) {
  const Group *group = group_at(modifications, run->group);
  const uint32_t *sites = sites_of(modifications, group);
  const uint8_t *class_of = series_model(series, SERIES_CHANCES)->class_of, *tags = reads->tags.data;
  SiteWalk before = walk_sites(modifications, run->round ? group_at(modifications, run[-1].group) : NULL);
  SeriesRoom room = series_extend(series, run->count);
  uint8_t key = group_key(group) + run->name;
  FOR_EACH (i, run->count) {
    uint32_t site = sites[i], ahead = distance_ahead(&before, site), behind = distance_behind(&before, site);
    uint32_t neighbour = 0;
    if (MIN(ahead, behind) < 8) {
      size_t nearest = before.next - before.first - (behind < ahead);
      uint32_t class = class_of[tags[run[-1].at + nearest * run[-1].stride]];
      neighbour = ahead ? 1 + class / 2 : 24 + class;
    }
    room.values[i] = tags[run->at + i * run->stride];
    room.windows[i] = window_at(model->packed.data, site);
    room.hints[i] = join_hints(key, distance_class(i ? site - sites[i - 1] : UINT32_MAX),
                               distance_class(i + 1u < run->count ? sites[i + 1] - site : UINT32_MAX),
                               distance_class(score_at(reads, site)), neighbour);
  }
}

// The items of an array of bytes that has one for each base, or NULL.
static const uint8_t *bytes_per_base(const Reads *reads, uint32_t read, uint32_t name) {
  const uint8_t *tag = find_tag(tags_of(reads, read), name);
  bool fits = tag && tag[2] == 'B' && tag[3] == 'C' && load32(tag + 4) == read_at(reads, read)->length;
  return fits ? tag + ARRAY_HEAD : NULL;
}

// PacBio's kinetics: fp and fi are means over the forward passes, rp and ri those over the reverse passes, in
// their own order, and pw and ip are of one pass. The hints are the count of passes, and the base's score or,
// for a pause, the width of its pulse.
static void add_kinetics(const BaseValues *model, Series *series, const Reads *reads, const Run *run) {
  uint8_t strand = run->name;
  bool is_mean = strand == 'f' || strand == 'r';
  const uint8_t *count = is_mean ? find_tag(tags_of(reads, run->read), strand | 'n' << 8) : NULL;
  uint32_t passes =
      count && is_integer_type(count[2]) ? distance_class(load_value(count + TAG_HEAD, count[2])) : 0;
  const uint8_t *widths = NULL, *class_of = series_model(series, run->kind)->class_of,
                *packed = model->packed.data;
  if (run->kind == SERIES_PAUSES)
    widths = bytes_per_base(reads, run->read, is_mean ? strand | (uint32_t)'p' << 8 : TAG_NAME("pw"));
  SeriesRoom room = series_extend(series, run->count);
  memcpy(room.values, reads->tags.data + run->at, run->count);
  for (uint32_t i = 0; i < run->count; i++) {
    uint32_t base = run->first_base + (strand == 'r' ? run->count - 1 - i : i);
    room.windows[i] = strand == 'r' ? opposite_window_at(packed, base) : window_at(packed, base);
    room.hints[i] =
        join_hints(is_mean, passes, widths ? class_of[widths[i]] : score_at(reads, base) / 8, 0, 0);
  }
}

// The count of zeros after the move at `at`.
INLINE uint32_t dwell_at(const uint8_t *at, const uint8_t *end) {
  const uint8_t *next = at + 1;
  while (next < end && !*next) next++;
  return next - at - 1;
}

// Nanopore's moves have a 1 where the signal goes on to the next base. A value is how long a base stayed. The
// hints are its score, and that of the next.
static void add_dwells(const BaseValues *model, Series *series, const Reads *reads, const Run *run,
                       bool decoding) {
  SeriesRoom room = series_extend(series, run->count);
  const uint8_t *at = reads->tags.data + run->at, *end = at + run->stride;
  FOR_EACH (i, run->count) {
    size_t base = MIN(run->first_base + (size_t)i, reads->bases.size);
    uint32_t dwell = decoding ? 0 : dwell_at(at, end);
    at += dwell + 1;
    room.values[i] = MIN(dwell, LONGEST_DWELL);
    room.windows[i] = window_at(model->packed.data, base);
    room.hints[i] = join_hints(0, score_at(reads, base), score_at(reads, base + 1), 0, 0);
  }
}

// Codes what the longest dwells have beyond their value. A decoder sets the moves.
static void finish_dwells(BaseValues *model, Series *series, Coder *coder, Reads *reads, const Run *run,
                          const uint8_t *dwells) {
  uint8_t *at = reads->tags.data + run->at, *end = at + run->stride;
  FOR_EACH (i, run->count) {
    size_t dwell = dwells[i];
    require(at < end);
    if (dwell == LONGEST_DWELL) {
      uint32_t more = coder->decoding ? 0 : dwell_at(at, end) - LONGEST_DWELL;
      dwell += code_up_to(coder, series->nodes, &model->stall_trust, 1 << 30, more, end - at);
    }
    require(dwell < (size_t)(end - at));
    *at = 1;
    at += dwell + 1;
  }
}

// Any other tag with a byte for each base, in the order of the record. The hints are the cycle, the base's
// score, and the values of the two runs before.
static void add_letters(const BaseValues *model, Series *series, const Reads *reads, const Run *run) {
  SeriesRoom room = series_extend(series, run->count);
  const uint8_t *tags = reads->tags.data;
  bool reversed = is_reversed(reads, run->read);
  FOR_EACH (i, run->count) {
    uint32_t base = run->first_base + i, place = reversed ? run->count - 1 - i : (uint32_t)i,
             earlier[2] = {0};
    FOR_EACH (back, MIN(run->round, 2)) earlier[back] = tags[run[-1 - back].at + place] & HIGHEST_HINT;
    room.values[i] = tags[run->at + place];
    room.windows[i] = window_at(model->packed.data, base);
    room.hints[i] =
        join_hints(run->name * 0x9E3779B1u >> 24, i / 4, score_at(reads, base), earlier[0], earlier[1]);
  }
}

static void restore_run(Reads *reads, const Run *run, const uint8_t *values) {
  uint8_t *to = reads->tags.data + run->at;
  for (size_t i = 0, stride = run->stride; i < run->count; i++) to[i * stride] = values[i];
  if (run->kind == SERIES_LETTERS && is_reversed(reads, run->read)) reverse_bytes(to, run->count);
}

static void code_round(BaseValues *model, const Modifications *modifications, Series *series, Coder *coder,
                       Reads *reads, int kind, int round) {
  const Run *runs = (const Run *)model->runs.data, *end = runs + model->runs.size / sizeof *runs;
  series_clear(series);
  for (const Run *run = runs; run < end; run++) {
    if (run->kind != kind || run->round != round) continue;
    if (kind == SERIES_CHANCES) add_chances(model, modifications, series, reads, run);
    if (kind == SERIES_WIDTHS || kind == SERIES_PAUSES) add_kinetics(model, series, reads, run);
    if (kind == SERIES_DWELLS) add_dwells(model, series, reads, run, coder->decoding);
    if (kind == SERIES_LETTERS) add_letters(model, series, reads, run);
  }
  code_series(series, coder, kind);
  const uint8_t *values = series->values.data;
  for (const Run *run = runs; run < end; run++) {
    if (run->kind != kind || run->round != round) continue;
    if (kind == SERIES_DWELLS) {
      finish_dwells(model, series, coder, reads, run, values);
    } else if (coder->decoding) {
      restore_run(reads, run, values);
    }
    values += run->count;
  }
}

static void code_base_values(BaseValues *model, const Modifications *modifications, Series *series,
                             Coder *coder, Reads *reads) {
  FOR_EACH (kind, SERIES_KINDS)
    FOR_EACH (round, model->rounds[kind]) code_round(model, modifications, series, coder, reads, kind, round);
}
