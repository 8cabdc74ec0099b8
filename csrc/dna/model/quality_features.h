// What is known around a quality score before it is coded. A context joins a few of these features.
//
// Instruments score by the signal's recent past, by the cycle, and by the bases: half of what a model
// can gain comes from the bases on both sides of the one scored.
#pragma once

#include "common/vector.h"
#include "dna/parse/letters.h"

// The same order as FEATURES in streamd_dna/options.py. docs/sequencing.md describes them.
enum {
  FEATURE_NONE,
  FEATURE_Q1,
  FEATURE_Q2,
  FEATURE_Q3,
  FEATURE_Q4,
  FEATURE_Q1_BIN,
  FEATURE_Q2_BIN,
  FEATURE_RUN,
  FEATURE_LEVEL,
  FEATURE_MEAN,
  FEATURE_ROUGH,
  FEATURE_PEAK,
  FEATURE_LAST_MEAN,
  FEATURE_CYCLE,
  FEATURE_STAGE,
  FEATURE_END,
  FEATURE_ORIGIN,
  FEATURE_BASES2,
  FEATURE_BASES3,
  FEATURE_BASES4,
  FEATURE_BASES5,
  FEATURE_BASES6,
  FEATURE_BEHIND,
  FEATURE_REPEATS,
  FEATURE_COPY1,  // these are for protein, whose residues are coded as scores
  FEATURE_COPY2,
  FEATURE_TRUST1,
  FEATURE_TRUST2,
  FEATURE_OILY,
  FEATURE_CLASSES,
  FEATURES
};

enum { LOOKAHEAD = 5 };

typedef struct {
  Lanes of[FEATURES];
  Lanes fast, slow, mean, rough;  // averages of the scores, and of their distance from `fast`
  Lanes cycle, mate;
  Lanes window;  // two bits a base; the scored base is LOOKAHEAD from the bottom
  Lanes alike;   // a bit a base, set if it is the same as the one before
} QualityFeatures;

// Adds what the layout knows to the bytes of the bases.
static void mark_bases(Reads *reads) {
  static const uint32_t NEAR_END[] = {24, 6, 1};
  uint8_t *bases = reads->bases.data;
  FOR_EACH (i, reads->count) {
    uint32_t length = read_at(reads, i)->length;
    bool is_second = is_mate(reads, i) || read_at(reads, i)->form & FORM_SECOND;
    if (length) bases[0] |= BASE_STARTS | is_second * BASE_OF_MATE;
    FOR_EACH (ring, 3)
      if (length >= NEAR_END[ring]) bases[length - NEAR_END[ring]] |= (ring + 1) << BASE_NEAR_END_SHIFT;
    bases += length;
  }
  bases = reads->bases.data;
  const LetterRun *runs = (const LetterRun *)reads->letter_runs.data;
  FOR_EACH (i, reads->letter_runs.size / sizeof *runs) {
    if (runs[i].kind >= STYLES)
      FOR_EACH (j, runs[i].size) bases[j] = (bases[j] & ~BASE_ORIGIN) | BASE_UNKNOWN;
    bases += runs[i].size;
  }
}

INLINE void features_see_ahead(QualityFeatures *features, int p, Ints base) {
  Words window = features->window.u[p];
  features->alike.u[p] = features->alike.u[p] << 1 | (Words)((((Ints)window ^ base) & BASE_CODE) == 0) >> 31;
  features->window.u[p] = window << 2 | (Words)(base & BASE_CODE);
}

// `count` bases that end `ahead` bases after the scored one.
INLINE Ints around(Ints window, int count, int ahead) {
  return window >> 2 * (LOOKAHEAD - ahead) & ((1 << 2 * count) - 1);
}

