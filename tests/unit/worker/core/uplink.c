/* When a worker gives up on its link. The test plays the aggregator and the clock. */
#include "worker/core/uplink.h"
#include "common/transport/set.h"
#include "tests/support/c/expect.h"

enum { LEASE_MS = 3000, TICK_MS = 100 };

static struct ring ring = {.size = MIN_RING_BYTES};
static struct channel channel = {&(struct stream){.fd = -1}};
static struct uplink uplink;
static int64_t now;
static bool is_link_full;
static const struct transport transport;

/* The test transport's `dial`, which always succeeds. */
static int dial_at_once(const struct link_params *params, struct link **out,
                        struct muster_error *unused)
{
    (void)params, (void)unused;
    static struct link link = {&transport, .fd = -1};
    *out = &link;
    return 0;
}

/* The test transport's `progress`, which has nothing to do. */
static int progress_without_events(struct link *link, struct muster_error *unused)
{
    (void)link, (void)unused;
    return 0;
}

/* The test transport's `send`: takes the first segment unless it is full, and delivers nothing. */
static int send_and_discard(struct link *link, const struct segment *segments, size_t count,
                            size_t *taken, struct muster_error *unused)
{
    (void)link, (void)count, (void)unused;
    *taken = is_link_full ? 0 : segments->size;
    return 0;
}

/* The test transport's `close`. Its one link is static. */
static void close_link(struct link *link)
{
    (void)link;
}

static const struct transport transport = {"only", .dial = dial_at_once,
                                           .progress = progress_without_events,
                                           .send = send_and_discard, .close = close_link};

static int find_test_transport(const char *name, const struct transport **out,
                               struct muster_error *unused)
{
    (void)name, (void)unused;
    *out = &transport;
    return 0;
}

/* Sets up the uplink with candidates that all stand for the test transport. */
static void make_uplink(const char *const *candidates, int64_t connect_timeout_ms)
{
    static uint8_t bytes[MIN_RING_BYTES];
    ring.bytes = bytes;
    uplink = (struct uplink){.ring = &ring,
                             .choice = {candidates, find_test_transport, .lease_ms = LEASE_MS,
                                        .connect_by = connect_timeout_ms},
                             .channel = &channel};
}

/* Sets up the uplink with one candidate, and lets it ask for a link. */
static void start_uplink(int64_t connect_timeout_ms)
{
    static const char *const candidates[] = {"only", NULL};
    make_uplink(candidates, connect_timeout_ms);
    OK(uplink_step(&uplink, now, &error));
}

/* Advances the clock by that long, and steps the uplink at each tick. Returns its first failure. */
static int pass_time(int64_t duration_ms)
{
    for (int64_t end = now + duration_ms; now < end;)
        TRY(uplink_step(&uplink, now += TICK_MS, &error));
    return 0;
}

/* Gives the uplink a message of that type about its current attempt at a link. */
static void send_from_aggregator(uint32_t type)
{
    struct buffer bytes = {0};
    struct codec writer = codec_writer(&bytes);
    link_message_codec(&writer, &(struct link_message){uplink.attempt, "it was cut"});
    struct message message = {.type = type, .body = codec_reader(bytes.data, bytes.size)};
    OK(uplink_on_message(&uplink, &message, now, &error));
    buffer_free(&bytes);
}

/* Offers and confirms the link that the uplink has asked for. */
static void grant_link(void)
{
    send_from_aggregator(MESSAGE_OFFER);
    send_from_aggregator(MESSAGE_LINKED);
    EQUAL(uplink.state, UPLINK_UP);
}

/* Tells the uplink of a login to an aggregator that withholds that set of transports. */
static void welcome(uint32_t withheld)
{
    uplink_on_welcome(
        &uplink, &(struct welcome){.lease_ms = LEASE_MS, .withheld_transports = withheld}, now);
}

Test(uplink, the_first_link_is_tried_for_the_whole_connect_timeout)
{
    start_uplink(60000);
    OK(pass_time(55000));
    grant_link();
}

Test(uplink, a_transport_that_always_needs_15_seconds_comes_up_at_the_second_try)
{
    start_uplink(60000);
    OK(pass_time(10000));
    EQUAL(uplink.attempt, 2);
    OK(pass_time(15000));
    EQUAL(uplink.attempt, 2);
    grant_link();
}

Test(uplink, the_first_link_is_given_up_at_the_connect_timeout)
{
    start_uplink(4000);
    OK(pass_time(3900));
    FAILS(pass_time(200), MUSTER_E_UNSUPPORTED, "only: the link timed out");
}

