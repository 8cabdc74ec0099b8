// Codes where in the reference a match starts. A later match of a read goes on where the last one would
// have come, a mate lies a fragment's length from its partner, and a sorted read just past the one before.
#pragma once

#include "common/adaptive.h"
#include "reference_matcher.h"

enum { AFTER_OTHER_READ, AFTER_PARTNER, AFTER_OWN_MATCH, RELATIONS };

typedef struct {
  Locus corner;  // where the latest match puts the first base of its read
  uint32_t length;
  int relation;  // of the current read to that match
  Flag is_nearby[RELATIONS], turns[RELATIONS];
  NumberTrust offset_trust[RELATIONS], position_trust;
} PlaceModel;

INLINE void places_begin_read(PlaceModel *model, bool mate) {
  model->relation = mate && model->relation == AFTER_OWN_MATCH ? AFTER_PARTNER : AFTER_OTHER_READ;
}

// The base at `at` of a read of `length` lies at `locus`.
INLINE void places_update(PlaceModel *model, Locus locus, uint32_t at, uint32_t length) {
  model->corner = reference_locus(position_of(locus_moved(locus, -(int64_t)at)), locus & 1);
  model->length = length;
  model->relation = AFTER_OWN_MATCH;
}

INLINE Locus code_place(PlaceModel *model, Coder *coder, NodeTable nodes, Locus locus, uint32_t at,
                        uint32_t length) {
  int relation = model->relation;
  bool was_reverse = model->corner & 1, other = relation == AFTER_OTHER_READ;
  bool reverse = was_reverse ^ code_flag(coder, &model->turns[relation], (locus ^ model->corner) & 1);
  uint32_t expected = position_of(model->corner) + (reverse ? -at : at);
  if (other) expected += reverse * length - was_reverse * model->length;  // sorted by the leftmost base
  uint32_t sign = was_reverse && !other ? -1 : 1, offset = (position_of(locus) - expected) * sign;
  uint32_t context = hash_pair(3 << 16, relation), position;
  if (code_flag(coder, &model->is_nearby[relation], offset + NEARBY < 2u * NEARBY)) {
    offset = code_up_to(coder, nodes, &model->offset_trust[relation], context,
                        offset << 1 ^ (int32_t)offset >> 31, 2 * NEARBY);
    position = expected + (offset >> 1 ^ -(offset & 1)) * sign;
  } else {
    position = code_up_to(coder, nodes, &model->position_trust, 3 << 20, position_of(locus), UINT32_MAX);
  }
  return reference_locus(position, reverse);
}
