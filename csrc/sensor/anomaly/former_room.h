// An encoder of version 1 ran anomaly detectors within its state. What room they left decided its choices,
// which a primed model must reproduce, so it still sets that room aside.
#pragma once

#include "sensor/model/planner.h"

enum { FORMER_DETECTOR_SIZE = 9728, FORMER_DEVICES = 64, VALUES_BEFORE_DETECTOR = 16 };

struct DeviceDetector {
  void *room;
  uint32_t seen;
};

static void set_room_aside(Coding *coding, const Channels *channels, Planner *planner, const Batch *batch) {
  for (uint32_t start = 0, end; start < batch->count; start = end) {
    uint32_t device = batch->keyed ? batch->devices[start] : 0;
    for (end = batch->keyed ? start : batch->count; end < batch->count && batch->devices[end] == device;)
      end++;
    if (device >= FORMER_DEVICES) break;
    struct DeviceDetector *slot = FIT(&coding->heap, planner->detectors, device + 1) + device;
    if (slot->room) continue;
    slot->seen = MIN(slot->seen + end - start, VALUES_BEFORE_DETECTOR);
    if (slot->seen == VALUES_BEFORE_DETECTOR &&
        has_room(coding, FORMER_DETECTOR_SIZE + room_reserved(coding, channels)))
      slot->room = heap_new(&coding->heap, FORMER_DETECTOR_SIZE);
  }
}
