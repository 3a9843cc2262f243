// Computes ggml's FLASH_ATTN_EXT on a CPU, and reads the KV cache once for all that share it.
//
// A row is one query head of one token. A thread takes a block of rows, and walks the cache in
// tiles of cells. It converts a tile's keys and values to floats once, for every row that sees them.
//
// A row's result does not depend on the tiles, the other rows or the threads. Its products are added
// in the order of its cells, and the online softmax rescales only by powers of two, which is exact.

#include <float.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "custom_op.h"
#include "vectors.h"

enum { TILE = 64, BLOCK = 256, MAX_HEAD = 576, MAX_SLICES = 256 };
enum { MASKED = 0xFC00 };  // minus infinity, as a half
enum { Q, K, V, MASK, SINKS, CELLS };  // a node's sources
static const float LOG2_E = 1.44269504f;  // scores are kept in base 2

struct row {
    vec scores[TILE / LANES];  // of the current tile, and then their weights
    uint16_t tile_mask[TILE];
    dvec total;  // of all weights. Doubles hide the order in which the lanes got them
    float shift;  // a whole number, and no less than any score so far
    float *query, *sum, *result;
    const uint16_t *mask;
    int kv_head, slice;
};

struct workspace {  // of one thread
    vec tile[TILE * MAX_HEAD / LANES];
    vec queries[BLOCK * MAX_HEAD / LANES], sums[BLOCK * MAX_HEAD / LANES];
    vec dequantized[LANES * MAX_HEAD / LANES];
    struct row rows[BLOCK];
};

struct attention {
    type_traits_function type_traits;
    int threads;
    atomic_int next_block;
    struct workspace workspaces[];
};

struct parameters {  // of a node
    struct custom_op custom;
    float scale, softcap;
};

// A slice is a sequence's tokens, with the list of cells that the columns of their mask stand for.
struct tile {
    int count, cells[TILE];
    int upcoming[TILE];  // the likely cells of the next tile
    int column[MAX_SLICES];  // where each slice has got to
    bool shared_by[MAX_SLICES];
};

static int min(int a, int b) { return a < b ? a : b; }
static int ceil_div(int a, int b) { return (a + b - 1) / b; }

static char *at(const struct ggml_tensor *t, int64_t i1, int64_t i2, int64_t i3) {
    return (char *)t->data + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3];
}

// Returns -1 for padding, and past the end.
INLINE int cell_at(const struct ggml_tensor *node, int slice, int column) {
    if (column >= node->src[MASK]->ne[0]) return -1;
    return node->src[CELLS] ? ((int32_t *)at(node->src[CELLS], slice, 0, 0))[column] : column;
}

// Takes the next cells of the slice that is furthest behind, for all slices that have them next.
static bool next_tile(const struct ggml_tensor *node, struct tile *tile) {
    int slices = node->src[Q]->ne[3], columns = node->src[MASK]->ne[0], *column = tile->column;
    int leader = -1, first = INT32_MAX;
    for (int s = 0; s < slices; s++) {
        if (tile->shared_by[s]) column[s] += tile->count;
        while (column[s] < columns && cell_at(node, s, column[s]) < 0) column[s]++;
        if (column[s] < columns && cell_at(node, s, column[s]) < first)
            first = cell_at(node, leader = s, column[s]);
    }
    if (leader < 0) return false;
    int count = 0;
    while (count < TILE && (tile->cells[count] = cell_at(node, leader, column[leader] + count)) >= 0)
        count++;
    for (int s = 0; s < slices; s++) {
        int waiting_at = cell_at(node, s, column[s]), n = 0;
        if ((tile->shared_by[s] = waiting_at == first))  // stop where the two lists part
            while (n < count && cell_at(node, s, column[s] + n) == tile->cells[n]) n++;
        else  // stop where they meet
            while (n < count && tile->cells[n] != waiting_at) n++;
        count = n;
    }
    tile->count = count;
    for (int i = 0; i < TILE; i++) {
        if (i >= count) tile->cells[i] = first;  // so that whole vectors can be read
        int cell = cell_at(node, leader, column[leader] + count + i);
        tile->upcoming[i] = cell < 0 ? first : cell;
    }
    return true;
}

