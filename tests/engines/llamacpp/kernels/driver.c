// Runs a kernel without ggml's library, so that any compiler and emulator can.
// It reads one node from stdin, as `test_builds.py` writes it, and writes the result to stdout.

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "custom_op.h"
#include "matmul.h"

static struct ggml_tensor node, sources[6];
static struct custom_op custom;
static int32_t threads;

static void read_bytes(void *into, size_t size) {
    if (fread(into, 1, size, stdin) != size) exit(2);
}

// Each tensor gets exactly its size, so that the sanitizer sees a read past the end.
static size_t read_tensor(struct ggml_tensor *tensor) {
    int64_t head[2];  // its size and its type
    read_bytes(head, sizeof head);
    if (!head[0]) return 0;
    tensor->type = head[1];
    read_bytes(tensor->ne, sizeof tensor->ne);
    read_bytes(tensor->nb, sizeof tensor->nb);
    read_bytes(tensor->data = malloc(head[0]), head[0]);
    return head[0];
}

static const struct ggml_type_traits *traits(enum ggml_type type) {
    static const struct ggml_type_traits halves = {.blck_size = 1, .type_size = 2};
    (void)type;
    return &halves;
}

static void *work(void *thread) {
    custom.function(&node, (intptr_t)thread, threads, custom.data);
    return NULL;
}

int main(void) {
    read_bytes(&threads, sizeof threads);
    read_bytes(node.op_params, 3 * sizeof(float));
    size_t size = read_tensor(&node);
    for (int i = 0; i < 6; i++) node.src[i] = read_tensor(&sources[i]) ? &sources[i] : NULL;
    bool covered = node.src[2] ? attention_take_over(attention_new(traits, threads), &node)
                               : matmul_take_over(matmul_new(threads), &node);
    if (!covered) return 3;
    memcpy(&custom, node.op_params, sizeof custom);
    pthread_t running[threads];
    for (intptr_t i = 0; i < threads; i++) pthread_create(&running[i], NULL, work, (void *)i);
    for (int i = 0; i < threads; i++) pthread_join(running[i], NULL);
    return fwrite(node.data, 1, size, stdout) != size;
}
