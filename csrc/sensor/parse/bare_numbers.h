// A gateway's lines may be numbers alone, in runs from different sensors. Runs with different decimals go to
// different channels, so that each has the grid that suits it.
#pragma once

#include "numerals.h"

enum { MOST_BARE_DECIMALS = 6, BARE_SAMPLES = 6, BARE_REACH = 24 };

// Starts zeroed.
typedef struct {
  bool started;
  uint8_t first_decimals;    // of the run that the column itself took
  uint8_t decimals, fewest;  // the most and the fewest that the current run shows
} BareRun;

INLINE int bare_decimals(Number number) { return MIN(MAX(-number.exponent, 0), MOST_BARE_DECIMALS); }

// Whether a run with other decimals starts at `at`. A value may lack zeros at its end, so that takes several.
OUTLINE bool starts_bare_run(BareRun *run, Style style, const uint8_t *at, const uint8_t *end) {
  int samples = 0, most = 0, fewest = MOST_PLACES;
  uint64_t last = 0;
  for (int line = 0; line < BARE_REACH && samples < BARE_SAMPLES; line++) {
    Number number;
    if (!(at = read_decimal(at, end, &style, true, &number))) break;
    at += at < end && *at == '\r';
    if (at == end || *at++ != '\n') break;
    if (run->started && bare_decimals(number) == run->decimals) return false;
    samples += !line || number.digits != last;
    last = number.digits;
    most = MAX(most, bare_decimals(number));
    fewest = MIN(fewest, bare_decimals(number));
  }
  if (run->started && samples < BARE_SAMPLES / 2) return false;
  *run = (BareRun){true, run->started ? run->first_decimals : most, most, MIN(fewest, most)};
  return true;
}
