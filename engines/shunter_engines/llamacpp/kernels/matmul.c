// Computes ggml's MUL_MAT for K-quants on x86, from the GGUF's own layout, in a step of any size.
//
// As in ggml, inputs are rounded to 8 bits in blocks of 256. A thread takes a panel of the matrix's
// rows, and unpacks each block of it once for all tokens, while it prefetches its next panel.
//
// A token's result does not depend on the other tokens, or on the threads.

#include "matmul.h"

#ifdef __AVX2__

#include <stdatomic.h>
#include <stdlib.h>

#include "custom_op.h"
#include "k_quants.h"

enum { ROWS = PANEL * LANES, TOKENS = 3 };  // as many as stay in registers
enum { MAX_TOKENS = 512 };

struct input {  // a block of one token
    int32_t quads[QUADS];
    union {
        float sums[8];  // of each group of 32, for the weights' offsets
        int32_t biases[16];  // for Q6_K: -32 × the sum of each group of 16
    };
    float scale;
};

struct workspace {  // of one thread
    struct weights weights[PANEL];
    vec results[MAX_TOKENS][PANEL];
};

struct matmul {
    int threads;
    struct input *inputs;  // by block, and then by token
    size_t capacity;
    atomic_int next_token, rounded, next_panel, finished;
    struct workspace workspaces[];
};

// Recurrent layers keep each sequence's tokens in a slice of their own.
static int count_tokens(const struct ggml_tensor *t) { return t->ne[1] * t->ne[2]; }

static float *token_row(const struct ggml_tensor *t, int token) {
    return (float *)((char *)t->data + token % t->ne[1] * t->nb[1] + token / t->ne[1] * t->nb[2]);
}

static void round_input(struct input *input, const float *source, enum ggml_type type) {
    vec values[BLOCK / LANES], largest = splat(0);
    memcpy(values, source, sizeof values);
    for (int j = 0; j < BLOCK / LANES; j++) {
        vec size = (vec)((ivec)values[j] & INT32_MAX);
        largest = where((ivec)(size > largest), size, largest);
    }
    float most = 0;
    for (int i = 0; i < LANES; i++) most = largest[i] > most ? largest[i] : most;
    float factor = most > 1e-30f ? 127 / most : 0;
    input->scale = most / 127;
    typedef int8_t bvec __attribute__((vector_size(LANES)));
    for (int j = 0; j < BLOCK / LANES; j++) {
        ivec whole = __builtin_convertvector(nearest(values[j] * factor), ivec);
        bvec bytes = __builtin_convertvector(whole, bvec);
        memcpy((char *)input->quads + j * LANES, &bytes, LANES);
    }
    int32_t sums[QUADS];
    for (int j = 0; j < QUADS; j += LANES) {
        ivec quads;
        memcpy(&quads, input->quads + j, sizeof quads);
        quads = dot_quads((ivec){0}, (uvec){0} + 0x01010101, quads);
        memcpy(sums + j, &quads, sizeof quads);
    }
    for (int g = 0; g < 16; g++)
        sums[g] = sums[4 * g] + sums[4 * g + 1] + sums[4 * g + 2] + sums[4 * g + 3];
    if (type == GGML_TYPE_Q6_K) for (int g = 0; g < 16; g++) input->biases[g] = -32 * sums[g];
    else for (int g = 0; g < 8; g++) input->sums[g] = sums[2 * g] + sums[2 * g + 1];
}

// Adds the products of one block, for a panel's rows and a few tokens.
INLINE void multiply_tokens(int tokens, bool q6, const struct weights *weights,
                            const struct input *inputs, vec (*results)[PANEL],
                            struct prefetcher *ahead) {
    int groups = q6 ? 16 : 8, size = QUADS / groups;
    vec sums[TOKENS][PANEL] = {0};
    _Pragma("GCC unroll 1") for (int g = 0; g < groups; g++) {
        prefetch(ahead);
        ivec dots[TOKENS][PANEL];
        UNROLLED for (int t = 0; t < tokens; t++)
            UNROLLED for (int j = 0; j < PANEL; j++)
                dots[t][j] = (ivec){0} + (q6 ? inputs[t].biases[g] : 0);
        UNROLLED for (int n = 0, k = g * size; n < size; n++, k++)
            UNROLLED for (int j = 0; j < PANEL; j++) {
                uvec quads = weights[j].quads[k];
                __asm__("" : "+v"(quads));  // or GCC loads it again for each token
                UNROLLED for (int t = 0; t < tokens; t++)
                    dots[t][j] = dot_quads(dots[t][j], quads, (ivec){0} + inputs[t].quads[k]);
            }
        UNROLLED for (int t = 0; t < tokens; t++)
            UNROLLED for (int j = 0; j < PANEL; j++) {
                sums[t][j] = fmadd(to_floats((uvec)dots[t][j]), weights[j].scales[g], sums[t][j]);
                if (q6) continue;
                sums[t][j] = fmadd(splat(inputs[t].sums[g]), weights[j].offsets[g], sums[t][j]);
            }
    }
    UNROLLED for (int t = 0; t < tokens; t++)
        UNROLLED for (int j = 0; j < PANEL; j++)
            results[t][j] = fmadd(sums[t][j], splat(inputs[t].scale), results[t][j]);
}

