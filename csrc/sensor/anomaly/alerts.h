// Shows a channel's values to the anomaly detector, with a detector for each of the first devices.
#pragma once

#include "detector.h"
#include "sensor/model/planner.h"

enum { MOST_ALARMS = 16, WATCHED_DEVICES = 64, WATCH_AFTER = 16 };

struct DeviceDetector {
  Detector *detector;
  uint32_t seen;
};

// Returns how many alarms it wrote. Their indices are the batch's.
static int find_alarms(Coding *coding, const Channels *channels, Planner *planner, const Batch *batch,
                       const double *values, Verdict *alarms) {
  int count = 0;
  for (uint32_t start = 0, end; start < batch->count; start = end) {
    uint32_t device = batch->keyed ? batch->devices[start] : 0;
    for (end = batch->keyed ? start : batch->count; end < batch->count && batch->devices[end] == device;)
      end++;
    if (device >= WATCHED_DEVICES) break;
    struct DeviceDetector *slot = FIT(&coding->heap, planner->detectors, device + 1) + device;
    if (!slot->detector) {
      slot->seen = MIN(slot->seen + end - start, WATCH_AFTER);
      if (slot->seen < WATCH_AFTER || !has_room(coding, sizeof(Detector) + room_reserved(coding, channels)))
        continue;
      slot->detector = heap_new(&coding->heap, sizeof(Detector));
    }
    int found = detect_in_values(slot->detector, values + start, end - start, coding->options.anomaly_bits,
                                 alarms + count, MOST_ALARMS - count);
    FOR_EACH (i, found) alarms[count++].index += start;
  }
  return count;
}
