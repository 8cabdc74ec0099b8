// Scores one channel for anomalies as its readings arrive.
//
// The channel is cut into frames of 4, 16, 64, 256 and 1,024 samples, so that a spike, an odd heartbeat and
// a change of timbre each fill some frame. A frame is new, or repeats a remembered one. Its score is the
// forecaster's surprise at that in bits, plus for a new frame the surprise at how new it is.
//
// The constants here and in memory.h were fitted together to the Numenta Anomaly Benchmark, noise and
// made-up faults.
#pragma once

#include "forecaster.h"
#include "level.h"
#include "memory.h"

enum { SCALES = 5, QUARTERS = 4 };

static const float WARM_UP = 9;  // frames of a length that get no score
static const float MOST_SURPRISE = 9, TAIL_POWER = 10, BITS_PER_SCALE = 1.5f;
static const float LEAST_EXCESS = 0.125f, YOUNG_EXCESS = 3, EXCESS_RATE = 0.08f, EXCESS_CAP = 4,
                   EXCESS_FADE = 0.05f;
static const float NOISE_IN_UNIT = 0.25f, QUANTA_IN_UNIT = 12;
static const float LEAST_PAUSE = 12;

// streamd_sensor/anomalies.py mirrors this.
typedef struct {
  uint64_t index;   // of the frame's last reading
  uint32_t length;  // in samples
  float score, chances[FRAME_KINDS];
  uint8_t kind;
  bool event;
} Verdict;

// What a stretch of samples hands to the longer frames that it is part of.
typedef struct {
  float low, high, mean;
  float roughness;  // the mean step from sample to sample, which serves as the forecaster's activity
} Stretch;

// The frames of one length. Each is four frames of the scale below.
typedef struct {
  FrameMemory memory;
  Forecaster forecaster;
  Stretch quarters[QUARTERS];
  uint64_t learned;  // frames
  float excess;      // how far beyond the tolerance new frames usually lie
  int slot;          // that of the previous frame
} Scale;

// Starts zeroed.
typedef struct {
  Leveller leveller;
  uint64_t samples, incident_end;
  float level;    // the previous sample's
  float quantum;  // the least step before this frame, or 0 if there was none
  bool frozen;
  Scale scales[SCALES];
} Detector;

INLINE void scale_learn(Scale *scale, const Lanes *frame, int kind, const Lanes *least_units) {
  FrameMemory *memory = &scale->memory;
  if (kind == FRAME_NEW) scale->slot = memory_add(memory, frame, least_units);
  memory->idle[scale->slot] = 0;
  memory_widen(memory, frame);
  memory_sample(memory, frame);
  if (++scale->learned % MEMORY_TICK == 0) {
    memory_tick(memory);
    scale->excess = MAX(scale->excess * (1 - EXCESS_FADE), 1e-9f);
  }
  forecaster_learn(&scale->forecaster, kind, frame->real[TRAIT_ROUGHNESS]);
}

INLINE Verdict scale_judge(Scale *scale, int index, const Lanes *frame, const Lanes *least_units,
                           bool frozen) {
  Nearest nearest = scale->memory.count ? memory_match(&scale->memory, frame, least_units) : (Nearest){0, 1};
  float excess = MIN(nearest.distance, 1e4f) - memory_tolerance(&scale->memory);
  int kind = excess > 0 ? FRAME_NEW : nearest.slot == scale->slot ? FRAME_REPEAT : FRAME_BACK;
  Verdict verdict = {.kind = kind, .length = QUARTERS << 2 * index};
  forecast_kind(&scale->forecaster, verdict.chances);
  verdict.score = log2_of(1 / verdict.chances[kind]);
  verdict.score = MIN(verdict.score, MOST_SURPRISE);  // what is merely rare is no event
  if (kind == FRAME_NEW) {
    // Excesses are taken to have a Pareto tail, which is wider while little is known. Long frames are few,
    // so they can be held to a lower bar.
    float usual = scale->excess + LEAST_EXCESS + YOUNG_EXCESS / (scale->learned + 1);
    verdict.score += TAIL_POWER * log2_of(1 + excess / usual) + BITS_PER_SCALE * index;
    if (!frozen) scale->excess += (MIN(excess, EXCESS_CAP * usual) - scale->excess) * EXCESS_RATE;
  }
  if (scale->learned < WARM_UP) verdict.score = 0;
  scale->slot = nearest.slot;
  if (frozen) {
    forecaster_follow(&scale->forecaster, kind, frame->real[TRAIT_ROUGHNESS]);
  } else {
    scale_learn(scale, frame, kind, least_units);
  }
  return verdict;
}

INLINE Stretch join_stretches(Stretch a, Stretch b) {
  return (Stretch){MIN(a.low, b.low), MAX(a.high, b.high), (a.mean + b.mean) / 2,
                   (a.roughness + b.roughness) / 2};
}

// An incident is one event, however many frames it touches. The pause that ends it grows with the count of
// samples, since a fast signal's incidents span more of them.
INLINE bool starts_incident(Detector *detector, int length) {
  uint64_t start = detector->samples - length, pause = LEAST_PAUSE + MIN(start / 512, 1000);
  bool starts = detector->incident_end == 0 || start > detector->incident_end + pause;
  if (start >= detector->incident_end) detector->incident_end = detector->samples;
  return starts;
}