INLINE void multiply_block(int tokens, bool q6, struct workspace *work, const struct input *inputs,
                           struct prefetcher *ahead) {
    const struct weights *weights = work->weights;
    int t = 0;
    for (; t + TOKENS <= tokens; t += TOKENS)
        multiply_tokens(TOKENS, q6, weights, inputs + t, work->results + t, ahead);
    if (tokens - t == 2) multiply_tokens(2, q6, weights, inputs + t, work->results + t, ahead);
    if (tokens - t == 1) multiply_tokens(1, q6, weights, inputs + t, work->results + t, ahead);
}

static struct prefetcher prefetcher(const struct ggml_tensor *matrix, int panel) {
    const char *start = (char *)matrix->data + panel * ROWS * matrix->nb[1];
    return (struct prefetcher){start, start, ROWS * matrix->nb[1] / STREAMS};
}

static void compute_panel(const struct matmul *self, struct workspace *work,
                          struct ggml_tensor *node, int panel, struct prefetcher ahead) {
    const struct ggml_tensor *matrix = node->src[0];
    size_t stride = matrix->nb[1], block_size = matrix->nb[0];
    const char *rows = (char *)matrix->data + panel * ROWS * stride;
    int tokens = count_tokens(node);
    memset(work->results, 0, tokens * sizeof *work->results);
    for (int b = 0; b < matrix->ne[0] / BLOCK; b++) {
        ahead.limit += ROWS * block_size / STREAMS;
        for (int j = 0; j < PANEL; j++) {
            const char *block = rows + j * LANES * stride + b * block_size;
            struct weights *out = &work->weights[j];
            if (matrix->type == GGML_TYPE_Q4_K) unpack_q4_q5(out, block, stride, &ahead, false);
            else if (matrix->type == GGML_TYPE_Q5_K) unpack_q4_q5(out, block, stride, &ahead, true);
            else unpack_q6(out, block, stride, &ahead);
        }
        const struct input *inputs = self->inputs + b * tokens;
        if (matrix->type == GGML_TYPE_Q6_K) multiply_block(tokens, true, work, inputs, &ahead);
        else multiply_block(tokens, false, work, inputs, &ahead);
    }
    for (int t = 0; t < tokens; t++)
        memcpy(token_row(node, t) + panel * ROWS, work->results[t], sizeof *work->results);
}

// Each of ggml's threads calls this.
static void compute(struct ggml_tensor *node, int thread, int threads, void *data) {
    struct matmul *self = data;
    const struct ggml_tensor *matrix = node->src[0], *source = node->src[1];
    int tokens = count_tokens(node), panels = node->ne[0] / ROWS;
    if (threads > self->threads) threads = self->threads;
    if (thread >= threads) return;
    for (int t; (t = self->next_token++) < tokens; self->rounded++)
        for (int b = 0; b < source->ne[0] / BLOCK; b++)
            round_input(&self->inputs[b * tokens + t], token_row(source, t) + b * BLOCK,
                        matrix->type);
    if (thread < panels) {  // nothing has prefetched a thread's first panel
        struct prefetcher ahead = prefetcher(matrix, thread);
        for (ahead.limit += ahead.gap; ahead.next < ahead.limit;) prefetch(&ahead);
    }
    while (self->rounded < tokens) _mm_pause();
    for (int panel = thread, upcoming; panel < panels; panel = upcoming) {
        upcoming = threads + self->next_panel++;
        compute_panel(self, &self->workspaces[thread], node, panel,
                      prefetcher(matrix, upcoming < panels ? upcoming : panel));
    }
    if (++self->finished == threads)  // the last thread to leave
        self->next_token = self->rounded = self->next_panel = self->finished = 0;
}

bool matmul_take_over(struct matmul *self, struct ggml_tensor *node) {
    const struct ggml_tensor *matrix = node->src[0], *source = node->src[1];
    if (matrix->type < GGML_TYPE_Q4_K || matrix->type > GGML_TYPE_Q6_K || matrix->ne[1] % ROWS ||
        source->type != GGML_TYPE_F32 || source->nb[0] != sizeof(float) ||
        matrix->ne[2] * node->ne[3] != 1 || count_tokens(node) > MAX_TOKENS)
        return false;
    size_t needed = matrix->ne[0] / BLOCK * count_tokens(node);
    if (needed > self->capacity) {
        struct input *larger = realloc(self->inputs, needed * sizeof *larger);
        if (!larger) return false;
        self->inputs = larger, self->capacity = needed;
    }
    struct custom_op custom = {compute, GGML_N_TASKS_MAX, self};
    memcpy(node->op_params, &custom, sizeof custom);
    node->op = GGML_OP_CUSTOM;
    return true;
}

struct matmul *matmul_new(int threads) {
    size_t size = sizeof(struct matmul) + threads * sizeof(struct workspace);
    struct matmul *self = aligned_alloc(__alignof__(struct matmul), size);
    if (self) *self = (struct matmul){.threads = threads};
    return self;
}

void matmul_free(struct matmul *self) {
    if (self) free(self->inputs);
    free(self);
}

#else  // ggml's own kernels for ARM use instructions that multiply whole matrices

struct matmul *matmul_new(int threads) { return NULL; }
void matmul_free(struct matmul *self) {}
bool matmul_take_over(struct matmul *self, struct ggml_tensor *node) { return false; }

#endif
