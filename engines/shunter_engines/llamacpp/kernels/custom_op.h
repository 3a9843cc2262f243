#pragma once

#include "ggml.h"

// The parameters of a GGML_OP_CUSTOM node, as ggml reads them. Its public headers leave them out.
struct custom_op {
    ggml_custom_op_t function;
    int tasks;
    void *data;
};
