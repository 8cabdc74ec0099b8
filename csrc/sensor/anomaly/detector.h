// Scores one channel for anomalies as its readings arrive.
//
// The channel is cut into frames of 4, 16, 64, 256 and 1,024 samples, so that a spike, an odd heartbeat and
// a change of timbre each fill some frame. A frame is new, or repeats a remembered one. Its score is the
// forecaster's surprise at that in bits, plus for a new frame the surprise at how new it is.
//
// The constants here and in memory.h were fitted together to the Numenta Anomaly Benchmark, the part
// `valve1` of SKAB, noise, drift and made-up faults.
#pragma once

#include "forecaster.h"
#include "leaps.h"
#include "level.h"
#include "memory.h"

enum { SCALES = 5, QUARTERS = 4 };

static const float WARM_UP = 9;  // frames of a length that get no score
static const float MOST_SURPRISE = 3.3f, TAIL_POWER = 12, BITS_PER_SCALE = 1.4f, BITS_PER_LEAP = 8;
static const float LEAST_EXCESS = 0.16f, YOUNG_EXCESS = 3.6f, EXCESS_RATE = 0.11f, EXCESS_CAP = 2.3f,
                   EXCESS_FADE = 0.046f;
static const float NOISE_IN_UNIT = 0.08f, QUANTA_IN_UNIT = 19;
static const float BITS_PER_DOUBLING = 5, MOST_COUNTED_CHANNELS = 8;
static const float LEAST_PAUSE = 40;

// streamd_sensor/anomalies.py mirrors this.
typedef struct {
  uint64_t index;   // of the frame's last reading
  uint32_t length;  // in samples
  float score, chances[FRAME_KINDS];
  uint8_t kind;
  bool event;
} Verdict;

// How a frame differs from what is usual, in terms that a person can check.
typedef struct {
  float value, low, high;
  uint16_t length;
  uint8_t measure;
} Oddity;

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
  Leaps leaps;
  Oddity oddity;  // of the last frame that reached the threshold
  uint64_t samples, incident_end;
  float level;       // the previous sample's
  float quantum;     // the least step before this frame, or 0 if there was none
  float resolution;  // stands in for the quantum until there is one
  bool frozen;
  uint8_t missing_scales;  // the longest, for which there may be no memory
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

// The plainest trait that lies outside its known range, if one does.
OUTLINE Oddity oddity_of(const FrameMemory *memory, const Lanes *frame, int length) {
  const float *traits = frame->real, *lows = memory->low.real, *highs = memory->high.real;
  float low = lows[TRAIT_LOW], high = highs[TRAIT_HIGH];
  float below = low - traits[TRAIT_LOW], above = traits[TRAIT_HIGH] - high;
  Oddity oddity = {traits[below > above ? TRAIT_LOW : TRAIT_HIGH], low, high, length, MEASURE_READING};
  float furthest = 2 * MAX(below, above) / (high - low + 1e-30f);
  if (furthest > 1) return oddity;
  if (furthest <= 0.01f) oddity.measure = MEASURE_PATTERN, furthest = 0;
  for (int trait = TRAIT_MEAN; trait <= TRAIT_ROUGHNESS; trait++) {
    float beyond = MAX(lows[trait] - traits[trait], traits[trait] - highs[trait]);
    if ((beyond /= highs[trait] - lows[trait] + 1e-30f) <= furthest) continue;
    oddity = (Oddity){traits[trait], lows[trait], highs[trait], length,
                      trait == TRAIT_MEAN ? MEASURE_MEAN : MEASURE_CHANGE};
    furthest = beyond;
  }
  return oddity;
}

// Changes nothing but `slot`, which gets that of the nearest frame, and `excess`.
INLINE Verdict scale_judge(const Scale *scale, int index, const Lanes *frame, const Lanes *least_units,
                           int *slot, float *usual_excess) {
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
    *usual_excess += (MIN(excess, EXCESS_CAP * usual) - *usual_excess) * EXCESS_RATE;
  }
  if (scale->learned < WARM_UP) verdict.score = 0;
  *slot = nearest.slot;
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
  float quantum = detector->quantum ?: detector->resolution;
  float noise = NOISE_IN_UNIT * shortest->jitter.real[TRAIT_MEAN] + QUANTA_IN_UNIT * quantum;
  float rounding = 1e-4f * magnitude(shortest->centre.real[TRAIT_MEAN]) + 1e-18f;
  Lanes units;
  FOR_TRAIT_PARTS(part) {
    Ints averaged = LANE_INDEX.i[part] >= TRAIT_MEAN;
    units.f[part] =
        (Floats)choose(averaged, (Ints)floats(noise / (1 << index)), (Ints)floats(noise)) + rounding;
  }
  return units;
}

// Each channel of a device is another chance of a false alarm, so a device with more has a higher bar. The
// limit keeps a wide table from seeing nothing.
static float threshold_among(float threshold, uint32_t channels) {
  return threshold + BITS_PER_DOUBLING * log2_of(MIN(channels, MOST_COUNTED_CHANNELS));
}

// `first` is the oldest of the quarters.
INLINE Lanes frame_of(const Stretch *quarters, int first, Stretch *all) {
  Stretch a = quarters[first], b = quarters[(first + 1) % QUARTERS], c = quarters[(first + 2) % QUARTERS];
  Stretch early = join_stretches(a, b), late = join_stretches(c, quarters[(first + 3) % QUARTERS]);
  *all = join_stretches(early, late);
  float slope = late.mean - early.mean, bend = b.mean + c.mean - 2 * all->mean;
  return (Lanes){.real = {all->low, all->high, all->mean, all->roughness, slope, bend}};
}

