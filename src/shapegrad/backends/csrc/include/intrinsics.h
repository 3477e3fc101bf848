// The intrinsics of the instruction set being compiled.
#pragma once

#if defined(SG_NEON)
#include <arm_neon.h>
#elif (defined(SG_AVX512) || defined(SG_AVX2)) && defined(__clang__)
#include <immintrin.h>
#elif defined(SG_AVX512) || defined(SG_AVX2)
// GCC spends a fifth of the whole build on reading all of <immintrin.h>, so take only its parts that we use.
// clang-format off
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <f16cintrin.h>
#if defined(SG_AVX512)
#include <avx512fintrin.h>
#include <avx512dqintrin.h>
#endif
// clang-format on
#elif defined(__SSE2__)
#include <emmintrin.h>
#endif
