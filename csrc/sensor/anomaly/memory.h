// Remembers a few frames of one length that between them cover all that a channel has done, and measures
// how far a frame lies from them. When it is full, two that are alike make room, so odd frames stay.
#pragma once

#include "sensor/lane_math.h"

// What frames are compared by. They need not line up sample by sample to be alike.
enum { TRAIT_LOW, TRAIT_HIGH, TRAIT_MEAN, TRAIT_ROUGHNESS, TRAIT_SLOPE, TRAIT_BEND, TRAITS };
#define FOR_TRAIT_PARTS(part) FOR_EACH (part, (TRAITS + WIDTH - 1) / WIDTH)

enum { MEMORY_ROWS = 2, MEMORY_SLOTS = MEMORY_ROWS * LANES };
enum { MEMORY_TICK = 64, MEMORY_LIFETIME = 256 };  // in frames, and in ticks

static const Lanes TRAIT_WEIGHTS = {.real = {1.5f, 1.5f, 0.76f, 0.97f, 0.68f, 0.97f}};
static const float JITTER_IN_UNIT = 20, MOST_JITTERS = 200, MOST_OFFSETS = 3;  // see trait_weights
static const float JITTER_ALLOWED = 5.8f, BEYOND_WEIGHT = 2.2f;                // see memory_match
static const float GLITCH_JITTERS = 1000;
static const float LEAST_TOLERANCE = 0.0099f, TOLERANCE_FADE = 0.044f;  // the fade is per tick

// Starts zeroed.
typedef struct {
  Lanes traits[TRAITS][MEMORY_ROWS];
  Lanes low, high;              // of each trait
  Lanes centre, jitter, last;   // jitter is the usual change from frame to frame
  uint16_t idle[MEMORY_SLOTS];  // ticks since the last match
  uint16_t gaps[MEMORY_SLOTS];  // the distance to the nearest other frame, in 65535ths
  uint16_t count, samplings, turn;
  float tolerance;
} FrameMemory;

typedef struct {
  int slot;
  float distance;
} Nearest;

INLINE Floats lesser(Floats a, Floats b) { return (Floats)choose(a < b, (Ints)a, (Ints)b); }
INLINE Floats greater(Floats a, Floats b) { return (Floats)choose(a > b, (Ints)a, (Ints)b); }

#define ACROSS(i, distance) (((i) ^ (distance)) % WIDTH)
INLINE Ints least_everywhere(Ints x) {
  if (WIDTH > 8) x = ints_min(x, SHUFFLE(x, x, EACH_ELEMENT(ACROSS, 8)));
  if (WIDTH > 4) x = ints_min(x, SHUFFLE(x, x, EACH_ELEMENT(ACROSS, 4)));
  x = ints_min(x, SHUFFLE(x, x, EACH_ELEMENT(ACROSS, 2)));
  return ints_min(x, SHUFFLE(x, x, EACH_ELEMENT(ACROSS, 1)));
}

INLINE float *remembered(FrameMemory *memory, int trait) { return (float *)memory->traits[trait]; }

// A trait's unit is its range so far, widened by its jitter so that noise stays near. The range counts only
// up to a point, or one wild reading would hide all that follows.
INLINE Lanes trait_weights(const FrameMemory *memory, const Lanes *frame, const Lanes *least_units) {
  Lanes weights;
  FOR_TRAIT_PARTS(part) {
    Floats jitter = memory->jitter.f[part], centre = memory->centre.f[part];
    Floats range = memory->high.f[part] - memory->low.f[part] + JITTER_IN_UNIT * jitter;
    Floats most = MOST_JITTERS * jitter + MOST_OFFSETS * magnitudes(frame->f[part] - centre);
    weights.f[part] = TRAIT_WEIGHTS.f[part] / (lesser(range, most) + least_units->f[part]);
  }
  return weights;
}

// The distance is that of the trait that differs most. Slot `except` is left out.
INLINE Nearest nearest_frame(const FrameMemory *memory, const Lanes *frame, const Lanes *weights,
                             int except) {
  Ints best = ints(INT32_MAX);
  FOR_EACH (row, MEMORY_ROWS) {
    FOR_PARTS (part) {
      Ints slots = LANE_INDEX.i[part] + row * LANES, distances = {0};  // positive floats order as integers
      _Pragma("GCC unroll 8") FOR_EACH (trait, TRAITS) {
        Floats difference = memory->traits[trait][row].f[part] - frame->real[trait];
        distances = ints_max(distances, (Ints)magnitudes(difference * weights->real[trait]));
      }
      Ints candidates = (distances & -MEMORY_SLOTS) | slots;
      best = ints_min(best, choose((slots < memory->count) & (slots != except), candidates, best));
    }
  }
  best = least_everywhere(best);
  return (Nearest){best[0] % MEMORY_SLOTS, ((Floats)(best & -MEMORY_SLOTS))[0]};
}

