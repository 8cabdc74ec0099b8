// Codes how a chunk's records are written: their count, their lengths, which are mates, their forms (such as
// CRLF or wrapped lines), and the runs of letters that two-bit codes do not hold (dna/parse/letters.h).
//
// Each is nearly always what it was in the read before, so a flag says whether it is, and a number follows
// only if not. Every other stream is decoded after this one.
#pragma once

#include "common/adaptive.h"
#include "dna/parse/letters.h"

enum {
  OF_COUNT,
  OF_PAIRS,
  OF_PART,
  OF_LENGTH,
  OF_FORM,
  OF_EXTRA,
  OF_KIND,
  OF_RUN,
  OF_ALIGNED_RUN,
  LAYOUT_NUMBERS
};

typedef struct {
  NodeTable nodes;
  NumberTrust trust[LAYOUT_NUMBERS];
  Flag same_length[MOST_PARTS][4], same_form[MOST_PARTS], has_mate, last_run, kind_returns[2], usual_lines;
  uint32_t lengths[MOST_PARTS], forms[MOST_PARTS];  // the latest, for first reads and for each mate
  uint32_t width;                                   // of the latest wrapped lines, or 0
} LayoutModel;

static void layout_init(LayoutModel *model, Pool *pool) { model->nodes = node_table(pool, 15); }

INLINE uint32_t code_layout_number(LayoutModel *model, Coder *coder, int what, uint32_t context,
                                   uint32_t value, size_t limit) {
  return code_up_to(coder, model->nodes, &model->trust[what], hash_pair(what, context << 8), value, limit);
}

// Codes the next of `reads->extras`, of which `done` have been coded.
static uint32_t code_extra(LayoutModel *model, Coder *coder, Reads *reads, size_t *done, uint32_t context) {
  uint32_t value = coder->decoding ? 0 : ((uint32_t *)reads->extras.data)[(*done)++];
  value = code_layout_number(model, coder, OF_EXTRA, context, value, reads->text_size);
  if (coder->decoding) buffer_append32(&reads->pool, &reads->extras, value);
  return value;
}

// The usual lines are full but for the last, and as wide as those before.
static void code_lines(LayoutModel *model, Coder *coder, Reads *reads, size_t *done, uint32_t length) {
  uint32_t breaks = model->width && length ? (length - 1) / model->width : 0;
  const uint32_t *extras = (const uint32_t *)reads->extras.data + *done;
  bool usual = !coder->decoding && extras[0] == breaks;
  for (uint32_t i = 1; usual && i <= breaks; i++) usual = extras[i] == model->width;
  if (code_flag(coder, &model->usual_lines, usual)) {
    for (uint32_t i = 0; coder->decoding && i <= breaks; i++)
      buffer_append32(&reads->pool, &reads->extras, i ? model->width : breaks);
    *done += coder->decoding ? 0 : breaks + 1;
  } else {
    breaks = code_extra(model, coder, reads, done, 0);
    for (uint32_t i = 0, size = model->width; i < breaks; i++) {
      size = code_extra(model, coder, reads, done, size + 3);
      if (i < 2 && size) model->width = size;  // a chunk may start within a line
    }
  }
  require(reads->extras.size / sizeof(uint32_t) <= 2 * reads->text_size);
}

