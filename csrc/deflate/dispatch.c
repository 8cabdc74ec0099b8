#include "common/dispatch.h"

#include <stdint.h>

#include "api.h"

DEFINE_DISPATCH(DeflateKernels, deflate_kernels)
