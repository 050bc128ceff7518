#include "tests/support/c/rig.h"

#include <stdlib.h>

#include "server/job/tick.h"
#include "server/recovery/recovery.h"

struct rig rig;

static void pipe_put(struct pipe *pipe, const void *bytes, size_t size)
{
    size = MIN(size, sizeof pipe->bytes - pipe->size);
    if (size)
        memcpy(pipe->bytes + pipe->size, bytes, size);
    pipe->size += size;
}

static int pipe_take(struct pipe *pipe, void *bytes, size_t size, size_t *count)
{
    *count = MIN(size, pipe->size - pipe->taken);
    memcpy(bytes, pipe->bytes + pipe->taken, *count);
    pipe->taken += *count;
    return 0;
}

static int read_control(struct stream *stream, void *bytes, size_t size, size_t *count,
                        struct muster_error *error)
{
    (void)stream, (void)error;
    return pipe_take(&rig.control, bytes, size, count);
}

static int write_control(struct stream *stream, const void *bytes, size_t size, size_t *count,
                         struct muster_error *error)
{
    (void)stream, (void)error;
    pipe_put(&rig.answers, bytes, size);
    *count = size;
    return 0;
}

static void close_control(struct stream *stream)
{
    (void)stream;
}

static const struct transport transport;

static int offer_link(const struct link_params *params, struct link **out,
                      struct muster_error *error)
{
    (void)params, (void)error;
    static struct link link = {&transport, .fd = -1, .established = true};
    *out = &link;
    return 0;
}

static int progress_link(struct link *link, struct muster_error *error)
{
    (void)link, (void)error;
    return 0;
}

static int read_link(struct link *link, void *bytes, size_t size, size_t *count,
                     struct muster_error *error)
{
    (void)link, (void)error;
    return pipe_take(&rig.stream, bytes, size, count);
}

static void close_link(struct link *link)
{
    (void)link;
}

static const struct transport transport = {.name = "rig",
                                           .offer = offer_link,
                                           .progress = progress_link,
                                           .receive = read_link,
                                           .close = close_link};

static int find_transport(const char *name, const struct transport **out,
                          struct muster_error *error)
{
    (void)name, (void)error;
    *out = &transport;
    return 0;
}

static int counted_bytes(void *out, size_t size, struct muster_error *error)
{
    (void)error;
    memset(out, (int)(rig.now % 255 + 1), size);
    return 0;
}

static void wake(struct waker *waker)
{
    (void)waker;
    rig.woken = true;
}

static struct waker waker = {wake};

int rig_start(bool durable, struct muster_error *error)
{
    journal_init(&rig.journal, &rig.disk.disk, SYNC_ALWAYS);
    rig.aggregator = (struct aggregator){
        .lease_ms = RIG_LEASE_MS,
        .policy = {.max_in_memory = 1, .job_bytes = 64 * MIB, .job_datasets = 16},
        .disk = &rig.disk.disk,
        .journal = durable ? &rig.journal : NULL,
        .pool = pool_new(0),
        .find_transport = find_transport,
        .random_bytes = counted_bytes,
        .ticker = &waker,
    };
    rig.connection = (struct connection){.state = CONNECTION_CLOSED};
    static const struct secrets secrets = {1, {{"the secret of the rig"}}};
    if (!rig.aggregator.pool || keyring_set(&rig.aggregator.keyring, &secrets, NULL) != 0 ||
        aggregator_init(&rig.aggregator, NULL) != 0 ||
        token_derive(&secrets.list[0], "default", rig.token, NULL) != 0)
        abort();
    rig.inside = true;
    int status = durable ? aggregator_recover(&rig.aggregator, ++rig.now, error) : 0;
    rig.inside = false;
    aggregator_begin_leases(&rig.aggregator, rig.now);
    return status;
}

void rig_stop(void)
{
    rig.disk.dead = true;
    connection_close(&rig.connection, rig.now);
    pool_free(rig.aggregator.pool);
    memory_disk_run_tasks(&rig.disk);
    aggregator_free(&rig.aggregator);
    memory_disk_run_tasks(&rig.disk);
    journal_free(&rig.journal);
    rig.disk.dead = false;
    if (rig.disk.in_use)
        abort();
}

void rig_send(uint32_t type, const void *body, size_t size)
{
    pipe_put(&rig.control, &(struct message_header){type, 1, size}, sizeof(struct message_header));
    pipe_put(&rig.control, body, size);
    pipe_put(&rig.control, &(uint64_t){0}, align8(size) - size);
}

void rig_send_raw(const void *bytes, size_t size)
{
    pipe_put(&rig.control, bytes, size);
}

void rig_send_buffer(uint32_t type, struct buffer *body)
{
    rig_send(type, body->data, body->size);
    buffer_free(body);
}

void rig_stream(const void *bytes, size_t size)
{
    pipe_put(&rig.stream, bytes, size);
}

void rig_connect(uint8_t process, uint64_t stored)
{
    connection_close(&rig.connection, rig.now);
    rig.control.size = rig.control.taken = rig.stream.size = rig.stream.taken = 0;
    rig.answers.size = rig.answers.taken = 0;
    static const struct stream_operations operations = {read_control, write_control,
                                                        .close = close_control};
    static struct token token;
    static struct stream stream = {&operations, -1, &token};
    if (token_parse(rig.token, &token, NULL) != 0)
        abort();
    connection_init(&rig.connection, &rig.aggregator, &stream, &waker, rig.now);

    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    /* One that has been acknowledged has been welcomed, by some aggregator or other. */
    hello_codec(&codec, &(struct hello){.session = {{process}},
                                        .process = {{process}},
                                        .aggregator = {{stored > 0}},
                                        .world_size = 1,
                                        .stored = stored});
    rig_send_buffer(MESSAGE_HELLO, &body);
    link_message_codec(&codec, &(struct link_message){.text = transport.name});
    rig_send_buffer(MESSAGE_LINK, &body);
}

void rig_run(void)
{
    rig.inside = true;
    do {
        rig.woken = false;
        if (rig.connection.state != CONNECTION_CLOSED &&
            connection_step(&rig.connection, rig.now) <= rig.now)
            rig.woken |= rig.connection.state == CONNECTION_ACTIVE;
        while (pool_run_one(rig.aggregator.pool) || memory_disk_run_tasks(&rig.disk))
            rig.woken = true;
        aggregator_tick(&rig.aggregator, rig.now);
    } while (rig.woken);
    rig.inside = false;
}

bool rig_receive(struct message *out)
{
    struct pipe *answers = &rig.answers;
    struct message_header header;
    size_t count;
    pipe_take(answers, &header, sizeof header, &count);
    if (count < sizeof header || align8(header.size) > answers->size - answers->taken)
        return false;
    *out = (struct message){header.type, header.request,
                            codec_reader(answers->bytes + answers->taken, header.size)};
    answers->taken += align8(header.size);
    return true;
}
