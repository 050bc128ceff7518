/* Peers that do not keep to the protocol. Each test also runs a well-behaved rank alongside. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include "common/columns/batch.h"
#include "common/net/sockets.h"
#include "common/wire/channel.h"
#include "tests/e2e/cases.h"

/* Starts a connection to the aggregator with the token of that job, and sends nothing. */
static void connect_as(struct channel *channel, const char *job)
{
    struct sockets sockets;
    struct token token;
    struct stream *stream;
    OK(sockets_init(&sockets, server.address, "the address", &error));
    OK(token_parse(token_for(job), &token, &error));
    OK(sockets_connect(&sockets, 0, &token, &stream, &error));
    channel_open(channel, stream, MAX_REPLY_BYTES);
}

static void connect_raw(struct channel *channel)
{
    connect_as(channel, "stranger");
}

/* Reads and drops messages until one of that type comes. */
static struct message await_message(struct channel *channel, uint32_t type)
{
    for (;;) {
        struct message message;
        OK(channel_flush(channel, &error));
        OK(channel_receive(channel, &message, &error));
        if (message.type == type)
            return message;
        struct pollfd ready = {channel_descriptor(channel), channel_events(channel)};
        if (!message.type)
            EQUAL(poll(&ready, 1, DEADLINE_MS), 1);
    }
}

/* Waits for a failure in a message of that type, copies it to `error`, and returns its code. */
static int await_failure(struct channel *channel, uint32_t type)
{
    struct message message = await_message(channel, type);
    struct failure failure;
    failure_codec(&message.body, &failure);
    error_set(&error, failure.code, "%s", failure.message);
    return failure.code;
}

static void send_raw(struct channel *channel, const void *bytes, size_t size)
{
    buffer_append(&channel->outbox, bytes, size);
    struct message none;
    AWAIT((channel->stream->token || channel_receive(channel, &none, &error) == 0) &&
          channel_flush(channel, &error) == 0 && channel_backlog(channel) == 0);
}

/* Logs in to a job of its own, opens handle 1, and returns the ticket of a tcp link. */
static struct nonce log_in_for_ticket(struct channel *control)
{
    static uint8_t logins;
    struct hello hello = {.session = {{++logins}}, .world_size = 1};
    connect_raw(control);
    struct codec body = channel_begin(control, MESSAGE_HELLO, 0);
    hello_codec(&body, &hello);
    channel_end(control);
    body = channel_begin(control, REQUEST_OPEN, 1);
    open_request_codec(&body, &(struct open_request){1, "val", .expected_rows = -1, .ranks = 1,
                                                     .join_timeout_ms = DEADLINE_MS});
    channel_end(control);
    struct link_message link = {1, "tcp"};
    body = channel_begin(control, MESSAGE_LINK, 0);
    link_message_codec(&body, &link);
    channel_end(control);

    struct message offer = await_message(control, MESSAGE_OFFER);
    link_message_codec(&offer.body, &link);
    return link.ticket;
}

/* Opens a data connection with the token of that job, and shows the ticket on it. */
static void join_as(struct channel *data, const char *job, struct nonce ticket)
{
    connect_as(data, job);
    channel_post(data, MESSAGE_JOIN, 0, &ticket, sizeof ticket);
    send_raw(data, NULL, 0);
}

/* Logs in to a job of its own, opens handle 1, and sets up a tcp link. */
static void log_in_and_link(struct channel *control, struct channel *data)
{
    join_as(data, "stranger", log_in_for_ticket(control));
    await_message(control, MESSAGE_LINKED);
}

/* Pushes some of the sample rows through libworker, before the bad peer acts. */
static muster_dataset *begin_good_rank(muster_worker **worker)
{
    *worker = connect_rank(0, 1);
    muster_dataset *dataset = open_on(*worker, "val", MUSTER_OPEN_OPTIONS(AUROC));
    push_sample_rows(dataset, 0, 2, true);
    return dataset;
}

/* Pushes the other sample rows, and checks that the bad peer did no harm. */
static void finish_good_rank(muster_worker *worker, muster_dataset *dataset)
{
    push_sample_rows(dataset, 2, 3, true);
    finish_ranks(&dataset, 1);
    EXACTLY(metric(await_result(dataset), "m"), SAMPLE_AUROC);
    EQUAL(stats_of(worker).reconnects, 0);
}

