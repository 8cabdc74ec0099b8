// What Python calls. cffi reads this file too.
typedef struct Model Model;

typedef struct {
  const uint8_t *data;
  size_t size;
} Span;

typedef struct {
  int (*new_model)(Model **model);
  void (*release)(void *model);
  // The model holds the result until its next use.
  int (*encode)(Model *model, Span chunk, Span *payload);
  int (*decode)(Model *model, Span payload, size_t size, Span *chunk);
} Kernels;

const Kernels *order1_kernels(const char *cpu_path);