// Returns the total length.
static size_t code_records(LayoutModel *model, Coder *coder, Reads *reads) {
  size_t total = 0, most = reads->text_size / (reads->fasta || reads->bam ? 1 : 2), extras = 0;
  bool was_same = true;
  uint32_t mate = 0, set = set_size(reads);
  FOR_EACH (i, reads->count) {
    Read read = coder->decoding ? (Read){0} : *read_at(reads, i);
    mate = set ? i % set : reads->pairs && i && !mate && code_flag(coder, &model->has_mate, read.mate);
    // A trimmed mate is often as long as its partner.
    int pattern = was_same + 2 * (mate && model->lengths[0] != model->lengths[mate]);
    was_same = code_flag(coder, &model->same_length[mate][pattern], read.length == model->lengths[mate]);
    if (!was_same) {
      uint32_t partner = mate ? MIN(model->lengths[0], 1000) + 1 : 0;
      model->lengths[mate] = code_layout_number(model, coder, OF_LENGTH, partner, read.length, most);
    }
    uint32_t length = model->lengths[mate], too_wide = (model->width && length > model->width) * FORM_WRAPPED;
    uint32_t form = read.form ^ too_wide;
    if (!code_flag(coder, &model->same_form[mate], form == model->forms[mate]))
      model->forms[mate] = code_layout_number(model, coder, OF_FORM, model->forms[mate], form, FORM_ALL);
    form = model->forms[mate] ^ too_wide;
    total += length;
    require(total <= most);
    if (coder->decoding) *read_at(reads, i) = (Read){.length = length, .form = form, .mate = mate};

    if (form & FORM_AFTER_GAP) code_extra(model, coder, reads, &extras, 1);
    if (form & FORM_WRAPPED) code_lines(model, coder, reads, &extras, length);
    if (form & FORM_PLUS_TEXT) code_extra(model, coder, reads, &extras, 2);
    if (form & FORM_WRAPPED && !reads->fasta) code_lines(model, coder, reads, &extras, length);
  }
  return total;
}

// Two kinds mostly take turns. In an alignment, the runs around a gap are those that its column had before.
static void code_letter_runs(LayoutModel *model, Coder *coder, Reads *reads, size_t left) {
  if (coder->decoding) reads->letter_runs.size = 0;
  uint32_t last_kind = 0, kind_before = 0, read = 0, column = 0;
  for (size_t i = 0; left; i++) {
    LetterRun run = coder->decoding ? (LetterRun){0} : ((LetterRun *)reads->letter_runs.data)[i];
    bool returns = code_flag(coder, &model->kind_returns[last_kind < STYLES], run.kind == kind_before);
    run.kind = returns ? kind_before : code_layout_number(model, coder, OF_KIND, last_kind, run.kind, '~');
    while (column >= read_at(reads, read)->length) column -= read_at(reads, read++)->length;
    bool aligned = reads->fasta && (is_gap(run.kind) || is_gap(last_kind));
    uint32_t context = aligned ? hash_pair(column << 8, run.kind) : run.kind;
    if (code_flag(coder, &model->last_run, run.size == left)) {
      run.size = left;
    } else {
      run.size = code_layout_number(model, coder, aligned ? OF_ALIGNED_RUN : OF_RUN, context, run.size - 1,
                                    left - 1) +
                 1;
    }
    if (coder->decoding) buffer_append(&reads->pool, &reads->letter_runs, &run, sizeof run);
    left -= run.size;
    column += run.size;
    kind_before = last_kind;
    last_kind = run.kind;
  }
}

static void code_layout(LayoutModel *model, Reads *reads, Stream stream) {
  size_t shortest = reads->fasta ? 1 : strlen("@\n\n+\n");
  Coder coder = coder_open(stream);
  uint32_t count = code_layout_number(model, &coder, OF_COUNT, 0, reads->count, reads->text_size / shortest);
  uint32_t pairs = code_layout_number(model, &coder, OF_PAIRS, 0, reads->pairs, PAIRS_IN_QUARTERS);
  for (uint32_t *starts = reads->part_starts, part = 1; part < part_count(pairs); part++) {
    uint32_t before = starts[part - 1];
    uint32_t size = code_layout_number(model, &coder, OF_PART, part - 1, starts[part] - before,
                                       reads->text_size - before);
    if (coder.decoding) starts[part] = before + size;
  }
  require(part_count(pairs) < 3 || count % part_count(pairs) == 0);
  if (coder.decoding) {
    reads->count = count;
    reads->extras.size = 0;
    reads->pairs = pairs;
    buffer_resize(&reads->pool, &reads->reads, count * sizeof(Read));
  }
  size_t letters = code_records(model, &coder, reads);
  code_letter_runs(model, &coder, reads, reads->protein ? 0 : letters);
  coder_close(&coder);
  if (coder.decoding) resize_sequences(reads, count_bases(reads));
}
