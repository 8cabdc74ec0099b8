// Classes of bytes. Those of <ctype.h> depend on the locale.
#pragma once

#include "base.h"

INLINE bool is_digit(uint8_t byte) { return (uint8_t)(byte - '0') < 10; }
INLINE bool is_letter(uint8_t byte) { return (uint8_t)((byte | 32) - 'a') < 26; }
