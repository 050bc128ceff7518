/* What muster_stats says of the GPUs' paths. */
#include "worker/cuda/gpu.h"

const char *path_name(enum path path)
{
    static const char *const names[] = {"dmabuf", "peermem", "pinned", "pageable"};
    return names[path];
}

/* The path that the GPU's next push takes. */
static enum path path_of(const struct staging *staging, const struct gpu *gpu)
{
    if (gpu->path.was_found && gpu->path.is_readable)
        return gpu->ring.dma_buf >= 0 ? PATH_DMABUF : PATH_PEERMEM;
    return staging->pinned_by ? PATH_PINNED : PATH_PAGEABLE;
}

/* Writes why the GPU does not take a better path: what its search found, and what has happened
 * since. */
static void write_gpu_notes(const struct staging *staging, const struct gpu *gpu,
                            struct buffer *out)
{
    const struct gpu_path *path = &gpu->path;
    buffer_append(out, path->search_notes.data, path->search_notes.size);
    if (path->was_found && !path->is_readable) {
        buffer_separate(out, "; ");
        buffer_printf(out, "GPUDirect, since the link changed: %s", path->why.message);
    }
    if (path_of(staging, gpu) == PATH_PAGEABLE && staging->pin_failure.code) {
        buffer_separate(out, "; ");
        buffer_printf(out, "%s: %s", path_name(PATH_PINNED), staging->pin_failure.message);
    }
}

void notes_update(struct staging *staging)
{
    buffer_free(&staging->notes);
    for (size_t i = 0; i < staging->gpu_count; i++) {
        struct buffer own = {0};
        write_gpu_notes(staging, staging->gpus[i], &own);
        if (own.size) {
            buffer_separate(&staging->notes, "\n");
            buffer_printf(&staging->notes, "GPU %d: %s", staging->gpus[i]->ordinal,
                          buffer_text(&own));
        }
        buffer_free(&own);
    }
    buffer_text(&staging->notes); /* ends it in NUL now, so that a reader need not write to it */
}

void staging_describe(const struct staging *staging, struct gpu_report *report)
{
    if (staging->notes.size && !staging->notes.failed)
        report->notes = (const char *)staging->notes.data;
    enum path worst = PATH_DMABUF;
    for (size_t i = 0; i < staging->gpu_count; i++) {
        const struct gpu *gpu = staging->gpus[i];
        if (!gpu->path.was_searched || gpu->path.refusal.code)
            continue;
        enum path path = path_of(staging, gpu);
        worst = MAX(worst, path);
        report->path = path_name(worst);
        if (path <= PATH_PEERMEM && (!report->ring_size || gpu->ring.size < report->ring_size))
            report->ring_size = gpu->ring.size;
    }
}
