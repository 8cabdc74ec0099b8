// The top of the module that cffi generates.
#include <stdint.h>

#include "text/api.h"
