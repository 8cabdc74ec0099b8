// What is known of one stream, topic or file: its columns, its devices, and a detector for each of a device's
// channels. All subjects share the lookout's memory.
#pragma once

#include "detector.h"
#include "device_keys.h"
#include "rhythm.h"

enum { MOST_KEYS = 4, MOST_USES = 1 << 14 };

static const double STALE_SECONDS = 3600;

typedef struct {
  KeyEvidence evidence;
  uint8_t role;
  uint8_t key;  // its place among the subject's keys, from 1, or 0
  bool has_name, has_had_readings;
} ColumnUse;

typedef struct {
  uint32_t gaps;                   // the subject's count when the channel was last fed
  uint32_t missing, most_missing;  // readings in a row that were no numbers: now, and usually
  bool is_learning;
  Detector detector;
} Watched;

typedef struct Device {
  struct Device *next;
  uint64_t hash;
  Heap heap;
  Map channels;  // of Watched, by the hash of a column's path
  Coverage coverage;
  Rhythm rhythm;
  char name[DEVICE_NAME_SIZE];
} Device;

struct SubjectState {
  Heap heap;
  Map uses, devices;
  Device whole;  // takes the rows that name no device, and heads the list of the others
  uint8_t keys;
  bool starts_with_dates;
};

struct Lookout {
  Pool pool;
  Buffer findings;
  size_t memory, used;
  Model *reader;  // only its parser is used
  Syntax syntax;  // what that is set to
};

static void *allot(Lookout *lookout, Heap *heap, size_t size) {
  size_t before = heap->size;
  void *made = heap_new(heap, size);
  lookout->used += heap->size - before;
  return made;
}

INLINE void *look_up(const Map *map, uint64_t key) {
  const uint64_t *found = map_find(map, key);
  return found ? (void *)(uintptr_t)*found : NULL;
}

static void *enter(Lookout *lookout, Heap *heap, Map *map, uint64_t key, void *value) {
  size_t before = heap->size;
  map_put(heap, map, key, (uintptr_t)value);
  lookout->used += heap->size - before;
  return value;
}

static void give_back(Lookout *lookout, Heap *heap, void *piece) {
  size_t before = heap->size;
  heap_drop(heap, piece);
  lookout->used -= before - heap->size;
}

static struct SubjectState *state_of(Lookout *lookout, Subject *subject, double time) {
  if (subject->state) return subject->state;
  Heap own = {0};
  struct SubjectState *state = subject->state = allot(lookout, &own, sizeof *state);
  state->heap = own;
  own.first->link = &state->heap.first;
  if (subject->usual_pause)
    state->whole.rhythm = (Rhythm){time, time, subject->usual_pause, BEATS_TO_LEARN + 1, false};
  return state;
}

// NULL if there is no room, which the subject's coverage then says.
static void *allot_if_room(Lookout *lookout, Subject *subject, Heap *heap, size_t size) {
  if (lookout->used + size <= lookout->memory) return allot(lookout, heap, size);
  subject->refused++;
  return NULL;
}

static void forget_channels(Lookout *lookout, Subject *subject, Device *device) {
  lookout->used -= device->heap.size;
  heap_clear(&device->heap);
  subject->coverage.channels -= device->coverage.channels;
  subject->coverage.learning -= device->coverage.learning;
  subject->coverage.brief -= device->coverage.brief;
  device->channels = (Map){0}, device->coverage = (Coverage){0};
}

