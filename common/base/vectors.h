/* VECTORISED builds a function twice, and the loader takes the AVX2 one where the processor has it.
 * It is only for loops whose every operation is exact, so both give the same bits.
 *
 * The loader chooses before a sanitizer has started, so those builds have the portable one alone.
 * That is also how it gets tested. */
#ifndef COMMON_BASE_VECTORS_H
#define COMMON_BASE_VECTORS_H

#include "common/base/base.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#endif
