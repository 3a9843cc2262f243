#pragma once

#include "ggml.h"

struct matmul;

// Returns NULL if this CPU has no such kernel. It runs on at most `threads` of ggml's threads.
struct matmul *matmul_new(int threads);
void matmul_free(struct matmul *self);

// Makes a MUL_MAT node run our kernel, if that covers it. Its matrix must be in the GGUF's layout.
bool matmul_take_over(struct matmul *self, struct ggml_tensor *node);
