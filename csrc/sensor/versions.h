// How the versions of the sensor codec differ. An encoder of version 1 serves primed models, whose payloads
// it must reproduce, so a change in its choices is listed here too.
#pragma once

#include "common/base.h"

// A minus sign may be U+2212, follow its number, or be a pair of brackets. See parse/numerals.h.
INLINE bool reads_other_minus_signs(const SensorOptions *options) { return options->version >= 2; }

// A number far from the rest of its column bypasses the models. See model/outliers.h.
INLINE bool sets_outliers_aside(const SensorOptions *options) { return options->version >= 2; }

// Channels may have a base (model/bases.h) and strings hold frames (messages/). Keys and palettes are chosen
// with more care.
INLINE bool models_messages(const SensorOptions *options) { return options->version >= 2; }

// Under a bound, zeros and signs stay and a channel's errors cancel out. See lossy/bounds.h.
INLINE bool rounds_without_bias(const SensorOptions *options) { return options->version >= 2; }

// An overall bound leaves columns with few values alone. See parse/roles.h.
INLINE bool spares_settings(const SensorOptions *options) { return options->version >= 2; }

// The encoder's state has room for anomaly detectors. See anomaly/former_room.h.
INLINE bool keeps_room_for_detectors(const SensorOptions *options) {
  return options->version < 2 && options->anomaly_bits;
}