// Moves on to the score of `base`. `shift` takes scores down to at most 16 bins.
INLINE void features_prepare(QualityFeatures *features, int p, Ints base, int shift) {
  enum { NO_SCORE = 127 };
  Lanes *of = features->of;
  Ints starts = (base & BASE_STARTS) != 0;
  if (element_bits(starts)) {
    of[FEATURE_LAST_MEAN].i[p] = choose(starts, of[FEATURE_MEAN].i[p], of[FEATURE_LAST_MEAN].i[p]);
    FOR_EACH (i, 4) of[FEATURE_Q1 + i].i[p] = choose(starts, ints(NO_SCORE), of[FEATURE_Q1 + i].i[p]);
    features->mate.i[p] = choose(starts, base & BASE_OF_MATE, features->mate.i[p]);
    Lanes *cleared[] = {&features->cycle, &features->fast,  &features->slow,   &features->mean,
                        &features->rough, &of[FEATURE_RUN], &of[FEATURE_PEAK], &of[FEATURE_END]};
    FOR_EACH (i, sizeof cleared / sizeof *cleared) cleared[i]->i[p] &= ~starts;
  }
  of[FEATURE_Q1_BIN].i[p] = of[FEATURE_Q1].i[p] >> shift;
  of[FEATURE_Q2_BIN].i[p] = of[FEATURE_Q2].i[p] >> shift;
  of[FEATURE_LEVEL].i[p] = to_ints(features->slow.f[p]) >> shift;
  of[FEATURE_MEAN].i[p] = to_ints(features->mean.f[p] * 2.f);
  of[FEATURE_ROUGH].i[p] = (Ints)(features->rough.f[p] + 0.25f) >> 21;

  Ints cycle = features->cycle.i[p], magnitude = (Ints)to_floats(cycle);  // a float's bits are a logarithm
  of[FEATURE_CYCLE].i[p] = choose(cycle < 320, cycle, magnitude >> 21) | features->mate.i[p] << 5;
  of[FEATURE_STAGE].i[p] = magnitude >> 22;
  of[FEATURE_END].i[p] = ints_max(of[FEATURE_END].i[p], base >> BASE_NEAR_END_SHIFT);

  Ints window = features->window.i[p];
  of[FEATURE_ORIGIN].i[p] = base & BASE_ORIGIN;
  of[FEATURE_BASES2].i[p] = around(window, 2, 0);
  of[FEATURE_BASES3].i[p] = around(window, 3, 0);
  of[FEATURE_BASES4].i[p] = around(window, 4, 1);
  of[FEATURE_BASES5].i[p] = around(window, 5, 2);
  of[FEATURE_BASES6].i[p] = around(window, 6, 2);
  of[FEATURE_BEHIND].i[p] = around(window, 6, 0);
  of[FEATURE_REPEATS].i[p] = features->alike.i[p] & 0xFF;
}

INLINE void features_update(QualityFeatures *features, int p, Ints score) {
  Lanes *of = features->of;
  of[FEATURE_RUN].i[p] = at_most(of[FEATURE_RUN].i[p] + 1, 15) & (score == of[FEATURE_Q1].i[p]);
  of[FEATURE_PEAK].i[p] = ints_max(of[FEATURE_PEAK].i[p], score);
  for (int i = 3; i; i--) of[FEATURE_Q1 + i].i[p] = of[FEATURE_Q1 + i - 1].i[p];
  of[FEATURE_Q1].i[p] = score;

  // Until an average has seen its span, it is the plain mean. The half keeps it clear of denormals.
  Floats value = to_floats(score) + 0.5f, share = 1.f / to_floats(features->cycle.i[p] += 1);
  Floats jump =
      floats_if(features->cycle.i[p] > 1, (Floats)((Ints)(value - features->fast.f[p]) & INT32_MAX));
  features->rough.f[p] += (jump + 1e-3f - features->rough.f[p]) * 0.08f;
  features->fast.f[p] += (value - features->fast.f[p]) * (Floats)ints_max((Ints)share, (Ints)floats(0.25f));
  features->slow.f[p] += (value - features->slow.f[p]) * (Floats)ints_max((Ints)share, (Ints)floats(0.06f));
  features->mean.f[p] += (value - features->mean.f[p]) * (Floats)ints_max((Ints)share, (Ints)floats(0.004f));
}