SERVED(bad_peers, a_malformed_frame_ends_only_its_own_session, LONG_LEASE)
{
    muster_worker *worker;
    muster_dataset *honest = begin_good_rank(&worker);
    const struct {
        struct frame_header header;
        const char *words;
    } wrong[] = {
        {{9, 8, 0, 8, 1}, "bad header"},
        {{FRAME_BEGINS_PUSH, MAX_FRAME_BYTES + 1, 0, GIB, 1}, "bad header"},
        {{FRAME_BEGINS_PUSH, 16, 0, 8, 1}, "bad header"},
        {{FRAME_BEGINS_PUSH, 8, 40, 8, 1}, "it is for position 40"},
        {{FRAME_BEGINS_PUSH, 8, 0, 8, 2}, "handle 2 is no open dataset"},
        {{FRAME_BEGINS_PUSH, 8, 0, MAX_PUSH_BYTES + 1, 1}, "a push of 17179869185 bytes"},
        {{0, 8, 0, 8, 1}, "it continues no push"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        struct channel control;
        struct channel data;
        log_in_and_link(&control, &data);
        send_raw(&data, &wrong[i].header, sizeof wrong[i].header);
        FAILS(await_failure(&control, MESSAGE_FATAL), MUSTER_E_PROTOCOL, wrong[i].words);
        channel_close(&control);
        channel_close(&data);
    }
    finish_good_rank(worker, honest);
}

SERVED(bad_peers, a_ticket_is_void_under_another_jobs_token_and_stays_good_for_its_own, LONG_LEASE)
{
    struct channel control;
    struct channel data;
    struct message none;
    struct nonce ticket = log_in_for_ticket(&control);
    join_as(&data, "another", ticket);
    AWAIT(channel_receive(&data, &none, &error) == MUSTER_E_DISCONNECTED);
    channel_close(&data);
    join_as(&data, "stranger", ticket);
    await_message(&control, MESSAGE_LINKED);
    channel_close(&control);
    channel_close(&data);
}

static size_t size_of_hello(struct hello *hello)
{
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    hello_codec(&codec, hello);
    size_t size = body.size;
    buffer_free(&body);
    return size;
}

SERVED(bad_peers, a_login_and_a_request_may_reach_their_sizes_but_not_pass_them, LONG_LEASE)
{
    struct channel control;
    struct channel data;
    for (size_t extra = 0; extra < 2; extra++) {
        static char host[MAX_LOGIN_BYTES];
        struct hello hello = {.rank = 1, .world_size = 1};
        memset(host, 'h', MAX_LOGIN_BYTES + extra - size_of_hello(&hello));
        hello.host = host;
        connect_raw(&control);
        struct codec body = channel_begin(&control, MESSAGE_HELLO, 0);
        hello_codec(&body, &hello);
        channel_end(&control);
        FAILS(await_failure(&control, MESSAGE_FATAL), extra ? MUSTER_E_PROTOCOL : MUSTER_E_INVALID,
              extra ? "the limit is 4096" : "rank 1 of 1");
        channel_close(&control);
    }
    log_in_and_link(&control, &data);
    channel_begin(&control, REQUEST_ATTACH, 2);
    buffer_append_zeros(&control.outbox, MAX_REQUEST_BYTES);
    channel_end(&control);
    EQUAL(await_message(&control, MESSAGE_FAILED).request, 2);
    /* Its bytes were taken, but most are left over after its members. */
    FAILS(await_failure(&control, MESSAGE_FATAL), MUSTER_E_PROTOCOL,
          "malformed message of type 65");
    channel_close(&control);
    channel_close(&data);
    log_in_and_link(&control, &data);
    struct message_header past = {REQUEST_ATTACH, 3, MAX_REQUEST_BYTES + 1};
    send_raw(&control, &past, sizeof past);
    FAILS(await_failure(&control, MESSAGE_FATAL), MUSTER_E_PROTOCOL, "the limit is 134217728");
    channel_close(&control);
    channel_close(&data);
}

SERVED(bad_peers, a_malformed_batch_or_an_unknown_request_is_refused, LONG_LEASE)
{
    muster_worker *worker;
    muster_dataset *honest = begin_good_rank(&worker);
    struct channel control;
    struct channel data;
    log_in_and_link(&control, &data);
    const struct {
        struct frame_header frame;
        struct batch_header batch;
    } truncated = {{FRAME_BEGINS_PUSH, 8, 0, 8, 1}, {1000, 1}};
    send_raw(&data, &truncated, sizeof truncated);
    FAILS(await_failure(&control, MESSAGE_REFUSED), MUSTER_E_PROTOCOL, "malformed batch");
    channel_post(&control, 999, 7, NULL, 0);
    FAILS(await_failure(&control, MESSAGE_FATAL), MUSTER_E_PROTOCOL,
          "malformed message of type 999");
    channel_close(&control);
    channel_close(&data);
    log_in_and_link(&control, &data);
    channel_post(&control, REQUEST_OPEN, 8, "short", 5);
    FAILS(await_failure(&control, MESSAGE_FATAL), MUSTER_E_PROTOCOL, "malformed message");
    channel_close(&control);
    channel_close(&data);
    finish_good_rank(worker, honest);
}

SERVED(bad_peers, a_later_protocol_is_refused_whatever_follows_its_greeting, LONG_LEASE)
{
    const uint32_t types[] = {MESSAGE_HELLO, MESSAGE_ADMIN_QUERY};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        struct channel control;
        connect_raw(&control);
        struct codec body = channel_begin(&control, types[i], 0);
        login_greeting_codec(
            &body, &(struct login_greeting){PROTOCOL_MAGIC, PROTOCOL_NUMBER + 1, "7.8.9"});
        channel_end(&control);
        FAILS(await_failure(&control, MESSAGE_FATAL), MUSTER_E_UNSUPPORTED,
              "the client is Muster 7.8.9 and the aggregator is Muster " MUSTER_VERSION);
        channel_close(&control);
    }
}

