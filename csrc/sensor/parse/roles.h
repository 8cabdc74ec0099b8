// Tells measurements from timestamps and identifiers, by name and by behaviour. When in doubt a column is not
// a measurement, since that only costs bytes.
#pragma once

#include "numerals.h"
#include "sensor/versions.h"

OUTLINE bool is_among(const char *words, const uint8_t *word, size_t size) {
  char wanted[16] = " ";
  if (size > sizeof wanted - 3) return false;
  FOR_EACH (i, size) wanted[i + 1] = word[i] | 32;
  wanted[size + 1] = ' ';
  return strstr(words, wanted);
}

// Goes by the words ahead of any unit in brackets. Some count only as the last.
static int role_of_name(Span name) {
  int role = ROLE_MEASUREMENT, last = ROLE_MEASUREMENT;
  const uint8_t *at = name.data, *end = at + name.size;
  while (at < end && *at != '(' && *at != '[') {
    const uint8_t *word = at++;
    if (is_digit(*word)) last = ROLE_MEASUREMENT;
    if (!is_letter(*word)) continue;
    while (at < end && is_letter(*at) && !(at[-1] >= 'a' && *at < 'a')) at++;
    if (is_among(" timestamp datetime epoch utc ts date uptime millis elapsed ", word, at - word))
      role = ROLE_TIME;
    if (is_among(" id uid uuid serial seq ", word, at - word)) role = ROLE_IDENTIFIER;
    if (word == name.data && is_among(" time ", word, at - word)) role = ROLE_TIME;
    last = is_among(" time bt at year month day hour minute second ", word, at - word) ? ROLE_TIME
           : is_among(
                 " index idx sequence number nr code status state version port label class device node "
                 "sensor station channel room zone firmware fw ",
                 word, at - word)
               ? ROLE_IDENTIFIER
               : ROLE_MEASUREMENT;
  }
  return role ? role : last;
}

// Starts zeroed.
typedef struct {
  uint64_t count, rises, falls;
  uint64_t highs, lows;           // values beyond all before
  uint64_t own_rises, own_falls;  // from the last value of the same device
  uint64_t hashes;                // a bit for each hash of a value
  double last, lowest, highest, travel;
  bool has_fractions, has_dates;
  bool has_plain_fractions;  // that cannot be thousands, as 1,250 can
  bool is_string;            // of JSON, as versions and part numbers are
  bool is_alone;             // in its line
  uint8_t named_role;
} ColumnStats;

static void observe(ColumnStats *stats, const double *values, uint32_t count) {
  ColumnStats seen = *stats;
  FOR_EACH (i, count) {
    double value = values[i];
    if (!seen.count++) seen.last = seen.lowest = seen.highest = value;
    seen.rises += value > seen.last;
    seen.falls += value < seen.last;
    seen.highs += value > seen.highest;
    seen.lows += value < seen.lowest;
    seen.travel += size_of(value - seen.last);
    seen.lowest = MIN(seen.lowest, value);
    seen.highest = MAX(seen.highest, value);
    seen.hashes |= 1ull << (bits_of(value) * 0x9E3779B97F4A7C15 >> 58);
    seen.last = value;
  }
  *stats = seen;
}

INLINE bool goes_both_ways(const ColumnStats *stats, uint64_t ratio) {
  uint64_t fewer = MIN(stats->rises, stats->falls);
  return fewer > 1 && fewer * ratio > MAX(stats->rises, stats->falls);
}

static int role_of(const ColumnStats *stats) {
  if (stats->has_dates) return ROLE_DATE;
  if (stats->named_role) return stats->named_role;
  bool is_clock = stats->rises + stats->falls > MAX(stats->count / 4, 16) && !goes_both_ways(stats, 20);
  return is_clock && !stats->is_alone ? ROLE_TIME : ROLE_MEASUREMENT;
}

// Rows that come out of order, or from devices with clocks of their own, hide that time goes one way.
INLINE bool may_be_clock(const ColumnStats *stats) {
  return 6 * stats->highs > stats->count + 6 * stats->lows || stats->own_rises > 8 * stats->own_falls;
}

// Set points, stages and counts of a few things take under some 30 values. Those with fractions seldom move.
INLINE bool may_be_setting(const ColumnStats *stats) {
  return __builtin_popcountll(stats->hashes) <= 24 &&
         (!stats->has_fractions || 16 * (stats->rises + stats->falls) < stats->count);
}

// Whether a bound that names no column applies. Fractions must take more values than versions and codes do,
// and whole numbers must wander in small steps, as no identifier does.
static bool is_surely_measured(const SensorOptions *options, const ColumnStats *stats) {
  if (role_of(stats) != ROLE_MEASUREMENT || stats->lowest >= 1e9) return false;
  if (stats->is_alone) return true;
  if (stats->is_string || may_be_clock(stats)) return false;
  if (spares_settings(options) && may_be_setting(stats)) return false;
  if (stats->has_fractions) return goes_both_ways(stats, 8) && __builtin_popcountll(stats->hashes) > 12;
  return stats->count >= 32 && 4 * (stats->rises + stats->falls) > stats->count && goes_both_ways(stats, 3) &&
         8 * stats->travel < stats->count * (stats->highest - stats->lowest);
}

static int bound_use_of(const SensorOptions *options, const ColumnStats *stats) {
  enum { FEWEST_TO_DECIDE = 128 };
  if (is_surely_measured(options, stats)) return BOUND_APPLIES;
  if (stats->has_dates || stats->named_role || stats->is_string || stats->lowest >= 1e9) return BOUND_SPARED;
  bool may_wander = stats->count < 6 || stats->has_fractions || goes_both_ways(stats, 3);
  if (stats->count < FEWEST_TO_DECIDE) return may_wander ? BOUND_UNDECIDED : BOUND_STILL;
  return stats->lowest || stats->highest ? BOUND_SPARED : BOUND_ALL_ZERO;
}
