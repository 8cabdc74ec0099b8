// Predicts a base from the counts of what followed the same `order` bases before. There is one such model for
// each of the option `orders`, with a table of 4^order entries.
//
// Low orders learn composition, and orders near 11 learn a genome's common words and its barcodes. From order
// 9 on, each base is also counted as the other strand would read it. A count is a byte, and an entry's four
// are halved when one is full.
#pragma once

#include "common/memory.h"
#include "common/vector.h"

enum { BOTH_STRANDS_ORDER = 9, FIRST_ORDER = 4 };

typedef struct {
  uint32_t *counts;  // a byte for each base
  int order, final_order;
} OrderModel;

// What a step looked up, and the other strand's update, which waits a step for its cache line.
typedef struct {
  Lanes context, counts, late_context, late_base;
} OrderLanes;

static inline void order_init(OrderModel *model, Pool *pool, int order) {
  *model = (OrderModel){pool_table(pool, sizeof(uint32_t) << 2 * order), MIN(order, FIRST_ORDER), order};
}

// A short input gets a lower order and a small table. A longer context starts from its shorter one's counts.
static inline void order_expect(OrderModel *model, uint64_t bases) {
  int order = MIN(model->final_order, (bit_length(bases) + 2) / 2);
  if (order <= model->order) return;
  size_t old = (size_t)1 << 2 * model->order, size = (size_t)1 << 2 * order;
  table_fills(model->counts, size * sizeof(uint32_t));
  for (size_t i = 0; i < old; i++) model->counts[i] = model->counts[i] >> 1 & 0x7F7F7F7F;
  for (size_t at = old; at < size; at += old)
    memcpy(model->counts + at, model->counts, old * sizeof(uint32_t));
  model->order = order;
}

INLINE uint32_t order_mask(const OrderModel *model) { return (1u << 2 * model->order) - 1; }

// Gives each base's log-odds, weighted by the evidence, and the logarithm of the evidence.
INLINE void order_predict(const OrderModel *model, OrderLanes *lanes, Lanes *odds, Lanes *evidence) {
  FOR_PARTS (p) {
    Words counts = gather(model->counts, lanes->context.u[p]);
    Floats seen[4], total = {0};
    FOR_EACH (base, 4) total += seen[base] = to_floats((Ints)(counts >> 8 * base & 255)) + 1.f;
    Floats log_total = fine_log2(total), weight = total / (total + 8.f);
    FOR_EACH (base, 4) odds[base].f[p] = (fine_log2(seen[base]) - log_total + 2.f) * weight;
    evidence->f[p] = log_total * 0.25f - 1.f;
    lanes->counts.u[p] = counts;
  }
}

INLINE Words counted(Words counts, Ints base) {
  Words one =
      (Words)(choose((base & 1) == 0, ints(1), ints(1 << 8)) * choose(base < 2, ints(1), ints(1 << 16)));
  counts += one;
  Words full = (one << 8) - one;
  return (Words)choose((counts & full) == full, (Ints)(counts >> 1 & 0x7F7F7F7F), (Ints)counts);
}

// `forward` and `reverse` hold the latest 16 bases, `base` included. The first `active` lanes count theirs,
// and where they meet, the last one does.
INLINE void order_update(OrderModel *model, OrderLanes *lanes, const Lanes *base, const Lanes *forward,
                         const Lanes *reverse, int active) {
  uint32_t *table = model->counts, mask = order_mask(model);
  Lanes counts, ahead;
  FOR_PARTS (p) counts.u[p] = counted(lanes->counts.u[p], base->i[p]);
  FOR_EACH (lane, active) table[lanes->context.word[lane]] = counts.word[lane];
  FOR_PARTS (p) lanes->context.u[p] = forward->u[p] & mask;
  if (model->order < BOTH_STRANDS_ORDER) return;

  // The 16 contexts that can come in two steps share a cache line.
  FOR_PARTS (p) ahead.u[p] = forward->u[p] << 4 & mask;
  FOR_LANES (lane) __builtin_prefetch(table + ahead.word[lane]);
  FOR_PARTS (p) counts.u[p] = counted(gather(table, lanes->late_context.u[p]), lanes->late_base.i[p]);
  FOR_EACH (lane, active) table[lanes->late_context.word[lane]] = counts.word[lane];
  FOR_PARTS (p) {
    Words word = reverse->u[p] >> (30 - 2 * model->order);
    lanes->late_context.u[p] = word >> 2;
    lanes->late_base.u[p] = word & 3;
  }
  FOR_LANES (lane) __builtin_prefetch(table + lanes->late_context.word[lane]);
}
