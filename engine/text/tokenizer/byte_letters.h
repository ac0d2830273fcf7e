/* GPT-2's printable alphabet, in which byte-level BPE stores its tokens: a letter for each byte. */
#pragma once

#include "engine/base/buffer.h"
#include "engine/gguf/gguf.h"

void byte_letters_append(struct buffer *letters, unsigned char byte);

/* Appends the bytes that the letters spell. What is not in the alphabet stands for itself. */
void byte_letters_decode(struct gguf_string letters, struct buffer *bytes);