// Differences count for little if they are small beside the noise, the flicker of the last digit or the
// rounding of a float. Long frames average the first two out, though not from their extremes.
INLINE Lanes least_units_of(const Detector *detector, int index) {
  const FrameMemory *shortest = &detector->scales[0].memory;
  float noise = NOISE_IN_UNIT * shortest->jitter.real[TRAIT_MEAN] + QUANTA_IN_UNIT * detector->quantum;
  float rounding = 1e-4f * magnitude(shortest->centre.real[TRAIT_MEAN]) + 1e-18f;
  Lanes units;
  FOR_TRAIT_PARTS(part) {
    Ints averaged = LANE_INDEX.i[part] >= TRAIT_MEAN;
    units.f[part] =
        (Floats)choose(averaged, (Ints)floats(noise / (1 << index)), (Ints)floats(noise)) + rounding;
  }
  return units;
}

// Judges the frames whose length divides `ended`. Returns the event among them, or else the highest score.
OUTLINE Verdict detector_judge(Detector *detector, uint64_t ended, float threshold) {
  Verdict top = {.score = -1};
  for (int i = 0; i < SCALES && ended % QUARTERS == 0; i++) {
    const Stretch *quarters = detector->scales[i].quarters;
    Stretch early = join_stretches(quarters[0], quarters[1]), late = join_stretches(quarters[2], quarters[3]);
    Stretch all = join_stretches(early, late);
    float slope = late.mean - early.mean, bend = quarters[1].mean + quarters[2].mean - 2 * all.mean;
    Lanes frame = {.real = {all.low, all.high, all.mean, all.roughness, slope, bend}};
    Lanes least_units = least_units_of(detector, i);
    Verdict verdict = scale_judge(&detector->scales[i], i, &frame, &least_units, detector->frozen);
    verdict.event = verdict.score >= threshold && starts_incident(detector, verdict.length);
    if (verdict.event || (!top.event && verdict.score > top.score)) top = verdict;
    ended /= QUARTERS;
    if (i + 1 < SCALES) detector->scales[i + 1].quarters[(ended - 1) % QUARTERS] = all;
  }
  return top;
}

// The readings that follow share no frame with those before.
INLINE void detector_start_over(Detector *detector) { detector->samples = detector->incident_end = 0; }

// Takes the next reading, which is missing if it is not finite. Returns true if that ends a frame.
INLINE bool detect_in_reading(Detector *detector, double reading, float threshold, Verdict *verdict) {
  float level;
  if (!level_of(&detector->leveller, reading, &level)) return false;
  float step = detector->samples ? magnitude(level - detector->level) : 0;
  detector->scales[0].quarters[detector->samples++ % QUARTERS] = (Stretch){level, level, level, step};
  detector->level = level;
  if (detector->samples % QUARTERS) return false;
  *verdict = detector_judge(detector, detector->samples, threshold);
  if (detector->frozen) return true;
  FOR_EACH (i, QUARTERS) {
    step = detector->scales[0].quarters[i].roughness;
    if (UNLIKELY((step > 0) & ((step < detector->quantum) | (detector->quantum == 0))))
      detector->quantum = step;
  }
  if (leveller_changes_kind(&detector->leveller)) {
    detector->quantum = 0;
    memset(detector->scales, 0, sizeof detector->scales);
    detector_start_over(detector);
  }
  return true;
}

// Watches a channel's next values. Gives up to `room` events, and returns their count.
OUTLINE int detect_in_values(Detector *detector, const double *values, uint32_t count, float threshold,
                             Verdict *events, int room) {
  int kept = 0;
  for (uint32_t i = 0; i < count; i++) {
    Verdict verdict;
    if (!detect_in_reading(detector, values[i], threshold, &verdict) || !verdict.event || kept == room)
      continue;
    verdict.index = i;
    events[kept++] = verdict;
  }
  return kept;
}

// At the end of a recording, the samples that fill no frame are judged with the few before them.
INLINE bool detect_in_remainder(Detector *detector, float threshold, Verdict *verdict) {
  if (detector->samples < QUARTERS || detector->samples % QUARTERS == 0) return false;
  Stretch *quarters = detector->scales[0].quarters, in_order[QUARTERS];
  FOR_EACH (i, QUARTERS) in_order[i] = quarters[(detector->samples + i) % QUARTERS];
  memcpy(quarters, in_order, sizeof in_order);
  *verdict = detector_judge(detector, QUARTERS, threshold);
  return true;
}

// Gives a verdict for every fourth sample of a whole channel, and returns their count. With `normal` values,
// it learns from those alone.
OUTLINE size_t judge_channel(const double *normal, size_t normal_count, const double *values, size_t count,
                             float threshold, Verdict *verdicts) {
  Detector detector = {0};
  Verdict ignored;
  for (size_t i = 0; i < normal_count; i++) detect_in_reading(&detector, normal[i], threshold, &ignored);
  detector_start_over(&detector);
  leveller_break(&detector.leveller);
  detector.frozen = normal_count > 0;
  size_t judged = 0;
  for (size_t i = 0; i < count; i++) {
    if (detect_in_reading(&detector, values[i], threshold, &verdicts[judged])) verdicts[judged++].index = i;
  }
  if (detect_in_remainder(&detector, threshold, &verdicts[judged])) verdicts[judged++].index = count - 1;
  return judged;
}
