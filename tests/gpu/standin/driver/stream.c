/* Streams, events and graph capture. One lock guards them all. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "tests/gpu/standin/driver/internal.h"

enum { WORK_DELAY_NS = 300 * 1000 };

struct work {
    struct work *next;
    enum { TRANSFER, HOLD, CRASH, MARK, WAIT } kind;
    uint64_t serial; /* counts the work of all streams */
    struct transfer transfer;
    CUstream awaited; /* a WAIT lasts until that has completed `after` pieces of work */
    uint64_t after;
};

struct CUstream_st {
    CUstream next;
    CUcontext context;
    bool destroyed;
    bool was_reset;
    bool is_blocking;
    struct work *first, *last;
    uint64_t submitted, completed;
    int releases;
    CUstreamCaptureStatus capture;
};

struct CUevent_st {
    CUevent next;
    CUcontext context;
    _Atomic bool destroyed;
    CUstream stream; /* NULL until it is recorded */
    uint64_t after;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static CUstream streams;
static CUevent events;
static bool queries_block;
static uint64_t last_serial;
static int waiting_callers;

/* The driver does not check handles: the use of one that is gone may do anything. */
static void abort_if(bool is_gone)
{
    if (is_gone)
        abort();
}

static void broadcast_and_unlock(void)
{
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
}

/* Blocks a caller of the driver until something changes, with the lock held. */
static void wait_in_call(void)
{
    waiting_callers++;
    pthread_cond_wait(&changed, &lock);
    waiting_callers--;
}

bool streams_have_waiters(void)
{
    pthread_mutex_lock(&lock);
    bool any = waiting_callers > 0;
    pthread_mutex_unlock(&lock);
    return any;
}

/* Whether another stream of the same GPU has older work than this one's first. */
static bool is_behind_another_stream(CUstream stream)
{
    for (CUstream other = streams; other; other = other->next)
        if (other->context->ordinal == stream->context->ordinal && other->first &&
            other->first->serial < stream->first->serial)
            return true;
    return false;
}

/* Does one copy or kernel, with the lock held. */
static void perform_work(CUstream stream, struct work *work)
{
    const struct transfer *transfer = &work->transfer;
    while (standin.one_hardware_queue && is_behind_another_stream(stream))
        pthread_cond_wait(&changed, &lock);
    while (work->kind == WAIT && work->awaited->completed < work->after)
        pthread_cond_wait(&changed, &lock);
    if (work->kind == CRASH)
        stream->context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
    while (work->kind == HOLD && stream->releases == 0)
        pthread_cond_wait(&changed, &lock);
    stream->releases -= work->kind == HOLD;
    for (size_t y = 0; y < transfer->height && !stream->context->fault; y++)
        memcpy(transfer->target + y * transfer->target_pitch,
               transfer->source + y * transfer->source_pitch, transfer->width);
    free(transfer->owned);
}

/* A stream's thread. It delays the work, so that a missing wait shows as wrong data. */
static void *run_stream(void *argument)
{
    CUstream stream = argument;
    pthread_mutex_lock(&lock);
    while (stream->first || !stream->destroyed) {
        if (!stream->first) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        uint64_t due = stream->submitted;
        pthread_mutex_unlock(&lock);
        nanosleep(&(struct timespec){.tv_nsec = WORK_DELAY_NS}, NULL);
        pthread_mutex_lock(&lock);
        for (; stream->completed < due; stream->completed++) {
            struct work *work = stream->first;
            perform_work(stream, work);
            stream->first = work->next;
            free(work);
            pthread_cond_broadcast(&changed);
        }
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

/* Makes a stream and starts its thread, with the lock held. */
static CUstream stream_new(CUcontext context)
{
    CUstream stream = calloc(1, sizeof *stream);
    pthread_t thread;
    if (!stream)
        abort();
    *stream = (struct CUstream_st){.next = streams, .context = context};
    streams = stream;
    if (pthread_create(&thread, NULL, run_stream, stream) != 0)
        abort();
    pthread_detach(thread);
    return stream;
}

/* Turns a default stream's handle into the current context's own. */
static CUresult resolve_stream(CUstream *stream)
{
    CUcontext context;
    TRY(current_context(&context));
    pthread_mutex_lock(&lock);
    bool per_thread = *stream == CU_STREAM_PER_THREAD;
    if (!*stream || *stream == CU_STREAM_LEGACY || per_thread) {
        CUstream *own = per_thread ? &context->per_thread_stream : &context->default_stream;
        if (!*own)
            *own = stream_new(context);
        *stream = *own;
    }
    abort_if((*stream)->was_reset);
    bool destroyed = (*stream)->destroyed;
    pthread_mutex_unlock(&lock);
    return destroyed ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
}

/* Whether this is a legacy default stream, which a blocking stream's capture makes unusable. */
static bool is_captured_implicitly(CUstream stream)
{
    bool found = false;
    pthread_mutex_lock(&lock);
    for (CUstream other = streams; other; other = other->next)
        found |= stream == other->context->default_stream && other->is_blocking && other->capture;
    pthread_mutex_unlock(&lock);
    return found;
}

/* As resolve_stream, for a call that puts something on the stream. */
static CUresult use_stream(CUstream *stream)
{
    TRY(resolve_stream(stream));
    REQUIRE(!is_captured_implicitly(*stream) || !streams_invalidate_captures(),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return CUDA_SUCCESS;
}

/* Queues the work. On a capturing stream the work goes into the graph, and does not run. */
static CUresult submit_work(CUstream stream, struct work given)
{
    CUresult result = use_stream(&stream);
    struct work *work = result == CUDA_SUCCESS && !stream->capture ? malloc(sizeof *work) : NULL;
    if (!work) {
        free(given.transfer.owned);
        return result;
    }
    *work = given;
    pthread_mutex_lock(&lock);
    while (standin.frees_waiting)
        wait_in_call();
    work->serial = ++last_serial;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->submitted++;
    broadcast_and_unlock();
    return CUDA_SUCCESS;
}

CUresult stream_transfer(CUstream stream, struct transfer transfer)
{
    CUcontext context;
    if (standin.copies_need_own_context && !transfer.owned) {
        TRY(current_context(&context));
        TRY(resolve_stream(&stream));
        REQUIRE(stream->context == context, CUDA_ERROR_INVALID_VALUE);
    }
    return submit_work(stream, (struct work){.kind = TRANSFER, .transfer = transfer});
}

void standin_hold(CUstream stream)
{
    submit_work(stream, (struct work){.kind = HOLD});
}

void standin_crash(CUstream stream)
{
    submit_work(stream, (struct work){.kind = CRASH});
}

void standin_release(CUstream stream)
{
    if (resolve_stream(&stream) != CUDA_SUCCESS)
        abort();
    pthread_mutex_lock(&lock);
    stream->releases++;
    broadcast_and_unlock();
}

void standin_block_queries(bool blocked)
{
    pthread_mutex_lock(&lock);
    queries_block = blocked;
    broadcast_and_unlock();
}

/* Waits, with the lock held, until every stream of the context is idle. */
static void wait_until_idle(CUcontext context)
{
    standin.waits++;
    for (CUstream stream = streams; stream; stream = stream->next)
        while (stream->context == context && stream->first)
            wait_in_call();
}

void streams_wait(CUcontext context)
{
    pthread_mutex_lock(&lock);
    wait_until_idle(context);
    pthread_mutex_unlock(&lock);
}

void streams_wait_to_free(CUcontext context)
{
    pthread_mutex_lock(&lock);
    standin.frees_waiting++;
    wait_until_idle(context);
    standin.frees_waiting--;
    broadcast_and_unlock();
}

void streams_reset(CUcontext context)
{
    pthread_mutex_lock(&lock);
    wait_until_idle(context);
    for (CUstream stream = streams; stream; stream = stream->next) {
        if (stream->context != context)
            continue;
        standin.releases += !stream->destroyed && stream != context->default_stream &&
                            stream != context->per_thread_stream;
        stream->destroyed = stream->was_reset = true;
    }
    context->default_stream = context->per_thread_stream = NULL;
    for (CUevent event = events; event; event = event->next)
        if (event->context == context && !atomic_exchange(&event->destroyed, true))
            standin.releases++;
    broadcast_and_unlock();
}

CUresult cuCtxSynchronize(void)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    streams_wait(context);
    return context->fault;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    TRY(begin_call());
    CUcontext context;
    TRY(current_context(&context));
    pthread_mutex_lock(&lock);
    *phStream = stream_new(context);
    /* Only captures heed this. How such a stream waits for the default one is not modelled. */
    (*phStream)->is_blocking = Flags != CU_STREAM_NON_BLOCKING;
    pthread_mutex_unlock(&lock);
    standin.acquisitions++;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    TRY(begin_call());
    pthread_mutex_lock(&lock);
    abort_if(hStream->was_reset);
    hStream->destroyed = true;
    broadcast_and_unlock();
    standin.releases++;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream hStream, CUcontext *pctx)
{
    TRY(begin_call());
    TRY(resolve_stream(&hStream));
    /* As CUDA 12.6 documents for the streams of cuGreenCtxStreamCreate. */
    REQUIRE(!hStream->context->is_green, CUDA_ERROR_NOT_SUPPORTED);
    *pctx = hStream->context;
    return CUDA_SUCCESS;
}

CUresult stream_get_green_context(CUstream stream, void **out)
{
    TRY(begin_call());
    TRY(resolve_stream(&stream));
    *out = stream->context->is_green ? stream->context : NULL;
    return CUDA_SUCCESS;
}

void standin_reuse_handle(CUstream stream)
{
    pthread_mutex_lock(&lock);
    if (stream->first || current_context(&stream->context) != CUDA_SUCCESS)
        abort();
    pthread_mutex_unlock(&lock);
}

/* CUDA_SUCCESS if the stream has completed `*until` pieces of work, else CUDA_ERROR_NOT_READY. */
static CUresult query_progress(CUstream stream, const uint64_t *until)
{
    pthread_mutex_lock(&lock);
    while (queries_block)
        wait_in_call();
    CUresult fault = stream->context->fault;
    bool done = stream->completed >= *until;
    pthread_mutex_unlock(&lock);
    REQUIRE(fault == CUDA_SUCCESS, fault);
    return done ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamQuery(CUstream hStream)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    TRY(resolve_stream(&hStream));
    return query_progress(hStream, &hStream->submitted);
}

bool streams_invalidate_captures(void)
{
    bool any = false;
    pthread_mutex_lock(&lock);
    for (CUstream stream = streams; stream; stream = stream->next) {
        any |= stream->capture != CU_STREAM_CAPTURE_STATUS_NONE;
        if (stream->capture)
            stream->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    }
    pthread_mutex_unlock(&lock);
    return any;
}

/* Sets the stream's capture status, and returns the previous one. */
static CUstreamCaptureStatus exchange_capture(CUstream stream, CUstreamCaptureStatus status)
{
    pthread_mutex_lock(&lock);
    CUstreamCaptureStatus previous = stream->capture;
    stream->capture = status;
    pthread_mutex_unlock(&lock);
    return previous;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    TRY(begin_call());
    REQUIRE(hStream && mode == CU_STREAM_CAPTURE_MODE_GLOBAL, CUDA_ERROR_NOT_SUPPORTED);
    exchange_capture(hStream, CU_STREAM_CAPTURE_STATUS_ACTIVE);
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    TRY(begin_call());
    *phGraph = NULL;
    CUstreamCaptureStatus status = exchange_capture(hStream, CU_STREAM_CAPTURE_STATUS_NONE);
    return status == CU_STREAM_CAPTURE_STATUS_ACTIVE ? CUDA_SUCCESS
                                                     : CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    TRY(begin_call());
    if (!standin.checks_need_no_context || (uintptr_t)hStream <= (uintptr_t)CU_STREAM_PER_THREAD)
        TRY(resolve_stream(&hStream));
    REQUIRE(!is_captured_implicitly(hStream), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    *captureStatus = hStream->capture;
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    TRY(begin_call());
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(Flags == CU_EVENT_DISABLE_TIMING, CUDA_ERROR_NOT_SUPPORTED);
    *phEvent = calloc(1, sizeof **phEvent);
    REQUIRE(*phEvent, CUDA_ERROR_OUT_OF_MEMORY);
    pthread_mutex_lock(&lock);
    **phEvent = (struct CUevent_st){.next = events, .context = context};
    events = *phEvent;
    pthread_mutex_unlock(&lock);
    standin.acquisitions++;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    TRY(begin_call());
    abort_if(atomic_exchange(&hEvent->destroyed, true));
    standin.releases++;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    TRY(begin_call());
    TRY(use_stream(&hStream));
    abort_if(hEvent->destroyed);
    REQUIRE(hEvent->context == hStream->context, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!hStream->capture, CUDA_ERROR_CAPTURED_EVENT);
    if (standin.one_hardware_queue)
        TRY(submit_work(hStream, (struct work){.kind = MARK}));
    pthread_mutex_lock(&lock);
    hEvent->stream = hStream;
    hEvent->after = hStream->submitted;
    pthread_mutex_unlock(&lock);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    TRY(begin_call());
    abort_if(hEvent->destroyed);
    REQUIRE(Flags == 0 && hEvent->stream, CUDA_ERROR_NOT_SUPPORTED);
    return submit_work(
        hStream, (struct work){.kind = WAIT, .awaited = hEvent->stream, .after = hEvent->after});
}

CUresult cuEventQuery(CUevent hEvent)
{
    TRY(begin_call());
    CUcontext context;
    TRY(context_for_unsafe_call(&context));
    abort_if(hEvent->destroyed);
    return hEvent->stream ? query_progress(hEvent->stream, &hEvent->after) : CUDA_SUCCESS;
}
