// A codec declares `Span` in its api.h, since cffi follows no includes. Include that first.
#pragma once

#include "memory.h"

INLINE Span span_of(const Buffer *buffer) { return (Span){buffer->data, buffer->size}; }
