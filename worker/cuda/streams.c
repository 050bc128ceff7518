/* The caller's CUDA streams: which of them a push may use, and how an event follows their work. */
#include "worker/cuda/gpu.h"

static bool is_legacy_stream(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY;
}

/* Whether the handle stands for a stream of whichever context is current. */
static bool is_default_stream(CUstream stream)
{
    return is_legacy_stream(stream) || stream == CU_STREAM_PER_THREAD;
}

/* The stream's green context, which is a share of the SMs of a GPU's primary context; or NULL. */
static void *green_context_of(CUstream stream)
{
    void *green = NULL;
    bool has_answer = driver.StreamGetGreenCtx && driver.CtxFromGreenCtx &&
                      driver.StreamGetGreenCtx(stream, &green) == CUDA_SUCCESS;
    return has_answer ? green : NULL;
}

static bool current_context_is_on(const struct gpu *gpu)
{
    CUdevice device;
    return driver.CtxGetDevice(&device) == CUDA_SUCCESS && device == gpu->device;
}

/* Sets the context of a default stream: the caller's if that is on this GPU, since no other's
 * default stream waits for the caller's work, and else the primary one. */
static int find_context_of_default_stream(struct gpu_stream *on, struct muster_error *error)
{
    CUcontext current = driver_current_context();
    if (!current || current == on->gpu->context || !current_context_is_on(on->gpu))
        return 0;
    on->context = current;
    if (!green_context_of(on->stream))
        return FAIL(error, MUSTER_E_INVALID,
                    "it is on the default stream of the current context, which is not the primary "
                    "one of GPU %d; work in that one, as CUDA's runtime does",
                    on->gpu->ordinal);
    return 0;
}

/* With a context current: sets the context of a stream that the caller created. */
static int find_context_of_created_stream(struct gpu_stream *on, struct muster_error *error)
{
    /* Some drivers, such as 12.6, refuse cuStreamGetCtx on a green context's stream. */
    void *green = green_context_of(on->stream);
    if (green)
        TRY(DRIVER_CALL(error, CtxFromGreenCtx, &on->context, green));
    else
        TRY(DRIVER_CALL(error, StreamGetCtx, on->stream, &on->context));
    if (on->context == on->gpu->context)
        return 0;
    TRY(DRIVER_CALL(error, CtxPushCurrent, on->context));
    bool usable = green && current_context_is_on(on->gpu);
    driver_pop_context();
    if (!usable)
        return FAIL(error, MUSTER_E_INVALID,
                    "its stream is not of the primary context of GPU %d, where its data is, or of "
                    "a green context there; give it a stream of that GPU",
                    on->gpu->ordinal);
    return 0;
}

static int check_not_capturing(CUstream stream, struct muster_error *error)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = driver.StreamIsCapturing(stream, &capture);
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT || capture != CU_STREAM_CAPTURE_STATUS_NONE)
        return FAIL(error, MUSTER_E_INVALID,
                    "cannot push while a CUDA graph is being captured, since a replay would not "
                    "push again; push the graph's outputs after each replay");
    return driver_check(result, "cuStreamIsCapturing", error);
}

/* Where the stream is in the GPU's list of streams that were of its primary context, or NULL. */
static CUstream *find_known_stream(struct gpu *gpu, CUstream stream)
{
    for (size_t i = 0; i < COUNT_OF(gpu->known_streams); i++)
        if (gpu->known_streams[i] == stream)
            return &gpu->known_streams[i];
    return NULL;
}

/* Brings that list up to date for a created stream. The oldest entry makes room. */
static void remember_context(const struct gpu_stream *on)
{
    struct gpu *gpu = on->gpu;
    CUstream *known = find_known_stream(gpu, on->stream);
    if (known && on->context != gpu->context)
        *known = NULL;
    if (!known && on->context == gpu->context)
        gpu->known_streams[gpu->streams_seen++ % COUNT_OF(gpu->known_streams)] = on->stream;
}

int stream_check(struct gpu_stream *on, struct muster_error *error)
{
    on->context = on->gpu->context;
    on->needs_context = true;
    bool is_default = is_default_stream(on->stream);
    if (is_default)
        TRY(find_context_of_default_stream(on, error));
    TRY(DRIVER_CALL(error, CtxPushCurrent, on->context));
    int status = check_not_capturing(on->stream, error);
    if (status == 0 && !is_default) {
        status = find_context_of_created_stream(on, error);
        if (status != MUSTER_E_SYSTEM)
            remember_context(on);
    }
    driver_pop_context();
    return status;
}

int stream_check_quickly(struct gpu_stream *on, struct muster_error *error)
{
    bool in_primary = is_default_stream(on->stream)
                          ? driver_current_context() == on->gpu->context
                          : find_known_stream(on->gpu, on->stream) != NULL;
    if (!in_primary || (!is_legacy_stream(on->stream) && check_not_capturing(on->stream, NULL)))
        return stream_check(on, error);
    on->context = on->gpu->context;
    on->needs_context = false;
    return 0;
}

/* Records `event` on the GPU's relay stream, behind `awaited`, which may be of any context. */
static int record_on_relay(struct gpu *gpu, CUevent awaited, CUevent event,
                           struct muster_error *error)
{
    if (!gpu->relay)
        TRY(DRIVER_CALL(error, StreamCreate, &gpu->relay, CU_STREAM_NON_BLOCKING));
    TRY(DRIVER_CALL(error, StreamWaitEvent, gpu->relay, awaited, 0));
    return DRIVER_CALL(error, EventRecord, event, gpu->relay);
}

/* Records `own`, an event of the stream's context, on the stream, and has `event` follow it. */
static int relay_event(const struct gpu_stream *on, CUevent own, CUevent event,
                       struct muster_error *error)
{
    TRY(DRIVER_CALL(error, EventRecord, own, on->stream));
    TRY(DRIVER_CALL(error, CtxPushCurrent, on->gpu->context));
    int status = record_on_relay(on->gpu, own, event, error);
    driver_pop_context();
    return status;
}

int stream_record(const struct gpu_stream *on, CUevent event, struct muster_error *error)
{
    if (on->context == on->gpu->context)
        return DRIVER_CALL(error, EventRecord, event, on->stream);
    /* Nothing is kept in another context, since the caller may destroy that at any time. */
    CUevent own;
    TRY(DRIVER_CALL(error, EventCreate, &own, CU_EVENT_DISABLE_TIMING));
    int status = relay_event(on, own, event, error);
    driver.EventDestroy(own);
    return status;
}
