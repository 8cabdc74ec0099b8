// Picks the earlier channels that best predict a channel, by greedy least squares on a sample of its changes.
// What the channel's own last two changes explain is taken out first. Then each round picks the channel that
// explains most of what is left, until none explains more than chance would.
#pragma once

#include "series.h"

enum { PROBE_SIZE = 512 };

// Stretches of a series, with spikes toned down.
typedef struct {
  int size;
  uint32_t starts[PROBE_SIZE / LANES];
  float weights[PROBE_SIZE];
} Probe;

static float *probed(Scratch *scratch, const Probe *probe, const float *changes) {
  float *values = TAKE(scratch, float, probe->size);
  FOR_EACH (i, probe->size / LANES) {
    Lanes stretch = load_lanes(changes + probe->starts[i]), weights = load_lanes(probe->weights + i * LANES);
    FOR_PARTS (p) stretch.f[p] = floats_within(stretch.f[p] * weights.f[p], 1e12f);
    store_lanes(values + i * LANES, &stretch);
  }
  return values;
}

// `candidates` has the changes of other channels at this one's rows. Returns how many it put in `chosen`.
static int choose_references(Scratch *scratch, const Series *series, const float *const *candidates,
                             int candidate_count, int most, int *chosen) {
  enum { OWN = 2 };
  float *changes = padded_floats(scratch, series->count), usual = 1e-3f;
  FOR_EACH (i, series->count) usual += magnitude(changes[i] = series->changes[i]) / series->count;
  Probe probe = {.size = MIN(series->count / LANES * LANES, PROBE_SIZE)};
  int size = probe.size, count = OWN + candidate_count;
  FOR_EACH (i, size) {
    uint32_t start = probe.starts[i / LANES] = (uint64_t)series->count * (i / LANES * LANES) / size;
    probe.weights[i] = 1 / (usual + magnitude(changes[start + i % LANES]));
  }
  float *target = probed(scratch, &probe, changes), **inputs = TAKE(scratch, float *, count);
  float *floors = TAKE(scratch, float, count);
  FOR_EACH (i, count) {
    inputs[i] = probed(scratch, &probe, i < OWN ? changes - 1 - i : candidates[i - OWN]);
    floors[i] = 1e-5f * dot(inputs[i], inputs[i], size) + 1e-12f;
  }
  int found = 0;
  for (int round = 0; found < most; round++) {
    float left = dot(target, target, size), best_share = 0;
    int best = round;
    for (int i = OWN; i < count && round >= OWN; i++) {
      float product = dot(inputs[i], target, size), square = dot(inputs[i], inputs[i], size);
      float share = square > floors[i] ? product / square * product / (left + 1e-4f) : 0;
      if (share > best_share) best_share = share, best = i;
    }
    if (round >= OWN && best_share * size < 6 + 2 * bit_length(candidate_count)) break;
    if (round >= OWN) chosen[found++] = best - OWN;
    float square = dot(inputs[best], inputs[best], size) + floors[best] / 100;
    add_scaled(target, inputs[best], -dot(inputs[best], target, size) / square, size);
    floors[best] = 3e38f;
    FOR_EACH (i, count)
      if (floors[i] < 3e38f)
        add_scaled(inputs[i], inputs[best], -dot(inputs[best], inputs[i], size) / square, size);
  }
  return found;
}