// Says whether the frame is an event, and if so notes what is odd about it.
INLINE void conclude(Detector *detector, const Scale *scale, const Lanes *frame, float threshold,
                     Verdict *verdict) {
  const Leaps *leaps = &detector->leaps;
  bool has_leapt = UNLIKELY(leaps->size) && verdict->length == QUARTERS;
  if (has_leapt) verdict->score = MAX(verdict->score, BITS_PER_LEAP * log2_of(leaps->size));
  verdict->event = UNLIKELY(verdict->score >= threshold) && starts_incident(detector, verdict->length);
  if (LIKELY(!verdict->event)) return;
  Oddity *oddity = &detector->oddity;
  *oddity = oddity_of(&scale->memory, frame, verdict->length);
  if (!has_leapt || (oddity->measure == MEASURE_READING && leaps->count <= 1)) return;
  // The known range holds the earlier leaps.
  float low = frame->real[TRAIT_LOW], high = frame->real[TRAIT_HIGH], reach = 3 * leaps->usual_step;
  float lowest = scale->memory.low.real[TRAIT_LOW], highest = scale->memory.high.real[TRAIT_HIGH];
  float home = MIN(MAX(leaps->home, lowest), highest);  // a leap may start from beyond the known range
  *oddity = (Oddity){high - home > home - low ? high : low, MAX(home - reach, lowest),
                     MIN(home + reach, highest), QUARTERS, MEASURE_READING};
}

// Judges the frames that have just ended. Returns the event among them, or else the highest score.
OUTLINE Verdict detector_judge(Detector *detector, float threshold) {
  Verdict top = {.score = -1};
  uint64_t ended = detector->samples;
  for (int i = 0, count = SCALES - detector->missing_scales; i < count && ended % QUARTERS == 0; i++) {
    Scale *scale = &detector->scales[i];
    Stretch all;
    Lanes frame = frame_of(scale->quarters, 0, &all), least_units = least_units_of(detector, i);
    float excess = scale->excess;
    Verdict verdict = scale_judge(scale, i, &frame, &least_units, &scale->slot, &excess);
    conclude(detector, scale, &frame, threshold, &verdict);
    if (detector->frozen) {
      forecaster_follow(&scale->forecaster, verdict.kind, frame.real[TRAIT_ROUGHNESS]);
    } else {
      scale->excess = excess;
      scale_learn(scale, &frame, verdict.kind, &least_units);
    }
    if (verdict.event || (!top.event && verdict.score > top.score)) top = verdict;
    ended /= QUARTERS;
    if (i + 1 < count) detector->scales[i + 1].quarters[(ended - 1) % QUARTERS] = all;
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
  Leaps *leaps = &detector->leaps;
  if (UNLIKELY(step > STEPS_IN_LEAP * leaps->usual_step) && leaps->usual_step && !detector->frozen)
    note_leap(leaps, detector->level, level, QUARTERS * detector->scales[0].learned);
  detector->level = level;
  if (detector->samples % QUARTERS) return false;
  *verdict = detector_judge(detector, threshold);
  leaps->size = 0;
  if (detector->frozen) return true;
  FOR_EACH (i, QUARTERS) {
    step = detector->scales[0].quarters[i].roughness;
    if (UNLIKELY((step > 0) & ((step < detector->quantum) | (detector->quantum == 0))))
      detector->quantum = step;
  }
  const FrameMemory *shortest = &detector->scales[0].memory;
  if (detector->scales[0].learned >= WARM_UP)
    leaps->usual_step =
        MAX(shortest->centre.real[TRAIT_ROUGHNESS], MAX(detector->quantum ?: detector->resolution, 1e-18f));
  if (leveller_changes_kind(&detector->leveller)) {
    detector->quantum = 0, *leaps = (Leaps){0};
    memset(detector->scales, 0, (SCALES - detector->missing_scales) * sizeof(Scale));
    detector_start_over(detector);
  }
  return true;
}

// Judges the samples that fill no frame yet with the few before them, and learns nothing.
OUTLINE bool detect_in_remainder(Detector *detector, float threshold, Verdict *verdict) {
  if (detector->samples < QUARTERS || detector->samples % QUARTERS == 0) return false;
  const Scale *scale = &detector->scales[0];
  Stretch all;
  Lanes frame = frame_of(scale->quarters, detector->samples % QUARTERS, &all);
  Lanes least_units = least_units_of(detector, 0);
  *verdict = scale_judge(scale, 0, &frame, &least_units, &(int){0}, &(float){0});
  conclude(detector, scale, &frame, threshold, verdict);
  return true;
}

// Takes the next reading, and returns the score of its event or 0. One that is outside the known range does
// not wait for the end of its frame, which a slow sensor may take minutes to reach.
INLINE float detect_at_once(Detector *detector, double reading, float threshold) {
  Verdict verdict;
  uint64_t before = detector->samples;
  if (!detect_in_reading(detector, reading, threshold, &verdict)) {
    const FrameMemory *memory = &detector->scales[0].memory;
    bool is_known =
        detector->level >= memory->low.real[TRAIT_LOW] && detector->level <= memory->high.real[TRAIT_HIGH];
    if (LIKELY(is_known && !detector->leaps.size) || detector->samples == before ||
        !detect_in_remainder(detector, threshold, &verdict))
      return 0;
  }
  return verdict.event ? verdict.score : 0;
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
