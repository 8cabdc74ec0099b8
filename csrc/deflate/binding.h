// The top of the module that cffi generates.
#include <stdint.h>

#include "deflate/api.h"
