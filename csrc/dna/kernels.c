// The entry points of the dna codec. This file, with all that it includes, is compiled once for each
// instruction set.
#include <stddef.h>
#include <stdint.h>

#include "api.h"
// The models take their types from the interface.
#include "common/dispatch.h"
#include "common/span.h"
#include "model/alignments.h"
#include "model/bases.h"
#include "model/layout.h"
#include "model/overlaps.h"
#include "model/qualities.h"
#include "model/repeated_scores.h"
#include "names/name_columns.h"
#include "names/titles.h"
#include "parse/assemble.h"
#include "parse/bam.h"
#include "parse/fasta.h"
#include "parse/fastq.h"
#include "parse/read_counts.h"
#include "parse/title_tags.h"
#include "tags/tag_model.h"

struct Model {
  Pool pool;
  int stream;
  Buffer payload;
  union {
    LayoutModel layout;
    Names names;
    BaseModel bases;
    OverlapModel overlaps;
    QualityModel qualities;
    BamQualities bam_qualities;
    AlignmentModel alignments;
    TagModel *tags;  // apart, since it is large
  };
};

static void init_model(Model **result, int stream, const DnaOptions *options, const Reference *reference) {
  Model *model = *result = object_new(sizeof *model);
  model->stream = stream;
  // The models of novel bases learn a short reference, and reads are aligned with a long one.
  bool learned = reference && options->base_units && reference->size <= (uint64_t)options->learned_bases;
  switch (stream) {
    case STREAM_LAYOUT:
      return layout_init(&model->layout, &model->pool);
    case STREAM_NAMES:
      return name_stream_init(&model->names, &model->pool, options);
    case STREAM_BASES:
      return bases_init(&model->bases, &model->pool, options, learned ? reference : NULL);
    case STREAM_OVERLAPS:
      return overlaps_init(&model->overlaps, &model->pool, options, learned ? NULL : reference);
    case STREAM_QUALITIES:
      return qualities_init(&model->qualities, &model->pool, options);
    case STREAM_ALIGNMENTS:
      return alignments_init(&model->alignments, &model->pool);
    case STREAM_TAGS:
      return tags_init(model->tags = pool_table(&model->pool, sizeof *model->tags), &model->pool, options);
  }
}

// Decodes `payload`, or encodes if it has no data.
OUTLINE void code_stream(Model *model, Reads *reads, Span payload) {
  Stream stream = {payload.data, payload.size, &model->pool, &model->payload};
  buffer_resize(&model->pool, &model->payload, 0);
  if (reads->protein && (model->stream == STREAM_BASES || model->stream == STREAM_OVERLAPS)) return;
  switch (model->stream) {
    case STREAM_LAYOUT:
      return code_layout(&model->layout, reads, stream);
    case STREAM_NAMES:
      return code_name_stream(&model->names, reads, stream);
    case STREAM_BASES:
      return code_bases(&model->bases, reads, stream);
    case STREAM_OVERLAPS:
      return code_overlaps(&model->overlaps, reads, stream);
    case STREAM_QUALITIES:
      return reads->bam ? code_bam_qualities(&model->bam_qualities, reads, stream)
                        : code_qualities(&model->qualities, reads, stream);
    case STREAM_ALIGNMENTS:
      return reads->bam ? code_alignments(&model->alignments, reads, stream) : (void)0;
    case STREAM_TAGS:
      return code_tags(model->tags, reads, stream);
  }
}

static int new_reads(Reads **reads, int content, int has_title_tags) {
  RETURN_STATUS_OF(*reads = reads_new(content, has_title_tags));
}

static int new_model(Model **model, int stream, const DnaOptions *options, const Reference *reference) {
  RETURN_STATUS_OF(init_model(model, stream, options, reference));
}

static int record_ends(Reads *reads, Span text, Span *ends) {
  RETURN_STATUS_OF(*ends = (reads->bam ? find_bam_ends : find_record_ends)(reads, text));
}

static int parse(Reads *reads, Span text, Flaw *flaw, Span *escaped) {
  RETURN_STATUS_OF(reads->fasta ? parse_fasta(reads, text)
                                : (reads->bam ? parse_bam : parse_fastq)(reads, text, flaw);
                   *escaped = span_of(&reads->escaped));
}

static int read_rows(Reads *reads, Span *rows) { RETURN_STATUS_OF(*rows = list_reads(reads)); }

static int map_scores(Reads *reads, Span text, Span table, Span *mapped) {
  RETURN_STATUS_OF(*mapped =
                       (reads->bam ? bam_with_mapped_scores : with_mapped_scores)(reads, text, table.data));
}

static int take_tags(Reads *reads) { RETURN_STATUS_OF(take_title_tags(reads)); }

static int encode(Model *model, Reads *reads, Span *payload) {
  RETURN_STATUS_OF(code_stream(model, reads, (Span){0}); *payload = span_of(&model->payload));
}

static int decode(Model *model, Reads *reads, Span payload, size_t size) {
  if (model->stream == STREAM_LAYOUT) reads->text_size = size;
  RETURN_STATUS_OF(code_stream(model, reads, payload));
}

static int assemble(Reads *reads, Span escaped, Span *text) {
  RETURN_STATUS_OF(if (reads->has_title_tags) return_title_tags(reads);
                   (reads->bam ? assemble_bam : assemble_text)(reads, escaped);
                   *text = span_of(&reads->text));
}

static void profile_bases(Model *model, Reads *reads, Span bases, float *chances) {
  memcpy(buffer_resize(&reads->pool, &reads->novel, bases.size), bases.data, bases.size);
  reads->bases.size = bases.size;
  reads->count = 0;
  model->bases.lanes.in_order = true;
  model->bases.chances = chances;
  code_stream(model, reads, (Span){0});
  model->bases.chances = NULL;
}

static int profile(Model *model, Reads *reads, Span bases, float *chances) {
  RETURN_STATUS_OF(profile_bases(model, reads, bases, chances));
}

static void copy_qualities(Model *to, const Model *from) { qualities_copy(&to->qualities, &from->qualities); }

static int titles(Reads *reads, Span *lines) { RETURN_STATUS_OF(*lines = join_titles(reads)); }

static int set_titles(Reads *reads, Span lines) { RETURN_STATUS_OF(split_titles(reads, lines)); }

static int new_text_model(TextModel **model, int table_bits) {
  RETURN_STATUS_OF(text_model_init(model, table_bits));
}

static int encode_text(TextModel *model, Span text, Span *payload) {
  RETURN_STATUS_OF(*payload = text_model_encode(model, text));
}

static int decode_text(TextModel *model, Span payload, size_t size, Span *text) {
  RETURN_STATUS_OF(*text = text_model_decode(model, payload, size));
}

const DnaKernels FOR_THIS_PATH(dna_kernels) = {
    new_reads,  new_model,  object_free,    record_ends, parse,       read_rows,      sum_rows,
    map_scores, take_tags,  encode,         decode,      assemble,    profile,        copy_qualities,
    titles,     set_titles, new_text_model, encode_text, decode_text, pack_reference, index_reference,
};
