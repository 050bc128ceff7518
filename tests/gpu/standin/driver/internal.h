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
    bool is_green;
    _Atomic CUresult fault;
    CUstream default_stream;
    CUstream per_thread_stream; /* one will do, since each test pushes from one thread */
};

/* context.c */

/* Counts a call. Once the driver has been torn down it fails, or crashes. */
CUresult begin_call(void);

/* Fails if this thread has no current context, or a kernel in that context has crashed. */
CUresult current_context(CUcontext *out);

/* As current_context, for a call that is illegal during a graph capture in the global mode.
 * Fails, and invalidates the capture, if there is one. */
CUresult context_for_unsafe_call(CUcontext *out);

/* stream.c */

/* A copy of `height` rows of `width` bytes. A pitch is the distance from one row to the next. */
struct transfer {
    uint8_t *target;
    const uint8_t *source;
    size_t width, height, target_pitch, source_pitch;
    void *owned; /* freed after the copy */
};

/* cuStreamGetGreenCtx, which older headers lack. */
CUresult stream_get_green_context(CUstream stream, void **out);

/* cuCtxFromGreenCtx, likewise. */
CUresult context_from_green(CUcontext *out, void *green);

/* Queues the copy on the stream, and returns. */
CUresult stream_transfer(CUstream stream, struct transfer transfer);

/* Waits until every stream of the context is idle. */
void streams_wait(CUcontext context);

/* As streams_wait, and meanwhile blocks every launch of the process. */
void streams_wait_to_free(CUcontext context);

/* Whether any thread is blocked in a call. */
bool streams_have_waiters(void);

/* Waits for the context's streams, and destroys them and its events. A later use of one aborts. */
void streams_reset(CUcontext context);

/* Invalidates every graph capture under way. Returns whether there was any. */
bool streams_invalidate_captures(void);

/* memory.c */

/* Frees the GPU's allocations, and unpins what was pinned in its context. */
void memory_reset(int ordinal);

/* Whether the descriptor came from an export of exactly this range. */
bool memory_is_export(int file, CUdeviceptr address, size_t size);

#pragma GCC visibility pop

#endif
