// Defines a vector of floats, and the few operations on it that C's operators do not give.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

enum { CACHE_LINE = 64 };

// PANEL is how many vectors of a row one multiplication keeps in registers.
#if defined(__AVX512F__)
#include <immintrin.h>
enum { LANES = 16, PANEL = 4 };
typedef __m512 vec;
INLINE vec splat(float x) { return _mm512_set1_ps(x); }
INLINE vec from_halves(const void *p) { return _mm512_cvtph_ps(_mm256_loadu_si256(p)); }
INLINE vec fmadd(vec a, vec b, vec c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vec nearest(vec a) { return _mm512_roundscale_ps(a, _MM_FROUND_NO_EXC); }
INLINE bool any_above(vec a, vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GT_OQ); }
INLINE void interleave(vec a, vec b, vec *out) {
    __m512i low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    out[0] = _mm512_permutex2var_ps(a, low, b);
    out[1] = _mm512_permutex2var_ps(a, _mm512_add_epi32(low, _mm512_set1_epi32(8)), b);
}

#elif defined(__AVX2__)
#include <immintrin.h>
enum { LANES = 8, PANEL = 2 };
typedef __m256 vec;
INLINE vec splat(float x) { return _mm256_set1_ps(x); }
INLINE vec from_halves(const void *p) { return _mm256_cvtph_ps(_mm_loadu_si128(p)); }
INLINE vec fmadd(vec a, vec b, vec c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vec nearest(vec a) { return _mm256_round_ps(a, _MM_FROUND_NO_EXC); }
INLINE bool any_above(vec a, vec b) { return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ)); }
INLINE void interleave(vec a, vec b, vec *out) {
    vec low = _mm256_unpacklo_ps(a, b), high = _mm256_unpackhi_ps(a, b);
    out[0] = _mm256_permute2f128_ps(low, high, 0x20);
    out[1] = _mm256_permute2f128_ps(low, high, 0x31);
}

#elif defined(__aarch64__)
#include <arm_neon.h>
enum { LANES = 4, PANEL = 4 };
typedef float32x4_t vec;
INLINE vec splat(float x) { return vdupq_n_f32(x); }
INLINE vec from_halves(const void *p) { return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(p))); }
INLINE vec fmadd(vec a, vec b, vec c) { return vfmaq_f32(c, a, b); }
INLINE vec nearest(vec a) { return vrndnq_f32(a); }
INLINE bool any_above(vec a, vec b) { return vmaxvq_u32(vcgtq_f32(a, b)); }
INLINE void interleave(vec a, vec b, vec *out) {
    out[0] = vzip1q_f32(a, b);
    out[1] = vzip2q_f32(a, b);
}

#else
#error "the kernel needs AVX2, AVX-512 or NEON"
#endif

typedef int32_t ivec __attribute__((vector_size(sizeof(vec))));
typedef uint32_t uvec __attribute__((vector_size(sizeof(vec))));
typedef double dvec __attribute__((vector_size(sizeof(vec))));
typedef float half_vec __attribute__((vector_size(sizeof(vec) / 2), may_alias));

// Adds to each lane the products of its four bytes, which are below 128 in `a` and signed in `b`.
#if defined(__AVX512VNNI__)
INLINE ivec dot_quads(ivec sum, uvec a, ivec b) {
    return (ivec)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)a, (__m512i)b);
}
#elif defined(__AVX512F__)
INLINE ivec dot_quads(ivec sum, uvec a, ivec b) {
    __m512i pairs = _mm512_maddubs_epi16((__m512i)a, (__m512i)b);
    return sum + (ivec)_mm512_madd_epi16(pairs, _mm512_set1_epi16(1));
}
#elif defined(__AVXVNNI__)
INLINE ivec dot_quads(ivec sum, uvec a, ivec b) {
    return (ivec)_mm256_dpbusd_avx_epi32((__m256i)sum, (__m256i)a, (__m256i)b);
}
#elif defined(__AVX2__)
INLINE ivec dot_quads(ivec sum, uvec a, ivec b) {
    __m256i pairs = _mm256_maddubs_epi16((__m256i)a, (__m256i)b);
    return sum + (ivec)_mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
}
#endif

// A comparison of vectors gives a lane of all ones where it holds.
INLINE vec where(ivec condition, vec a, vec b) {
    return (vec)((condition & (ivec)a) | (~condition & (ivec)b));
}

// Transposes LANES vectors.
INLINE void transpose(vec *square) {
    UNROLLED for (int round = 1; round < LANES; round *= 2) {
        vec next[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++)
            interleave(square[i], square[i + LANES / 2], next + 2 * i);
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = next[i];
    }
}

// Returns 2^(x - shift), or 0 below 2^-64. `shift` is whole, so it changes only the exponent.
INLINE vec exp2_shifted(vec x, float shift) {
    vec whole = nearest(x), fraction = x - whole, power = whole - shift;
    // The Taylor series of 2^fraction, which is good to 2e-7 between -0.5 and 0.5.
    static const float terms[] = {1.3333558e-3f, 9.6181291e-3f, 5.5504109e-2f, 0.24022651f,
                                  0.69314718f, 1};
    vec result = splat(1.5403530e-4f);
    UNROLLED for (int i = 0; i < 6; i++) result = fmadd(result, fraction, splat(terms[i]));
    ivec tiny = (ivec)(power < -64.0f);
    ivec exponent = __builtin_convertvector(where(tiny, splat(0), power), ivec) + 127;
    return where(tiny, splat(0), result * (vec)(exponent << 23));
}