// Copies the row's mask for the tile, and counts the cells that it sees.
static int read_mask(struct row *row, const struct tile *tile) {
    if (!tile->shared_by[row->slice]) return 0;
    const uint16_t *mask = row->mask + tile->column[row->slice];
    if (tile->count == TILE) memcpy(row->tile_mask, mask, sizeof row->tile_mask);
    else for (int i = 0; i < TILE; i++) row->tile_mask[i] = i < tile->count ? mask[i] : MASKED;
    uint16_t seen = 0;
    for (int i = 0; i < TILE; i++) seen += row->tile_mask[i] != MASKED;
    return seen;
}

// Converts one head of the tile's cells to floats: a cell in each row, or else in each column.
// Meanwhile it prefetches that head of the next tile, at an even pace.
INLINE void convert(const struct attention *self, struct workspace *work,
                    const struct ggml_tensor *cache, int head, const struct tile *tile,
                    bool transposed) {
    const struct ggml_type_traits *type = self->type_traits(cache->type);
    int vectors = cache->ne[0] / LANES, bytes = cache->ne[0] / type->blck_size * type->type_size;
    bool halves = cache->type == GGML_TYPE_F16;
    const char *first = at(cache, 0, head, 0);
    size_t stride = cache->nb[1];
    for (int start = 0; start < tile->count; start += LANES) {
        const int *cells = tile->cells + start;
        for (int i = 0; !halves && i < LANES; i++)
            type->to_float(first + cells[i] * stride, (float *)&work->dequantized[i * vectors],
                           cache->ne[0]);
        for (int j = 0; j < vectors; j++) {
            const char *ahead = first + bytes / vectors * (j & ~1);
            UNROLLED for (int i = 0; i < LANES / 2; i++)
                __builtin_prefetch(ahead + tile->upcoming[start + 2 * i + j % 2] * stride, 0, 2);
            vec square[LANES];
            if (halves) UNROLLED for (int i = 0; i < LANES; i++)
                square[i] = from_halves(first + 2 * LANES * j + cells[i] * stride);
            else UNROLLED for (int i = 0; i < LANES; i++)
                square[i] = work->dequantized[i * vectors + j];
            if (transposed) transpose(square);
            vec *out = work->tile + (transposed ? j * TILE + start / LANES : start * vectors + j);
            UNROLLED for (int i = 0; i < LANES; i++)
                out[i * (transposed ? TILE / LANES : vectors)] = square[i];
        }
    }
}

// Adds a × b to c, for as many rows and vectors as stay in registers.
INLINE void multiply_panel(int rows, int width, float **a, const vec *b, vec **c, int offset,
                           int depth, int stride) {
    vec sums[4][PANEL];
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int j = 0; j < width; j++) sums[r][j] = c[r][offset + j];
    for (int k = 0; k < depth; k++, b += stride)
        UNROLLED for (int r = 0; r < rows; r++)
            UNROLLED for (int j = 0; j < width; j++)
                sums[r][j] = fmadd(splat(a[r][k]), b[offset + j], sums[r][j]);
    UNROLLED for (int r = 0; r < rows; r++)
        UNROLLED for (int j = 0; j < width; j++) c[r][offset + j] = sums[r][j];
}

INLINE void multiply_rows(int rows, int width, float **a, const vec *b, vec **c, int offset,
                          int depth, int stride) {
    int r = 0;
    for (; r + 4 <= rows; r += 4) multiply_panel(4, width, a + r, b, c + r, offset, depth, stride);
    if (rows & 2) multiply_panel(2, width, a + r, b, c + r, offset, depth, stride), r += 2;
    if (rows & 1) multiply_panel(1, width, a + r, b, c + r, offset, depth, stride);
}

// Adds a × b to c. `b` has `depth` rows of `width` vectors, which lie `stride` vectors apart.
static void multiply(int rows, int width, float **a, const vec *b, vec **c, int depth, int stride) {
    int j = 0;
    for (; j + PANEL <= width; j += PANEL) multiply_rows(rows, PANEL, a, b, c, j, depth, stride);
    for (; j < width; j++) multiply_rows(rows, 1, a, b, c, j, depth, stride);
}