SERVED(bad_peers, what_is_not_a_login_is_turned_away, LONG_LEASE)
{
    muster_worker *worker;
    muster_dataset *honest = begin_good_rank(&worker);
    struct channel idle;
    struct channel browser;
    connect_raw(&idle);
    connect_raw(&browser);
    const char request[] = "GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
    send_raw(&browser, request, sizeof request - 1);
    FAILS(await_failure(&browser, MESSAGE_FATAL), MUSTER_E_PROTOCOL, "may not be Muster");
    finish_good_rank(worker, honest);
    channel_close(&browser);
    channel_close(&idle);
}

/* Small segments keep both kernels' buffers small, so the answer takes many writes. */
SERVED(bad_peers, an_admin_query_over_a_narrow_path_gets_its_whole_answer, LONG_LEASE)
{
    static int64_t values[MAX_PAGE_ITEMS][32];
    memset(values, 1, sizeof values);
    muster_dataset *dataset = open_on(connect_rank(0, 1), "val", NULL);
    PUSH(dataset, MAX_PAGE_ITEMS,
         COLUMN("x", MUSTER_I64, values, .ndim = 1, .shape = VALUES(int64_t, 32)));
    finish_ranks(&dataset, 1);
    await_result(dataset);

    struct sockets sockets;
    struct token token;
    struct stream *stream;
    OK(sockets_init(&sockets, server.address, "the address", &error));
    OK(token_parse(server.token, &token, &error));
    const struct address *address = sockets.addresses;
    int fd = socket(address->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK, 0);
    EQUAL(setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &(int){500}, sizeof(int)), 0);
    EQUAL(setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){4096}, sizeof(int)), 0);
    TRUE(connect(fd, (const struct sockaddr *)&address->storage, address->size) == 0 ||
         errno == EINPROGRESS);
    OK(tls_connect(fd, &token, &stream, &error));
    struct channel channel;
    channel_open(&channel, stream, MAX_REPLY_BYTES);
    struct codec body = channel_begin(&channel, MESSAGE_ADMIN_QUERY, 0);
    admin_query_codec(&body, &(struct admin_query){"/api/v1/rows?name=val&limit=1000"});
    channel_end(&channel);

    struct message reply = await_message(&channel, MESSAGE_REPLY);
    struct admin_answer answer;
    admin_answer_codec(&reply.body, &answer);
    OK(message_check(&reply, &error));
    EQUAL(answer.status, STATUS_OK);
    TRUE(strlen(answer.json) > 150 * KIB);
    channel_close(&channel);
}

