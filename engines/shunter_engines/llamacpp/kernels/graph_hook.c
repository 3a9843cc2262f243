// Changes the nodes of llama.cpp's graph just before they are computed, as its `cb_eval` callback.

#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "ggml-backend.h"
#include "matmul.h"

enum { MAX_TYPES = 128 };
_Static_assert((int)GGML_TYPE_COUNT <= MAX_TYPES, "ggml has more types");

struct file_weight {  // a matrix in the mapped GGUF
    const char *name;
    void *data;
    size_t size;
    struct ggml_tensor *tensor;  // room for its description, which has to outlast the graph
};

struct graph_hook {  // `binding/graph_hook.py` mirrors both structs
    bool (*is_host)(ggml_backend_buffer_t);
    struct attention *attention;
    struct matmul *matmul;
    struct file_weight *weights;  // sorted by name
    size_t weight_count;
    // For each type of matrix, the size of step from which these are the fastest, or else 0.
    int64_t matmul_from[MAX_TYPES], file_layout_from[MAX_TYPES];
};

static int compare_names(const void *name, const void *weight) {
    return strcmp(name, ((const struct file_weight *)weight)->name);
}

// Counts the tokens that a matrix, or an average expert, is multiplied with.
static int64_t tokens_per_matrix(const struct ggml_tensor *node) {
    return node->ne[1] * node->ne[2] / node->src[0]->ne[2];
}

// Finds a matrix in the GGUF's layout: itself, or what it was repacked from.
static struct ggml_tensor *in_file_layout(struct graph_hook *hook, struct ggml_tensor *matrix) {
    if (hook->is_host(matrix->buffer)) return matrix;
    if (!matrix->extra || !hook->weight_count) return NULL;
    struct file_weight *weight = bsearch(matrix->name, hook->weights, hook->weight_count,
                                         sizeof *weight, compare_names);
    if (!weight || weight->size != matrix->nb[3] * matrix->ne[3]) return NULL;
    *weight->tensor = *matrix;
    weight->tensor->data = weight->data;
    weight->tensor->buffer = weight->tensor->extra = NULL;  // these select the repacked kernels
    return weight->tensor;
}

static void choose_product(struct graph_hook *hook, struct ggml_tensor *node) {
    struct ggml_tensor *matrix = node->src[0];
    int64_t tokens = tokens_per_matrix(node);
    int64_t matmul_from = hook->matmul_from[matrix->type];
    int64_t file_layout_from = hook->file_layout_from[matrix->type];
    bool own = matmul_from && tokens >= matmul_from && node->op == GGML_OP_MUL_MAT;
    bool file = file_layout_from && tokens >= file_layout_from;
    if (!(own || file) || !matrix->buffer || !(matrix = in_file_layout(hook, matrix))) return;
    if ((own && matmul_take_over(hook->matmul, node)) || file) node->src[0] = matrix;
}

// llama.cpp asks whether we want to see each node's result. We never do. It reuses a graph only for
// a step of the same shape, so a changed node stays right.
bool graph_hook_visit(struct ggml_tensor *node, bool asking, struct graph_hook *hook) {
    (void)asking;
    bool attends = node->op == GGML_OP_FLASH_ATTN_EXT && hook->attention;
    bool multiplies = node->op == GGML_OP_MUL_MAT || node->op == GGML_OP_MUL_MAT_ID;
    // A node lies in the memory of the device that computes it.
    if (!(attends || multiplies) || !hook->is_host(node->buffer)) return false;
    if (attends) attention_take_over(hook->attention, node);
    else choose_product(hook, node);
    return false;
}

void graph_hook_free(struct graph_hook *hook) {
    free(hook->attention);
    matmul_free(hook->matmul);
}

// So that a timing reads the matrix from main memory, as a model's step does.
void graph_hook_evict_matrix(const struct ggml_tensor *product) {
#ifdef __x86_64__
    const struct ggml_tensor *matrix = product->src[0];
    for (size_t b = 0; b < matrix->nb[2]; b += 64) __builtin_ia32_clflush((char *)matrix->data + b);
    __builtin_ia32_mfence();
#endif
}

// What the headers said, for comparison with the llama.cpp that is loaded.
const int graph_hook_abi[] = {sizeof(struct ggml_tensor), GGML_OP_MUL_MAT, GGML_OP_MUL_MAT_ID,
                              GGML_OP_FLASH_ATTN_EXT, GGML_OP_CUSTOM};