// Turns a row's scores into weights. If one is the highest so far, all earlier ones are rescaled.
static void softmax(struct row *row, int vectors, int value_size, float softcap) {
    bool higher = false;
    for (int j = 0; j < vectors; j++) {
        vec score = row->scores[j], bias = from_halves(row->tile_mask + j * LANES);
        if (softcap) {  // tanh x = 1 - 2 / (e^2x + 1)
            vec power = score * (2 / softcap);
            power = where((ivec)(power > 60.0f), splat(60), power);
            score = softcap * LOG2_E * (1.0f - 2.0f / (exp2_shifted(power, 0) + 1.0f));
        }
        row->scores[j] = where((ivec)(bias == -INFINITY), bias, fmadd(bias, splat(LOG2_E), score));
        higher |= any_above(row->scores[j], splat(row->shift));
    }
    if (higher) {
        float shift = row->shift, *scores = (float *)row->scores;
        for (int i = 0; i < vectors * LANES; i++) shift = scores[i] > shift ? scores[i] : shift;
        float factor = exp2_shifted(splat(row->shift), ceilf(shift))[0];
        for (int j = 0; j < value_size / LANES; j++) ((vec *)row->sum)[j] *= factor;
        row->total *= (double)factor;
        row->shift = ceilf(shift);
    }
    float shift = row->shift;
    for (int j = 0; j < vectors; j++) row->scores[j] = exp2_shifted(row->scores[j], shift);
    const half_vec *weights = (half_vec *)row->scores;
    for (int j = 0; j < 2 * vectors; j++) row->total += __builtin_convertvector(weights[j], dvec);
}

// Adds a tile to those of the rows that see any of it. They all have one KV head.
static void attend(const struct attention *self, struct workspace *work,
                   const struct ggml_tensor *node, const struct tile *tile, struct row *rows,
                   int count, float softcap) {
    struct row *active[BLOCK];
    float *queries[BLOCK], *weights[BLOCK];
    vec *scores[BLOCK], *sums[BLOCK];
    int n = 0, vectors = ceil_div(tile->count, LANES);
    bool any_masked = false;
    for (struct row *row = rows; row < rows + count; row++) {
        int seen = read_mask(row, tile);
        if (!seen) continue;
        any_masked |= seen < tile->count;
        UNROLLED for (int j = 0; j < TILE / LANES; j++) row->scores[j] = splat(0);
        active[n] = row, queries[n] = row->query, sums[n] = (vec *)row->sum;
        scores[n] = row->scores, weights[n] = (float *)row->scores;
        n++;
    }
    if (!n) return;
    int key_size = node->src[K]->ne[0], value_size = node->src[V]->ne[0];
    convert(self, work, node->src[K], rows->kv_head, tile, true);
    multiply(n, vectors, queries, work->tile, scores, key_size, TILE / LANES);
    for (int r = 0; r < n; r++) softmax(active[r], vectors, value_size, softcap);
    convert(self, work, node->src[V], rows->kv_head, tile, false);
    // A weight of 0 does not cancel an infinity or a NaN, which may be another sequence's.
    for (int j = 0; any_masked && j < tile->count * value_size / LANES; j++)
        work->tile[j] = where((ivec)(work->tile[j] * 0.0f == 0.0f), work->tile[j], splat(0));
    multiply(n, value_size / LANES, weights, work->tile, sums, tile->count, value_size / LANES);
}

// Rows are numbered by KV head, then by slice, by token, and by query head within the group.
static void start_row(struct workspace *work, int r, struct ggml_tensor *node, int number,
                      float scale) {
    const struct ggml_tensor *q = node->src[Q], *mask = node->src[MASK], *sinks = node->src[SINKS];
    int group = q->ne[2] / node->src[K]->ne[2], token = number / group % q->ne[1];
    int slice = number / group / q->ne[1] % q->ne[3], kv_head = number / group / q->ne[1] / q->ne[3];
    int head = kv_head * group + number % group;
    struct row *row = &work->rows[r];
    *row = (struct row){
        .shift = -FLT_MAX, .kv_head = kv_head, .slice = slice,
        .query = (float *)work->queries + r * q->ne[0],
        .sum = memset((float *)work->sums + r * node->ne[0], 0, node->ne[0] * sizeof(float)),
        .result = (float *)at(node, head, token, slice),
        .mask = (uint16_t *)at(mask, token, 0, slice % mask->ne[3]),
    };
    const float *query = (float *)at(q, token, head, slice);
    for (int i = 0; i < q->ne[0]; i++) row->query[i] = query[i] * (scale * LOG2_E);
    if (sinks) {  // a score with no value
        float sink = ((float *)sinks->data)[head] * LOG2_E;
        row->shift = fmaxf(row->shift, ceilf(sink));
        row->total[0] = exp2_shifted(splat(sink), row->shift)[0];
    }
}

