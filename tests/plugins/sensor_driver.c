// Runs the sensor kernels without Python, so that they can be tested under other compilers and CPUs.
//
//     sensor_driver OPTIONS INPUT CHUNK_SIZE DAMAGED_ROUNDS
//
// OPTIONS holds a SensorOptions. Writes every chunk's payload to standard output, and checks that they
// decode. Then decodes damaged copies, which may fail but must not crash.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sensor/api.h"
// After the interface.
#include "driver.h"

enum { MAX_CHUNKS = 4096 };

extern const SensorKernels sensor_kernels_tested;
static const SensorKernels *const kernels = &sensor_kernels_tested;
static SensorOptions options;

static struct {
  size_t size;
  Span payload, content;
} chunks[MAX_CHUNKS];
static int chunk_count;

static void encode(FILE *input, size_t chunk_size) {
  Model *model;
  check(!kernels->new_model(&model, &options), "new model");
  uint8_t *buffer = malloc(chunk_size);
  for (size_t size; (size = fread(buffer, 1, chunk_size, input)); chunk_count++) {
    check(chunk_count < MAX_CHUNKS, "too many chunks");
    Span chunk = copy((Span){buffer, size});
    Encoded encoded;
    check(!kernels->encode(model, chunk, (Place){.signal_end = size}, &encoded), "encode");
    fwrite(encoded.payload.data, 1, encoded.payload.size, stdout);
    chunks[chunk_count].size = size;
    chunks[chunk_count].payload = copy(encoded.payload);
    chunks[chunk_count].content = copy(options.lossy ? encoded.restored : chunk);
    free((void *)chunk.data);
    kernels->tidy(model);
  }
  free(buffer);
  kernels->release(model);
}

// Returns whether every chunk came back. It goes on after a failure, as a careless caller might.
static int decode(void) {
  Model *model;
  check(!kernels->new_model(&model, &options), "new model");
  int same = 1;
  for (int c = 0; c < chunk_count; c++) {
    Span content = chunks[c].content, result;
    int failed = kernels->decode(model, chunks[c].payload, chunks[c].size, &result);
    same &= !failed && result.size == content.size && !memcmp(result.data, content.data, content.size);
    kernels->tidy(model);
  }
  kernels->release(model);
  return same;
}

static void decode_damaged(void) {
  Span *payload = &chunks[rand() % chunk_count].payload, whole = *payload;
  if (!whole.size) return;
  *payload = copy((Span){whole.data, rand() % 4 ? whole.size : rand() % whole.size + 1});
  ((uint8_t *)payload->data)[rand() % (rand() % payload->size + 1)] ^= rand() % 255 + 1;
  decode();
  free((void *)payload->data);
  *payload = whole;
}

int main(int argc, char **argv) {
  check(argc == 5, "usage");
  FILE *settings = fopen(argv[1], "rb"), *input = fopen(argv[2], "rb");
  check(settings && input && fread(&options, sizeof options, 1, settings), "reading the arguments");
  encode(input, atol(argv[3]));
  check(decode(), "round trip");
  for (int round = atoi(argv[4]); round > 0; round--) decode_damaged();
  return 0;
}