Test(uplink, a_slow_login_takes_no_time_from_the_link_that_was_asked_for_with_it)
{
    make_uplink((const char *const[]){"local", "tcp", NULL}, 60000);
    uplink_ask_early(&uplink, now);
    now += 9000;
    welcome(0);
    OK(pass_time(9000));
    grant_link();
    EQUAL(uplink.attempt, 1);
    SAME_TEXT(choice_notes(&uplink.choice), "");
}

Test(uplink, an_early_request_is_dropped_if_its_transport_is_not_on_offer)
{
    make_uplink((const char *const[]){"local", "tcp", NULL}, 60000);
    uplink_ask_early(&uplink, now);
    EQUAL(uplink.state, UPLINK_ASKED);
    welcome(transport_bit("local"));
    send_from_aggregator(MESSAGE_UNLINKED);
    OK(pass_time(TICK_MS));
    grant_link();
    SAME_TEXT(choice_notes(&uplink.choice), "local: not on offer");
}

Test(uplink, a_module_is_not_loaded_before_the_login)
{
    make_uplink((const char *const[]){"ucx", NULL}, 60000);
    uplink_ask_early(&uplink, now);
    EQUAL(uplink.state, UPLINK_DOWN);
    TRUE(!choice_transport(&uplink.choice));
}

/* Grants each link and then cuts it, until three leases have passed or the uplink fails. */
static int cut_links_for_three_leases(void)
{
    for (grant_link(); now < 3 * LEASE_MS; grant_link()) {
        send_from_aggregator(MESSAGE_UNLINKED);
        TRY(pass_time(3 * TICK_MS));
    }
    return 0;
}

Test(uplink, an_idle_link_may_be_cut_any_number_of_times)
{
    start_uplink(60000);
    OK(cut_links_for_three_leases());
}

Test(uplink, links_that_never_carry_what_is_waiting_are_given_up_after_a_lease)
{
    start_uplink(60000);
    atomic_store(&ring.head, 100);
    FAILS(cut_links_for_three_leases(), MUSTER_E_DISCONNECTED, "it was cut");
}

/* Brings up a link as the first of `candidates`, which the aggregator then stops offering, along
 * with those in `withheld`. Lets two leases pass. */
static int withdraw_first(const char *const *candidates, uint32_t withheld)
{
    uplink.choice.names = candidates;
    grant_link();
    uplink_close(&uplink);
    welcome(transport_bit(candidates[0]) | withheld);
    return pass_time(2 * (int64_t)LEASE_MS);
}

static const char *const verbs_or_tcp[] = {"verbs", "tcp", NULL};

Test(uplink, a_withdrawn_transport_is_not_replaced_by_one_that_the_worker_does_not_allow)
{
    static const char *const only_verbs[] = {"verbs", NULL};
    start_uplink(60000);
    FAILS(withdraw_first(only_verbs, 0), MUSTER_E_DISCONNECTED,
          "verbs: the aggregator no longer offers it; name it in --transports");
}

Test(uplink, a_withdrawn_transport_is_not_replaced_by_one_that_is_not_on_offer)
{
    start_uplink(60000);
    FAILS(withdraw_first(verbs_or_tcp, transport_bit("tcp")), MUSTER_E_DISCONNECTED,
          "verbs: the aggregator no longer offers it");
}

Test(uplink, a_withdrawn_transport_is_not_replaced_by_tcp_if_gpudirect_is_required)
{
    start_uplink(60000);
    uplink.choice.needs_gpu_reads = true;
    FAILS(withdraw_first(verbs_or_tcp, 0), MUSTER_E_DISCONNECTED,
          "verbs: the aggregator no longer offers it; name it in --transports. "
          "MUSTER_GPUDIRECT=require rules out");
}

/* Lets a tick pass, in which the aggregator answers a heartbeat and grants any link. */
static int pass_tick_with_nothing_stored(void)
{
    if (uplink.state == UPLINK_ASKED)
        grant_link();
    struct buffer bytes = {0};
    struct codec writer = codec_writer(&bytes);
    ack_codec(&writer, &(struct ack){0});
    struct message message = {.type = MESSAGE_ACK, .body = codec_reader(bytes.data, bytes.size)};
    OK(uplink_on_message(&uplink, &message, now, &error));
    buffer_free(&bytes);
    return pass_time(TICK_MS);
}

Test(uplink, links_that_take_no_byte_are_replaced_and_then_given_up)
{
    start_uplink(60000);
    is_link_full = true;
    atomic_store(&ring.head, 100);
    int status = 0;
    while (status == 0 && now < 3 * LEASE_MS)
        status = pass_tick_with_nothing_stored();
    FAILS(status, MUSTER_E_DISCONNECTED, "the link timed out");
    TRUE(uplink.links > 1);
}
