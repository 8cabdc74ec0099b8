#include "common/dispatch.h"

#include <stdint.h>

#include "api.h"

DEFINE_DISPATCH(DnaKernels, dna_kernels)
