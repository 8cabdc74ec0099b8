// Finds the columns whose labels name devices, when several devices share a stream or a topic.
//
// Some names say so. Any other column shows it by its labels: those of devices take turns and come back,
// while a state stays and a message's id never returns.
#pragma once

#include "sensor/parse/names.h"

enum { RETURNS_OF_A_KEY = 3, LEAST_ROWS_OF_A_KEY = 16, LEAST_PATIENCE = 4 };

// Starts zeroed.
typedef struct {
  uint64_t last, awaited;  // hashes of labels
  uint32_t rows, turns, returns, waited, patience;
} KeyEvidence;

// Whether the column has shown itself to be a key. One label is awaited at a time, each twice as long as the
// one before, so that any number of devices takes no memory.
static bool shows_key(KeyEvidence *evidence, uint64_t label) {
  if (label != evidence->last) {
    evidence->turns++;
    if (label == evidence->awaited) {
      evidence->returns++, evidence->waited = 0;
    } else if (++evidence->waited > evidence->patience) {
      evidence->awaited = label, evidence->waited = evidence->returns = 0;
      evidence->patience = MIN(2 * evidence->patience + LEAST_PATIENCE, 1 << 20);
    }
  }
  evidence->last = label;
  return ++evidence->rows >= LEAST_ROWS_OF_A_KEY && evidence->returns >= RETURNS_OF_A_KEY &&
         evidence->turns > evidence->rows / 2;
}

// The last bare word of a JSON object comes with its brace.
static bool is_switch_position(Span label) {
  const uint8_t *brace = memchr(label.data, '}', label.size);
  return is_among(" true false on off ", label.data, brace ? (size_t)(brace - label.data) : label.size);
}

// Such as "host", "deviceId" or SenML's "bn".
static bool names_devices(Span name) {
  uint8_t letters[16];
  size_t size = 0;
  FOR_EACH (i, name.size) {
    if (size == sizeof letters || is_digit(name.data[i])) return false;
    if (is_letter(name.data[i])) letters[size++] = name.data[i] | 32;
  }
  if (size > 2 && !memcmp(letters + size - 2, "id", 2)) size -= 2;
  if (size > 4 && !memcmp(letters + size - 4, "name", 4)) size -= 4;
  return is_among(" device dev deveui sensor node station host machine mac bn ", letters, size);
}