// Leaving the known range counts for more than falling between known frames.
INLINE Nearest memory_match(const FrameMemory *memory, const Lanes *frame, const Lanes *least_units) {
  Lanes weights = trait_weights(memory, frame, least_units), beyond;
  Nearest nearest = nearest_frame(memory, frame, &weights, -1);
  FOR_TRAIT_PARTS(part) {
    Floats outside = greater(frame->f[part] - memory->high.f[part], memory->low.f[part] - frame->f[part]);
    beyond.f[part] = (outside - JITTER_ALLOWED * memory->jitter.f[part]) * weights.f[part];
  }
  float furthest = 0;
  FOR_EACH (trait, TRAITS) furthest = MAX(furthest, beyond.real[trait]);
  nearest.distance += BEYOND_WEIGHT * furthest;
  return nearest;
}

// A frame within this distance of a remembered one repeats it.
INLINE float memory_tolerance(const FrameMemory *memory) { return MAX(memory->tolerance, LEAST_TOLERANCE); }

INLINE Lanes remembered_frame(FrameMemory *memory, int slot) {
  Lanes frame = {0};
  FOR_EACH (trait, TRAITS) frame.real[trait] = remembered(memory, trait)[slot];
  return frame;
}

INLINE void memory_store(FrameMemory *memory, int slot, const Lanes *frame) {
  FOR_EACH (trait, TRAITS) remembered(memory, trait)[slot] = frame->real[trait];
}

// A lone glitch, such as a reading of 65535, must not become part of the known range.
INLINE void memory_widen(FrameMemory *memory, const Lanes *frame) {
  FOR_TRAIT_PARTS(part) {
    Floats centre = memory->centre.f[part], jitter = memory->jitter.f[part], far = GLITCH_JITTERS * jitter;
    Ints is_glitch = (jitter > 1e-29f) & (magnitudes(frame->f[part] - centre) > far) &
                     (magnitudes(memory->last.f[part] - centre) <= far);
    Floats value = (Floats)choose(is_glitch, (Ints)centre, (Ints)frame->f[part]);
    memory->low.f[part] = lesser(memory->low.f[part], value);
    memory->high.f[part] = greater(memory->high.f[part], value);
  }
}

// Returns the slot of the frame that is most like this slot's.
OUTLINE int measure_gap(FrameMemory *memory, int slot, const Lanes *least_units) {
  Lanes frame = remembered_frame(memory, slot), weights = trait_weights(memory, &frame, least_units);
  Nearest other = nearest_frame(memory, &frame, &weights, slot);
  memory->gaps[slot] = MIN(other.distance, 1) * UINT16_MAX;
  return other.slot;
}

// Puts a frame in the place of the one with the least gap, which also shows how fine a difference the memory
// can afford to keep. Units drift, so each call measures one more gap again.
OUTLINE int memory_add(FrameMemory *memory, const Lanes *frame, const Lanes *least_units) {
  if (memory->count == 0) memory->low = memory->high = memory->centre = memory->last = *frame;
  if (memory->count < MEMORY_SLOTS) {
    memory_store(memory, memory->count, frame);
    measure_gap(memory, memory->count, least_units);
    return memory->count++;
  }
  measure_gap(memory, memory->turn++ % MEMORY_SLOTS, least_units);
  int least = INT32_MAX;
  FOR_EACH (i, MEMORY_SLOTS) least = MIN(least, memory->gaps[i] * MEMORY_SLOTS + i);
  int slot = least % MEMORY_SLOTS, twin = measure_gap(memory, slot, least_units);
  memory->tolerance = (float)(least / MEMORY_SLOTS) / UINT16_MAX;
  memory_store(memory, slot, frame);
  measure_gap(memory, slot, least_units);
  measure_gap(memory, twin, least_units);
  return slot;
}

// Follows the centre and the jitter. One wild frame moves them little.
INLINE void memory_sample(FrameMemory *memory, const Lanes *frame) {
  memory->samplings = MIN(memory->samplings + 1, 1000);
  float rate = 1.f / memory->samplings;
  FOR_TRAIT_PARTS(part) {
    Floats jitter = memory->jitter.f[part], offset = frame->f[part] - memory->centre.f[part];
    Floats change = magnitudes(frame->f[part] - memory->last.f[part]) + 1e-30f;  // denormals are slow
    Ints settled = (jitter > 1e-29f) & (ints(memory->samplings) > 8);
    Floats limit = (Floats)choose(settled, (Ints)(16 * jitter), (Ints)floats(1e30f));
    memory->centre.f[part] += (lesser(greater(offset, -4 * limit), 4 * limit) + 1e-30f) * rate;
    memory->jitter.f[part] += (lesser(change, limit) - jitter) * rate;
    memory->last.f[part] = frame->f[part];
  }
}

// Once in MEMORY_TICK frames: forgets a frame that has long been idle, so that its like is news again.
OUTLINE void memory_tick(FrameMemory *memory) {
  memory->tolerance = memory_tolerance(memory) * (1 - TOLERANCE_FADE);
  int stale = -1;
  FOR_EACH (slot, memory->count) {
    if (++memory->idle[slot] > MEMORY_LIFETIME) stale = slot;
  }
  if (stale < 0) return;
  Lanes moved = remembered_frame(memory, --memory->count);
  memory_store(memory, stale, &moved);
  memory->gaps[stale] = memory->gaps[memory->count];
  memory->idle[stale] = memory->idle[memory->count];
  memory->low = memory->high = memory->centre;
  FOR_EACH (slot, memory->count) {
    Lanes frame = remembered_frame(memory, slot);
    memory_widen(memory, &frame);
  }
}
