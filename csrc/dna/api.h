// What Python calls. cffi reads this file too, so it holds plain declarations only.
// A function that returns int returns 0, 1 for a damaged payload, or 2 when memory ran out.

typedef struct Reads Reads;          // one chunk, taken apart
typedef struct Model Model;          // codes one stream of each chunk in a segment
typedef struct TextModel TextModel;  // codes titles that are in words

// In the order of the payload. Each stream needs some earlier ones: see streamd_dna/stages.py.
enum {
  STREAM_LAYOUT,
  STREAM_NAMES,
  STREAM_BASES,
  STREAM_OVERLAPS,
  STREAM_QUALITIES,
  STREAM_ALIGNMENTS,
  STREAM_TAGS
};

// A protein's residues take the place of scores, and it has no bases.
enum { CONTENT_FASTQ, CONTENT_FASTA, CONTENT_PROTEIN, CONTENT_BAM };

enum {
  FLAW_NONE,
  FLAW_NO_TITLE,
  FLAW_CUT_SHORT,
  FLAW_NO_PLUS,
  FLAW_BAD_BASE,
  FLAW_BAD_SCORE,
  FLAW_SCORE_COUNT,
  FLAW_OTHER_TITLE,
  FLAW_NO_RECORD,
};

// The first record of a chunk that is not valid FASTQ or BAM.
typedef struct {
  int kind;
  size_t offset;
} Flaw;

typedef struct {
  const uint8_t *data;
  size_t size;
} Span;

// One read, for statistics. `at` is where its record starts in the chunk.
typedef struct {
  uint32_t at, length, scores, score_sum, high_scores;
} ReadRow;

enum { EXACT_LENGTHS = 512, LENGTH_BUCKETS = 2048 };

// `reads` counts those of each of `lengths`.
typedef struct {
  uint64_t bases, scores, score_sum, high_scores;
  uint32_t length_count, lengths[LENGTH_BUCKETS], reads[LENGTH_BUCKETS];
} ReadTotals;

enum { REFERENCE_MARGIN = 128, REFERENCE_BUCKET_SIZE = 64 };

// `words` has `size` packed bases between two margins. One k-mer in 2^spacing_bits is in the buckets.
typedef struct {
  const uint32_t *words;
  uint64_t size;
  void *buckets;
  uint64_t bucket_count;
  int spacing_bits;
} Reference;

// See streamd_dna/options.py, which checks the ranges.
typedef struct {
  int content, contig_bits, seed_spacing, tries, patience;
  int base_units, base_every, order_count, orders[6], frame_count, frames[3];
  int experts, expert_ways, expert_seed, expert_spacing, history_bits;
  float base_rate;
  int quality_units, quality_depth, quality_every, quality_bits, context_count;
  uint8_t contexts[24][4];  // the features that each context joins, up to the first 0
  float quality_rate;
  int relative, learned_bases;
  int wide_from, columns_from;
} DnaOptions;

typedef struct {
  int (*new_reads)(Reads **reads, int content, int has_title_tags);
  // `reference` may be NULL, and must outlive the model.
  int (*new_model)(Model **model, int stream, const DnaOptions *options, const Reference *reference);
  void (*release)(void *object);

  // Finds where the whole records of `text` end, as uint32_t values that `reads` holds. BAM that starts
  // with a part of a record gives a single 0.
  int (*record_ends)(Reads *reads, Span text, Span *ends);

  // `reads` points into `text` afterwards. `escaped` is the part of it that no stream codes.
  int (*parse)(Reads *reads, Span text, Flaw *flaw, Span *escaped);
  // Just after `parse`: a ReadRow for each read. `reads` holds them.
  int (*read_rows)(Reads *reads, Span *rows);
  // Adds up the rows from the place `start` to `end`. `totals` starts as zeros.
  void (*sum_rows)(Span rows, size_t start, size_t end, ReadTotals *totals);
  // The text with each score of its records put through `table`, which has 256 letters. `reads` holds it.
  int (*map_scores)(Reads *reads, Span text, Span table, Span *mapped);
  // After `read_rows`, if `reads` has title tags: moves them out of the names.
  int (*take_tags)(Reads *reads);
  // The model holds the payload until its next use.
  int (*encode)(Model *model, Reads *reads, Span *payload);

  // `size` is that of the chunk's text.
  int (*decode)(Model *model, Reads *reads, Span payload, size_t size);
  // `reads` holds the text.
  int (*assemble)(Reads *reads, Span escaped, Span *text);

  // Codes bases, given as codes from 0 to 3, in order with a model of bases that has a network.
  // Gives the chance that it gave each, in place of a payload.
  int (*profile)(Model *model, Reads *reads, Span bases, float *chances);

  // Gives one model of qualities all that another, with the same options, has learned.
  void (*copy_qualities)(Model *to, const Model *from);

  // The names as lines, in place of their stream. `reads` holds them.
  int (*titles)(Reads *reads, Span *lines);
  int (*set_titles)(Reads *reads, Span lines);
  // The model holds each result until its next use.
  int (*new_text_model)(TextModel **model, int table_bits);
  int (*encode_text)(TextModel *model, Span text, Span *payload);
  int (*decode_text)(TextModel *model, Span payload, size_t size, Span *text);

  // Packs codes from 0 to 3, in whole words of 16.
  void (*pack_reference)(Span codes, uint32_t *words);
  // Fills the buckets, which start as zeros.
  void (*index_reference)(const Reference *reference);
} DnaKernels;

const DnaKernels *dna_kernels(const char *cpu_path);
