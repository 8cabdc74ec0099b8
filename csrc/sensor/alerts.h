// Shows a channel's values to the anomaly detector, with a detector for each of the first devices.
#pragma once

#include "anomaly_watch.h"
#include "scout.h"

enum { MOST_ALARMS = 16, WATCHED_DEVICES = 64, WATCH_AFTER = 16 };

struct Watcher {
  Watch *watch;
  uint32_t seen;
};

// Returns how many alarms it wrote. Their indices are the batch's.
static int find_alarms(Coding *coding, const Channels *channels, Scout *scout, const Batch *batch,
                       const double *values, Verdict *alarms) {
  int count = 0;
  for (uint32_t start = 0, end; start < batch->count; start = end) {
    uint32_t device = batch->keyed ? batch->devices[start] : 0;
    for (end = batch->keyed ? start : batch->count; end < batch->count && batch->devices[end] == device;)
      end++;
    if (device >= WATCHED_DEVICES) break;
    struct Watcher *watcher = FIT(&coding->heap, scout->watchers, device + 1) + device;
    if (!watcher->watch) {
      watcher->seen = MIN(watcher->seen + end - start, WATCH_AFTER);
      if (watcher->seen < WATCH_AFTER || !has_room(coding, sizeof(Watch) + room_promised(coding, channels)))
        continue;
      watcher->watch = heap_new(&coding->heap, sizeof(Watch));
    }
    int found = watch_values(watcher->watch, values + start, end - start, coding->options.anomaly_bits,
                             alarms + count, MOST_ALARMS - count);
    FOR_EACH (i, found) alarms[count++].index += start;
  }
  return count;
}
