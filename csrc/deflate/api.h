// A deflater with the very output of classic zlib or of GNU gzip. cffi reads this file too, so it holds
// plain declarations only. A function that returns int returns 0, 1 if it refuses its arguments, or 2 when
// memory ran out.

typedef struct Deflater Deflater;

typedef struct {
  const uint8_t *data;
  size_t size;
} Span;

typedef struct {
  int level;   // 1 to 9
  int memory;  // zlib's memLevel, 1 to 9
  int is_gnu_gzip;
} Settings;

// What follows a piece of content.
typedef enum {
  MORE_CONTENT,
  PADDING,     // to a whole byte, as pigz does it
  SYNC_FLUSH,  // an empty stored block
  STREAM_END,
} Ending;

typedef struct {
  // `dictionary` is at most 32 KiB that the content may refer to.
  int (*new_deflater)(Deflater **deflater, Settings settings, Span dictionary);
  void (*release)(void *deflater);

  // `packed` lasts until the next call.
  int (*deflate)(Deflater *deflater, Span content, Ending ending, Span *packed);
} DeflateKernels;

const DeflateKernels *deflate_kernels(const char *cpu_path);
