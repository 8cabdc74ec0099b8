// What Python calls. cffi reads this file too, so it holds plain declarations only.
// A function that returns int returns 0, 1 for a damaged payload, or 2 when memory ran out.

typedef struct Model Model;  // codes the chunks of a segment

typedef struct {
  const uint8_t *data;
  size_t size;
} Span;

// See streamd_text/options.py, which checks the ranges.
typedef struct {
  int contexts, guesses, mixers, table_bits, sure_bits;
  int units, taps, every, replay;
  float rate;
  int fields;
} TextOptions;

typedef struct {
  // Each part of the model starts from `weights`, if they have a part of its shape.
  int (*new_model)(Model **model, const TextOptions *options, Span weights);
  void (*release)(void *model);

  // The model holds each result until its next use.
  int (*encode)(Model *model, Span text, Span *payload);
  int (*decode)(Model *model, Span payload, size_t size, Span *text);
} TextKernels;

const TextKernels *text_kernels(const char *cpu_path);