// Forgets the devices that were last heard before `time`, unless their silence has yet to be reported.
static void forget_devices(Lookout *lookout, Subject *subject, double time) {
  struct SubjectState *state = subject->state;
  bool is_changed = false;
  for (Device *before = NULL, *device = &state->whole, *next; device; device = next) {
    next = device->next;
    const Rhythm *rhythm = &device->rhythm;
    bool stays =
        rhythm->heard >= time ||
        (!rhythm->is_silent && rhythm->heard + silence_allowed(rhythm, subject->silent_after) >= time &&
         rhythm->beats > BEATS_TO_LEARN && is_finite(time));
    if (!stays) forget_channels(lookout, subject, device);
    if (stays || !before) {
      before = device;
    } else {
      before->next = next, is_changed = true;
      give_back(lookout, &state->heap, device);
    }
  }
  if (!is_changed) return;
  give_back(lookout, &state->heap, state->devices.slots);
  state->devices = (Map){0};
  for (Device *device = state->whole.next; device; device = device->next)
    enter(lookout, &state->heap, &state->devices, device->hash, device);
}

static void forget_subject(Lookout *lookout, Subject *subject) {
  if (!subject->state) return;
  forget_devices(lookout, subject, __builtin_inf());
  Heap own = subject->state->heap;  // the state lies in its own heap
  own.first->link = &own.first;
  lookout->used -= own.size;
  heap_clear(&own);
  subject->state = NULL;
}

// Once half of the memory is taken, further channels get only the shortest frames, in a fifth of the room.
static Watched *channel_of(Lookout *lookout, Subject *subject, Device *device, uint64_t path) {
  Watched *channel = look_up(&device->channels, path);
  if (LIKELY(channel)) return channel;
  int scales = lookout->used < lookout->memory / 2 ? SCALES : 1;
  size_t size = offsetof(Watched, detector.scales) + scales * sizeof(Scale);
  if (!(channel = allot_if_room(lookout, subject, &device->heap, size))) return NULL;
  channel->detector.missing_scales = SCALES - scales;
  channel->is_learning = true;
  Coverage *counts[] = {&subject->coverage, &device->coverage};
  FOR_EACH (i, 2) counts[i]->channels++, counts[i]->learning++, counts[i]->brief += scales < SCALES;
  return enter(lookout, &device->heap, &device->channels, path, channel);
}

static Finding *add_finding(Lookout *lookout, int kind, size_t index, const Device *device) {
  Finding *finding = buffer_extend(&lookout->pool, &lookout->findings, sizeof *finding);
  *finding = (Finding){.kind = kind, .index = index};
  memcpy(finding->device, device->name, sizeof finding->device);
  return finding;
}

static void report_pause(Lookout *lookout, int kind, size_t index, const Device *device, double time) {
  Finding *finding = add_finding(lookout, kind, index, device);
  finding->value = time - device->rhythm.heard;
  finding->high = device->rhythm.longest_pause;
}

static void hear_device(Lookout *lookout, size_t index, Device *device, double time) {
  if (device->rhythm.is_silent) report_pause(lookout, FOUND_RESUMED, index, device, time);
  rhythm_hear(&device->rhythm, time);
}

// A device is silent by itself only if its subject has been heard since, so that one outage is one event.
static void find_silence(Lookout *lookout, size_t index, Subject *subject, double now) {
  if (!subject->state) return;
  Device *whole = &subject->state->whole;
  for (Device *device = whole; device && subject->is_awaited; device = device->next) {
    Rhythm *rhythm = &device->rhythm;
    double due = rhythm->heard + silence_allowed(rhythm, subject->silent_after);
    if (rhythm->is_silent || due >= (device == whole ? now : whole->rhythm.heard)) continue;
    rhythm->is_silent = true;
    report_pause(lookout, FOUND_SILENT, index, device, now);
  }
  // Until a rhythm is learned, the user's limit stands in for it.
  double pause = whole->rhythm.beats > BEATS_TO_LEARN ? whole->rhythm.longest_pause
                                                      : subject->silent_after / PAUSES_ALLOWED;
  subject->usual_pause = subject->is_awaited && !whole->rhythm.is_silent ? pause : 0;
  if (lookout->used > lookout->memory / 8 * 7) {
    forget_devices(lookout, subject, now - STALE_SECONDS);
  } else if (subject->state->uses.count < MOST_USES) {
    subject->refused = 0;
  }
}
