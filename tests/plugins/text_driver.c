// Runs the text kernels without Python, so that they can be tested under other compilers and CPUs.
//
//     text_driver OPTIONS WEIGHTS TEXT DAMAGED_ROUNDS
//
// OPTIONS holds a TextOptions. Writes the payloads of the text's two halves to standard output, and checks
// that they decode. Then decodes noise and damaged copies, which must not crash.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/api.h"
// After the interface.
#include "driver.h"

extern const TextKernels text_kernels_tested;

static Span read_file(const char *path) {
  static uint8_t content[4 << 20];
  FILE *file = fopen(path, "rb");
  return copy((Span){content, fread(content, 1, sizeof content, file)});
}

int main(int argc, char **argv) {
  const TextKernels *kernels = &text_kernels_tested;
  static Span options, weights, text;
  if (argc != 5) return 2;
  options = read_file(argv[1]), weights = read_file(argv[2]), text = read_file(argv[3]);
  Model *encoder, *decoder;
  if (kernels->new_model(&encoder, (const TextOptions *)options.data, weights)) return 3;
  if (kernels->new_model(&decoder, (const TextOptions *)options.data, weights)) return 3;

  Span payload, decoded;
  for (int half = 0; half < 2; half++) {
    Span chunk = copy((Span){text.data + half * (text.size / 2), text.size / 2});
    if (kernels->encode(encoder, chunk, &payload)) return 4;
    fwrite(payload.data, 1, payload.size, stdout);
    if (kernels->decode(decoder, payload, chunk.size, &decoded)) return 5;
    if (decoded.size != chunk.size || memcmp(decoded.data, chunk.data, chunk.size)) return 6;
    free((void *)chunk.data);
  }

  for (int round = atoi(argv[4]); round > 0; round--) {
    size_t size = rand() % 64, wanted = 1 + rand() % 100;
    Span damaged = copy((Span){payload.data + rand() % (payload.size - size), size});
    if (round % 4 == 0) memset((void *)damaged.data, round % 8 ? 0xFF : 0, size);
    if (kernels->decode(decoder, damaged, wanted, &decoded) || decoded.size != wanted) return 7;
    free((void *)damaged.data);
  }
  kernels->release(encoder);
  kernels->release(decoder);
  return 0;
}
