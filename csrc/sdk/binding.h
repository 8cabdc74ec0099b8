// The top of the module that cffi generates.
#include <stdint.h>

#include "sdk/api.h"
