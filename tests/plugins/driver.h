// What the codecs' drivers share. It follows a codec's api.h, which declares Span.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(int ok, const char *what) {
  if (ok) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}

// Of the exact size, so that a sanitizer sees any read past it.
static inline Span copy(Span span) {
  return (Span){memcpy(malloc(span.size), span.data, span.size), span.size};
}