static void compute_block(const struct attention *self, struct workspace *work,
                          struct ggml_tensor *node, int first, int count) {
    struct parameters parameters;
    memcpy(&parameters, node->op_params, sizeof parameters);
    struct row *rows = work->rows;
    struct tile tile = {0};
    for (int s = 0; s < node->src[Q]->ne[3]; s++) tile.column[s] = node->src[MASK]->ne[0];
    for (int r = 0; r < count; r++) {
        start_row(work, r, node, first + r, parameters.scale);
        tile.column[rows[r].slice] = 0;
    }
    while (next_tile(node, &tile))
        for (int start = 0, end = 0; start < count; start = end) {
            while (end < count && rows[end].kv_head == rows[start].kv_head) end++;
            attend(self, work, node, &tile, rows + start, end - start, parameters.softcap);
        }
    for (struct row *row = rows; row < rows + count; row++) {
        double total = 0;
        for (int i = 0; i < LANES / 2; i++) total += row->total[i];
        float factor = total ? 1 / total : 0;
        for (int i = 0; i < node->ne[0]; i++) row->result[i] = row->sum[i] * factor;
    }
}

// Each of ggml's threads calls this.
static void compute(struct ggml_tensor *node, int thread, int threads, void *data) {
    struct attention *self = data;
    threads = min(threads, self->threads);
    if (thread >= threads) return;
    int rows = node->ne[1] * node->ne[2] * node->ne[3], group = node->ne[1] / node->src[K]->ne[2];
    int size = ceil_div(rows, threads * ceil_div(rows, threads * BLOCK));
    if (size > group) size = min(BLOCK, ceil_div(size, group) * group);
    int blocks = ceil_div(rows, size), block;
    while ((block = atomic_fetch_add(&self->next_block, 1)) < blocks)
        compute_block(self, &self->workspaces[thread], node, block * size,
                      min(size, rows - block * size));
    if (block == blocks + threads - 1) self->next_block = 0;  // the last thread to leave
}

static bool covers_cache(const struct attention *self, const struct ggml_tensor *cache) {
    return cache->ne[0] % LANES == 0 && cache->ne[0] <= MAX_HEAD && cache->ne[3] == 1 &&
           (cache->type == GGML_TYPE_F16 || self->type_traits(cache->type)->to_float);
}

bool attention_take_over(struct attention *self, struct ggml_tensor *node) {
    struct ggml_tensor **source = node->src;
    struct { float scale, alibi, softcap; } stock;
    memcpy(&stock, node->op_params, sizeof stock);
    if (stock.alibi || !source[MASK] || source[MASK]->type != GGML_TYPE_F16 ||
        source[MASK]->ne[2] != 1 || source[Q]->type != GGML_TYPE_F32 ||
        source[Q]->ne[3] > MAX_SLICES || source[K]->ne[2] != source[V]->ne[2] ||
        (!source[CELLS] && source[MASK]->ne[0] != source[K]->ne[1]) ||
        !covers_cache(self, source[K]) || !covers_cache(self, source[V]))
        return false;
    struct parameters own = {{compute, GGML_N_TASKS_MAX, self}, stock.scale, stock.softcap};
    memcpy(node->op_params, &own, sizeof own);
    node->op = GGML_OP_CUSTOM;
    return true;
}

struct attention *attention_new(type_traits_function type_traits, int threads) {
    size_t size = sizeof(struct attention) + threads * sizeof(struct workspace);
    struct attention *self = aligned_alloc(__alignof__(struct attention), size);
    if (self) self->type_traits = type_traits, self->threads = threads, self->next_block = 0;
    return self;
}
