// Codes how the records are written: their count, lengths and forms, and the runs of letters.
// Each is nearly always what it was in the read before.
#pragma once

#include "common/adaptive.h"
#include "letters.h"

enum { OF_COUNT, OF_PAIRS, OF_HALF, OF_LENGTH, OF_FORM, OF_EXTRA, OF_KIND, OF_RUN, LAYOUT_NUMBERS };

typedef struct {
  NodeTable nodes;
  NumberTrust trust[LAYOUT_NUMBERS];
  Flag same_length[2][4], same_form[2], has_mate, last_run;
  uint32_t lengths[2], forms[2];  // the latest, for first reads and for mates
} LayoutModel;

static void layout_init(LayoutModel *model, Pool *pool) { model->nodes = node_table(pool, 13); }

INLINE uint32_t code_layout_number(LayoutModel *model, Coder *coder, int what, uint32_t context,
                                   uint32_t value, size_t limit) {
  return code_up_to(coder, model->nodes, &model->trust[what], hash_pair(what, context << 8), value, limit);
}

// Returns the total length.
static size_t code_lengths_and_forms(LayoutModel *model, Coder *coder, Reads *reads) {
  size_t total = 0, most = reads->text_size / (reads->fasta ? 1 : 2);
  bool was_same = true, mate = false;
  FOR_EACH (i, reads->count) {
    Read read = coder->decoding ? (Read){0} : *read_at(reads, i);
    mate = reads->pairs && i && !mate && code_flag(coder, &model->has_mate, read.mate);
    // A trimmed mate is often as long as its partner.
    int pattern = was_same + 2 * (mate && model->lengths[0] != model->lengths[1]);
    was_same = code_flag(coder, &model->same_length[mate][pattern], read.length == model->lengths[mate]);
    if (!was_same) {
      uint32_t partner = mate ? MIN(model->lengths[0], 1000) + 1 : 0;
      model->lengths[mate] = code_layout_number(model, coder, OF_LENGTH, partner, read.length, most);
    }
    if (!code_flag(coder, &model->same_form[mate], read.form == model->forms[mate])) {
      model->forms[mate] = code_layout_number(model, coder, OF_FORM, model->forms[mate], read.form, FORM_ALL);
    }
    total += model->lengths[mate];
    require(total <= most);
    if (coder->decoding)
      *read_at(reads, i) = (Read){.length = model->lengths[mate], .form = model->forms[mate], .mate = mate};
  }
  return total;
}

static void code_extras(LayoutModel *model, Coder *coder, Reads *reads) {
  uint32_t count = code_layout_number(model, coder, OF_COUNT, 1, reads->extras.size / 4, reads->text_size);
  if (coder->decoding) buffer_resize(&reads->pool, &reads->extras, count * sizeof(uint32_t));
  uint32_t *extras = (uint32_t *)reads->extras.data, last = 0;
  FOR_EACH (i, count) {
    last =
        code_layout_number(model, coder, OF_EXTRA, last, coder->decoding ? 0 : extras[i], reads->text_size);
    if (coder->decoding) extras[i] = last;
  }
}

static void code_letter_runs(LayoutModel *model, Coder *coder, Reads *reads, size_t left) {
  if (coder->decoding) reads->letter_runs.size = 0;
  uint32_t kinds = 0;
  for (size_t i = 0; left; i++) {
    LetterRun run = coder->decoding ? (LetterRun){0} : ((LetterRun *)reads->letter_runs.data)[i];
    run.kind = code_layout_number(model, coder, OF_KIND, kinds & 0xFFFF, run.kind, '~');
    kinds = kinds << 8 | run.kind;
    if (code_flag(coder, &model->last_run, run.size == left)) {
      run.size = left;
    } else {
      run.size = code_layout_number(model, coder, OF_RUN, run.kind, run.size - 1, left - 1) + 1;
    }
    if (coder->decoding) buffer_append(&reads->pool, &reads->letter_runs, &run, sizeof run);
    left -= run.size;
  }
}

static void code_layout(LayoutModel *model, Reads *reads, Stream stream) {
  size_t shortest = reads->fasta ? 1 : strlen("@\n\n+\n");
  Coder coder = coder_open(stream);
  uint32_t count = code_layout_number(model, &coder, OF_COUNT, 0, reads->count, reads->text_size / shortest);
  uint32_t pairs = code_layout_number(model, &coder, OF_PAIRS, 0, reads->pairs, PAIRS_INTERLEAVED),
           second_half = 0;
  if (pairs == PAIRS_IN_HALVES) {
    second_half = code_layout_number(model, &coder, OF_HALF, 0, reads->second_half, reads->text_size);
  }
  if (coder.decoding) {
    reads->count = count;
    reads->pairs = pairs;
    reads->second_half = second_half;
    buffer_resize(&reads->pool, &reads->reads, count * sizeof(Read));
  }
  size_t total = code_lengths_and_forms(model, &coder, reads);
  code_extras(model, &coder, reads);
  code_letter_runs(model, &coder, reads, total);
  coder_close(&coder);
  if (coder.decoding) resize_sequences(reads, total);
}
