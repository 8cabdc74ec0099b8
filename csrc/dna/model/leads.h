// Codes how many of each read's first bases are novel. With these leads a decoder knows where reads start
// among the novel bases, before it has the overlaps.
#pragma once

#include "common/adaptive.h"
#include "dna/parse/reads.h"

typedef struct {
  NodeTable nodes;
  NumberTrust lead_trust, total_trust;
  Flag wholly_novel[MOST_PARTS][3], no_lead[MOST_PARTS];
} LeadModel;

static void leads_init(LeadModel *model, Pool *pool) { model->nodes = node_table(pool, 10); }

static void code_leads(LeadModel *model, Reads *reads, Stream stream) {
  Coder coder = coder_open(stream);
  if (coder.decoding) buffer_resize(&reads->pool, &reads->leads, reads->count * sizeof(uint32_t));
  uint32_t *leads = (uint32_t *)reads->leads.data, total = 0, last = 0;
  FOR_EACH (i, reads->count) {
    uint32_t length = read_at(reads, i)->bases, lead = coder.decoding ? 0 : leads[i];
    int mate = read_at(reads, i)->mate;
    if (!length || code_flag(&coder, &model->wholly_novel[mate][last], lead == length)) {
      lead = length;
    } else if (!code_flag(&coder, &model->no_lead[mate], lead == 0)) {
      lead = code_up_to(&coder, model->nodes, &model->lead_trust, 0, lead, length - 1);
    }
    last = lead == length ? 2 : lead > 0;
    if (coder.decoding) leads[i] = lead;
    total += lead;
  }
  total += code_up_to(&coder, model->nodes, &model->total_trust, 1, reads->novel.size - total,
                      reads->bases.size - total);
  if (coder.decoding) buffer_resize(&reads->pool, &reads->novel, total);
  coder_close(&coder);
}
