// Unpacks a block of ggml's Q4_K, Q5_K or Q6_K weights, for as many rows as a vector has lanes.
#pragma once

#include <stddef.h>
#include <string.h>

#include "vectors.h"

enum { BLOCK = 256, QUADS = BLOCK / 4 };  // a quad is four bytes, which fill a lane

// Each lane belongs to one row. In Q4_K and Q5_K, a weight is byte × scale + offset, in groups of
// 32. In Q6_K it is (byte - 32) × scale, in groups of 16.
struct weights {
    uvec quads[QUADS];
    vec scales[16], offsets[8];
};

// Memory is fastest if it is read at several places at once, and at an even pace.
enum { STREAMS = 8 };
struct prefetcher { const char *next, *limit; size_t gap; };

// Prefetches the next line of each stream.
INLINE void prefetch(struct prefetcher *ahead) {
    if (ahead->next >= ahead->limit) return;
    UNROLLED for (int i = 0; i < STREAMS; i++)
        __builtin_prefetch(ahead->next + i * ahead->gap, 0, 2);
    ahead->next += CACHE_LINE;
}

// Reads a vector's worth of quads from each row, and gives each row a lane.
INLINE void read_quads(uvec *quads, const char *row, size_t stride, struct prefetcher *ahead) {
    vec square[LANES];
    UNROLLED for (int i = 0; i < LANES; i++, row += stride) {
        __asm__("" : "+r"(row));  // or GCC keeps every row's address on the stack
        memcpy(&square[i], row, sizeof(vec));
    }
    prefetch(ahead);
    transpose(square);
    UNROLLED for (int i = 0; i < LANES; i++) quads[i] = (uvec)square[i];
}

INLINE vec to_floats(uvec whole) { return __builtin_convertvector((ivec)whole, vec); }

INLINE vec from_low_halves(uvec quads) {
    typedef uint16_t hvec __attribute__((vector_size(sizeof(vec) / 2)));
    hvec halves = __builtin_convertvector(quads, hvec);
    return from_halves(&halves);
}

// A block has two F16 factors, 8 scales and 8 minimums of 6 bits, any fifth bits, and nibbles.
INLINE void unpack_q4_q5(struct weights *out, const char *block, size_t stride,
                         struct prefetcher *ahead, bool fifth_bits) {
    uvec head[LANES], high[LANES], low[LANES];
    read_quads(head, block, stride, ahead);
    vec scale = from_low_halves(head[0]), minimum = -from_low_halves(head[0] >> 16);
    UNROLLED for (int i = 0; i < 4; i++) {
        uvec a = head[1] >> 8 * i, b = head[2] >> 8 * i, c = head[3] >> 8 * i;
        out->scales[i] = scale * to_floats(a & 63);
        out->offsets[i] = minimum * to_floats(b & 63);
        out->scales[i + 4] = scale * to_floats((c & 15) | (a >> 2 & 48));
        out->offsets[i + 4] = minimum * to_floats((c >> 4 & 15) | (b >> 2 & 48));
    }
    if (fifth_bits) read_quads(high, block + 16, stride, ahead);
    UNROLLED for (int start = 0; start < 32; start += LANES) {
        read_quads(low, block + (fifth_bits ? 48 : 16) + 4 * start, stride, ahead);
        UNROLLED for (int i = 0; i < LANES; i++)
            UNROLLED for (int nibble = 0; nibble < 2; nibble++) {
                int group = start / 4 + i / 8 * 2 + nibble;
                uvec quad = low[i] >> 4 * nibble & 0x0F0F0F0F;
                if (fifth_bits) quad |= (high[i % 8] >> group & 0x01010101) << 4;
                out->quads[8 * group + i % 8] = quad;
            }
    }
}

// A block has the nibbles, the pairs of high bits, 16 scales of 8 bits, and an F16 factor.
INLINE void unpack_q6(struct weights *out, const char *block, size_t stride,
                      struct prefetcher *ahead) {
    uvec high[16], low[LANES], tail[LANES];
    uint16_t halves[LANES];
    UNROLLED for (int i = 0; i < LANES; i++) memcpy(&halves[i], block + i * stride + 208, 2);
    UNROLLED for (int start = 0; start < 16; start += LANES)
        read_quads(high + start, block + 128 + 4 * start, stride, ahead);
    UNROLLED for (int start = 0; start < 32; start += LANES) {
        read_quads(low, block + 4 * start, stride, ahead);
        int half = start / 16;
        UNROLLED for (int i = 0; i < LANES; i++)
            UNROLLED for (int nibble = 0; nibble < 2; nibble++) {
                int quarter = start / 8 % 2 + i / 8 + 2 * nibble;
                out->quads[32 * half + 8 * quarter + i % 8] =
                    (low[i] >> 4 * nibble & 0x0F0F0F0F) |
                    (high[8 * half + i % 8] >> 2 * quarter << 4 & 0x30303030);
            }
    }
    read_quads(tail, block + 208 - sizeof(vec), stride, ahead);
    vec scale = from_halves(halves);
    UNROLLED for (int i = 0; i < 16; i++) {
        ivec extended = (ivec)(tail[LANES - 4 + i / 4] << (24 - i % 4 * 8)) >> 24;
        out->scales[i] = scale * to_floats((uvec)extended);
    }
}
