// One chunk of FASTQ, FASTA or BAM, taken apart into what each model codes.
#pragma once

#include "common/memory.h"

// How a record is written.
enum {
  FORM_CR_NAME = 1 << 0,  // these four: the lines end in CRLF
  FORM_CR_BASES = 1 << 1,
  FORM_CR_PLUS = 1 << 2,
  FORM_CR_SCORES = 1 << 3,
  FORM_PLUS_NAME = 1 << 4,     // the + line repeats the name
  FORM_PLUS_TEXT = 1 << 5,     // it has other text, which is escaped; one extra gives its size
  FORM_WRAPPED = 1 << 6,       // extras, for bases then scores: the line breaks, and the size before each
  FORM_UNTERMINATED = 1 << 7,  // the last line has no line end
  FORM_AFTER_GAP = 1 << 8,     // escaped bytes come first; one extra gives their count
  FORM_PLUS_ID = 1 << 9,       // the + line repeats the name up to its first space
  FORM_UNTITLED = 1 << 10,     // FASTA only, like the next
  FORM_NO_LINES = 1 << 11,
  FORM_SECOND = 1 << 12,  // BAM only, like the next: the second read of a pair, wherever the first is
  FORM_NO_SCORES = 1 << 13,
  FORM_ALL = (1 << 14) - 1,
};

// Where the mates of each read are in the text. In `Reads` they always follow it. A set of three or four
// files comes in thirds or quarters.
enum { PAIRS_NONE, PAIRS_IN_HALVES, PAIRS_INTERLEAVED, PAIRS_IN_THIRDS, PAIRS_IN_QUARTERS };
enum { MOST_PARTS = 4 };

// The byte of a base: its code, in the order ACGT, and what the model of qualities may know of it.
enum {
  BASE_CODE = 3,
  BASE_ORIGIN = 3 << 2,    // 0 for a novel base
  BASE_COPIED = 1 << 2,    // it agrees with an earlier read
  BASE_UNKNOWN = 2 << 2,   // its letter is not a base's
  BASE_DIFFERS = 3 << 2,   // it disagrees with an earlier read
  BASE_STARTS = 1 << 4,    // the first of its read
  BASE_OF_MATE = 1 << 5,   // on a first base: the read is a pair's second
  BASE_NEAR_END_SHIFT = 6  // 1, 2 and 3 for ever closer to the read's end
};

typedef struct {
  uint32_t name_at, name_size;
  uint32_t length, bases;  // all its letters, and those that the models of bases get
  uint16_t form;
  uint8_t mate;  // 1 for the second read of a pair, and up to 3 in a set
} Read;

struct Reads {
  Pool pool;
  bool fasta, protein;  // protein is FASTA too
  bool bam, has_title_tags;
  size_t text_size;
  uint32_t count, pairs;
  uint32_t part_starts[MOST_PARTS];  // in the text, of its halves, thirds or quarters
  const uint8_t *name_text;          // the chunk's text in an encoder, and `names` in a decoder
  // Stages that run side by side each write to buffers of their own.
  Buffer reads;        // Read
  Buffer extras;       // uint32_t, as the forms call for them
  Buffer letter_runs;  // LetterRun
  Buffer names;        // a decoder's, or an encoder's as lines
  Buffer bases;        // one byte each, for all reads
  Buffer scores;       // likewise, as letters
  Buffer leads;        // uint32_t for each read: how many of its first bases are novel
  Buffer novel;        // the novel bases: all leads, then all others
  Buffer escaped;      // an encoder's: the bytes outside records
  Buffer text;         // a decoder's result
  Buffer alignments;   // BamAlignment, for BAM
  Buffer cigars;       // uint32_t, likewise
  Buffer tags;         // of all reads, as BAM writes them
  Buffer tag_ends;     // uint32_t for each read
  Buffer titles;       // an encoder's without their long tags, and a decoder's with them
  Buffer scratch;      // for parsing or assembling
};

static inline Reads *reads_new(int content, bool has_title_tags) {
  Reads *reads = object_new(sizeof *reads);
  reads->fasta = content == CONTENT_FASTA || content == CONTENT_PROTEIN;
  reads->bam = content == CONTENT_BAM;
  reads->has_title_tags = has_title_tags;
  reads->protein = content == CONTENT_PROTEIN;
  // Each buffer takes its place in the pool now, while there is only one thread.
  Buffer *buffers[] = {&reads->reads,   &reads->extras, &reads->letter_runs, &reads->names,
                       &reads->bases,   &reads->scores, &reads->leads,       &reads->novel,
                       &reads->escaped, &reads->text,   &reads->scratch,     &reads->alignments,
                       &reads->cigars,  &reads->tags,   &reads->tag_ends,    &reads->titles};
  FOR_EACH (i, sizeof buffers / sizeof *buffers) buffer_reserve(&reads->pool, buffers[i], 0);
  return reads;
}

INLINE void resize_sequences(Reads *reads, size_t total) {
  buffer_resize(&reads->pool, &reads->bases, total);
  buffer_resize(&reads->pool, &reads->scores, reads->fasta && !reads->protein ? 0 : total);
  if (reads->protein) memset(reads->bases.data, 0, total);  // they carry only the marks of the layout
}

INLINE Read *read_at(const Reads *reads, uint32_t index) { return (Read *)reads->reads.data + index; }

INLINE uint32_t id_size(const uint8_t *name, uint32_t size) {
  const uint8_t *space = memchr(name, ' ', size);
  return space ? (uint32_t)(space - name) : size;
}

INLINE uint32_t part_count(uint32_t pairs) {
  return pairs == PAIRS_IN_QUARTERS ? 4 : pairs == PAIRS_IN_THIRDS ? 3 : pairs == PAIRS_IN_HALVES ? 2 : 1;
}

// The reads of one cluster in a set of three or four files, and otherwise 0.
INLINE uint32_t set_size(const Reads *reads) {
  return part_count(reads->pairs) > 2 ? part_count(reads->pairs) : 0;
}

INLINE bool is_mate(const Reads *reads, uint32_t index) { return read_at(reads, index)->mate; }
