// Runs the dna kernels without Python, so that they can be tested under other compilers and CPUs.
//
//     dna_driver OPTIONS FASTQ CHUNK_SIZE DAMAGED_ROUNDS [REFERENCE]
//
// OPTIONS holds a DnaOptions, and REFERENCE whole words of codes. Writes every stream of every chunk to
// standard output, and checks that they decode. Then decodes damaged copies, which may fail but must not
// crash.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "dna/api.h"
// After the interface.
#include "driver.h"

enum { STREAMS = STREAM_QUALITIES + 1, MAX_CHUNKS = 256 };

extern const DnaKernels dna_kernels_tested;
static const DnaKernels *const kernels = &dna_kernels_tested;
static DnaOptions options;
static Reference reference;

static struct {
  Span text, escaped, streams[STREAMS];
} chunks[MAX_CHUNKS];
static int chunk_count;

static Reads *start(Model **models) {
  Reads *reads;
  check(!kernels->new_reads(&reads, options.content), "new reads");
  for (int i = 0; i < STREAMS; i++)
    check(!kernels->new_model(&models[i], i, &options, reference.size ? &reference : NULL), "new model");
  return reads;
}

static void finish(Reads *reads, Model **models) {
  kernels->release(reads);
  for (int i = 0; i < STREAMS; i++) kernels->release(models[i]);
}

static void encode(void) {
  static const int order[] = {STREAM_LAYOUT, STREAM_NAMES, STREAM_OVERLAPS, STREAM_BASES, STREAM_QUALITIES};
  Model *models[STREAMS];
  Reads *reads = start(models);
  for (int c = 0; c < chunk_count; c++) {
    Span result;
    check(!kernels->parse(reads, chunks[c].text, &(Flaw){0}, &result), "parse");
    chunks[c].escaped = copy(result);
    for (int i = 0; i < STREAMS; i++) {
      check(!kernels->encode(models[order[i]], reads, &result), "encode");
      chunks[c].streams[order[i]] = copy(result);
    }
    for (int i = 0; i < STREAMS; i++) fwrite(chunks[c].streams[i].data, 1, chunks[c].streams[i].size, stdout);
  }
  finish(reads, models);
}

// Returns whether every chunk came back.
static int decode(void) {
  Model *models[STREAMS];
  Reads *reads = start(models);
  int failed = 0, same = 1;
  for (int c = 0; c < chunk_count && !failed; c++) {
    Span text = chunks[c].text, result;
    for (int i = 0; i < STREAMS && !failed; i++)
      failed = kernels->decode(models[i], reads, chunks[c].streams[i], text.size);
    failed = failed || kernels->assemble(reads, chunks[c].escaped, &result);
    same &= !failed && result.size == text.size && !memcmp(result.data, text.data, text.size);
  }
  finish(reads, models);
  return same;
}

static void decode_damaged(void) {
  Span *stream = &chunks[rand() % chunk_count].streams[rand() % STREAMS], whole = *stream;
  if (!whole.size) return;
  *stream = copy((Span){whole.data, rand() % 4 ? whole.size : rand() % whole.size + 1});
  ((uint8_t *)stream->data)[rand() % 2 ? rand() % stream->size : 0] ^= rand() % 255 + 1;
  decode();
  free((void *)stream->data);
  *stream = whole;
}

// The same shape as streamd_dna/reference.py gives a small one.
static void load_reference(const char *path) {
  static uint8_t codes[1 << 20];
  FILE *file = fopen(path, "rb");
  size_t size = file ? fread(codes, 1, sizeof codes, file) : 0, buckets = size / 32 + 1;
  uint32_t *words = calloc((size + 2 * REFERENCE_MARGIN) / 16, sizeof *words);
  kernels->pack_reference((Span){codes, size}, words + REFERENCE_MARGIN / 16);
  reference = (Reference){words, size, calloc(buckets, REFERENCE_BUCKET_SIZE), buckets, 2};
  kernels->index_reference(&reference);
}

int main(int argc, char **argv) {
  check(argc == 5 || argc == 6, "usage");
  if (argc == 6) load_reference(argv[5]);
  FILE *settings = fopen(argv[1], "rb"), *input = fopen(argv[2], "rb");
  check(settings && input && fread(&options, sizeof options, 1, settings), "reading the arguments");
  size_t chunk_size = atol(argv[3]), size;
  uint8_t *buffer = malloc(chunk_size);
  while ((size = fread(buffer, 1, chunk_size, input))) {
    check(chunk_count < MAX_CHUNKS, "too many chunks");
    chunks[chunk_count++].text = copy((Span){buffer, size});
  }
  free(buffer);
  encode();
  check(decode(), "round trip");
  for (int round = atoi(argv[4]); round > 0; round--) decode_damaged();
  return 0;
}
