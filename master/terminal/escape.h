/* Text from a model's file, made fit for a terminal. */
#pragma once

#include <stddef.h>

/* To stdout, on one line, with escapes for parts of characters and for control characters. */
void escape_print(const char *text, size_t size);
