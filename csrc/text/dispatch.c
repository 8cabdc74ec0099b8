#include "common/dispatch.h"

#include <stdint.h>

#include "api.h"

DEFINE_DISPATCH(TextKernels, text_kernels)
