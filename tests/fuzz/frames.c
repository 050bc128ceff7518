/* Whatever a worker that has logged in could send, on its link and its control connection. */
#include <stdlib.h>

#include "common/compute/budget.h"
#include "tests/fuzz/input.h"

enum action {
    RAW_CONTROL,
    MESSAGE,    /* of type `detail` */
    RAW_STREAM, /* frames and their headers */
    PUSH,       /* a batch in one frame, for handle `detail` */
    RECONNECT,  /* as process `detail` */
    RESTART,
    PAUSE,
    ACTIONS
};

static void push(const struct piece *piece)
{
    const struct session *session = rig.connection.session;
    struct frame_header header = {FRAME_BEGINS_PUSH, (uint32_t)piece->size,
                                  session ? session->stored : 0, piece->size, piece->detail};
    rig_stream(&header, sizeof header);
    rig_stream(piece->bytes, piece->size);
}

/* A journal that the aggregator wrote itself is never damaged, whatever it was sent. */
static void restart(bool durable)
{
    rig_stop();
    if (rig_start(durable, NULL) != 0)
        abort();
    for (const struct job *job = rig.aggregator.registry.jobs; job; job = job->next)
        for (const struct dataset_entry *at = job->datasets; at; at = entry_next(at, LIST_ALL))
            if (at->dataset.rows.damage)
                abort();
}

static void act(const struct piece *piece, bool durable)
{
    enum action action = piece->kind % ACTIONS;
    if (action == RAW_CONTROL)
        rig_send_raw(piece->bytes, piece->size);
    else if (action == MESSAGE)
        rig_send(piece->detail, piece->bytes, piece->size);
    else if (action == RAW_STREAM)
        rig_stream(piece->bytes, piece->size);
    else if (action == PUSH)
        push(piece);
    else if (action == PAUSE)
        rig.now += (int64_t)piece->detail * RIG_LEASE_MS / 100;
    if (action == RESTART)
        restart(durable);
    if (action == RESTART || action == RECONNECT)
        rig_connect(piece->detail, 0);
    rig_run();
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    /* A few bytes can repeat a row two billion times. The budget is what refuses that. */
    budget_set_limit(MIB);
    struct piece piece;
    if (!piece_next(&input, &size, &piece))
        return 0;
    bool durable = piece.kind % 2;
    rig.now = 0;
    memory_disk_init(&rig.disk, NULL);
    rig_start(durable, NULL);
    rig_connect(1, 0);
    rig_run();
    for (int count = 0; count < 64 && piece_next(&input, &size, &piece); count++)
        act(&piece, durable);
    rig_stop();
    memory_disk_free(&rig.disk);
    return 0;
}
