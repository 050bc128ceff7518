/* What the stand-in's files share. */
#ifndef TESTS_GPU_STANDIN_DRIVER_INTERNAL_H
#define TESTS_GPU_STANDIN_DRIVER_INTERNAL_H

#include <stdint.h>

#include "common/base/error.h"
#include "tests/gpu/standin/driver/standin.h"

#pragma GCC visibility push(hidden)

#define REQUIRE(condition, result)                                                                 \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return result;                                                                         \
    } while (0)

enum { MAX_PITCH = 1 << 20 };

struct CUctx_st {
    int ordinal;
    _Atomic CUresult fault;
    CUstream default_stream;
    CUstream per_thread_stream; /* one will do, since each test pushes from one thread */
};

/* context.c: fails if there is no current context, or it has been spoilt. */
CUresult current_context(CUcontext *out);

/* As current_context, for a call that a graph capture in the global mode does not tolerate. */
CUresult unsafe_call(CUcontext *out);

/* stream.c */

struct transfer {
    uint8_t *target;
    const uint8_t *source;
    size_t width, height, target_pitch, source_pitch;
    void *owned; /* freed afterwards */
};

CUresult stream_transfer(CUstream stream, struct transfer transfer);
void streams_wait(CUcontext context);

/* Returns whether there was a capture to spoil. */
bool streams_spoil_captures(void);

/* memory.c: where the CPU can reach these device bytes, or NULL if no one allocation has them. */
uint8_t *memory_backing(CUdeviceptr address, size_t size);

/* Whether the descriptor came from an export of exactly this range. */
bool memory_is_export(int file, CUdeviceptr address, size_t size);

#pragma GCC visibility pop

#endif
