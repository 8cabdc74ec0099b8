#include "common/dispatch.h"

#include <stdint.h>

#include "api.h"

DEFINE_DISPATCH(SdkKernels, sdk_kernels)
