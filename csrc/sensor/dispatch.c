#include "common/dispatch.h"

#include <stdint.h>

#include "api.h"

DEFINE_DISPATCH(SensorKernels, sensor_kernels)