/* Its room is in a file, so it costs nothing until its bytes come. */
SERVED_WITH(bad_peers, a_push_of_the_largest_size_may_begin, "--memory", "16m")
{
    struct channel control;
    struct channel data;
    log_in_and_link(&control, &data);
    struct frame_header header = {FRAME_BEGINS_PUSH, 8, 0, MAX_PUSH_BYTES, 1};
    send_raw(&data, &header, sizeof header);
    send_raw(&data, "8 bytes", 8);
    await_message(&control, MESSAGE_ACK);
    struct codec body = channel_begin(&control, REQUEST_FLUSH, 2);
    handle_request_codec(&body, &(struct handle_request){1});
    channel_end(&control);
    await_message(&control, MESSAGE_REPLY);
    channel_close(&control);
    channel_close(&data);
}

SERVED(bad_peers, a_worker_may_hold_so_many_handles, LONG_LEASE)
{
    struct channel control;
    struct channel data;
    log_in_and_link(&control, &data);
    for (uint32_t handle = 2; handle <= MAX_HANDLES + 1; handle++) {
        struct codec body = channel_begin(&control, REQUEST_ATTACH, handle);
        attach_request_codec(&body, &(struct attach_request){handle, "val"});
        channel_end(&control);
    }
    EQUAL(await_message(&control, MESSAGE_FAILED).request, MAX_HANDLES + 1);
    channel_close(&control);
    channel_close(&data);
}

SERVED_WITH(bad_peers, a_transport_that_is_not_on_offer_is_refused_whatever_a_worker_asks,
            "--transports", "tcp")
{
    struct channel control;
    struct channel data;
    log_in_and_link(&control, &data);
    const char *const names[] = {"local", "verbs", "ucx", "UCX"};
    for (uint32_t i = 0; i < COUNT_OF(names); i++) {
        struct link_message link = {i + 2, names[i]};
        struct codec body = channel_begin(&control, MESSAGE_LINK, 0);
        link_message_codec(&body, &link);
        channel_end(&control);
        struct message answer = await_message(&control, MESSAGE_UNLINKED);
        link_message_codec(&answer.body, &link);
        SAME_TEXT(link.text, "it is not on offer");
    }
    channel_close(&control);
    channel_close(&data);
}

SERVED_WITH(bad_peers, ports_that_are_not_on_offer_are_neither_listed_nor_linked, "--transports",
            "tcp")
{
    struct channel control;
    struct channel data;
    log_in_and_link(&control, &data);
    channel_post(&control, REQUEST_PORTS, 7, NULL, 0);
    struct message answer = await_message(&control, MESSAGE_REPLY);
    EQUAL(answer.request, 7);
    struct port_list list;
    port_list_codec(&answer.body, &list);
    EQUAL(list.count, 0);
    SAME_TEXT(list.problem, "it is not on offer");

    struct link_message link = {2, "tcp", .nic = "mlx5_0", .port = 1};
    struct codec body = channel_begin(&control, MESSAGE_LINK, 0);
    link_message_codec(&body, &link);
    channel_end(&control);
    answer = await_message(&control, MESSAGE_UNLINKED);
    link_message_codec(&answer.body, &link);
    SAME_TEXT(link.text, "tcp has no ports");
    channel_close(&control);
    channel_close(&data);
}

SERVED(bad_peers, a_link_gets_one_line_of_the_log_for_its_failover, LONG_LEASE)
{
    struct channel control;
    struct channel data;
    log_in_and_link(&control, &data);
    const char *texts[] = {"from verbs to tcp: a\nforged line", "a second time"};
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        struct codec body = channel_begin(&control, MESSAGE_FAILOVER, 0);
        codec_text(&body, &texts[i]);
        channel_end(&control);
    }
    channel_post(&control, REQUEST_PORTS, 7, NULL, 0);
    await_message(&control, MESSAGE_REPLY);
    AWAIT(log_has("failed over from verbs to tcp: a\\x0Aforged line\n"));
    TRUE(!log_has("a second time"));
    channel_close(&control);
    channel_close(&data);
}
