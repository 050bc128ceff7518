/* Both ends of a TLS stream, on a pair of sockets, stepped by hand. */
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "common/net/tls.h"
#include "tests/support/c/expect.h"

enum { HANDSHAKE_ROUNDS = 3 };

static struct keyring keyring;
static struct token token;
static struct stream *client;
static struct stream *aggregator;
static size_t count;

static void make_token(void)
{
    static const struct secrets secrets = {1, {{"the secret of this test"}}};
    char text[MAX_TOKEN_BYTES + 1];
    OK(keyring_set(&keyring, &secrets, &error));
    OK(token_derive(&secrets.list[0], "job", text, &error));
    OK(token_parse(text, &token, &error));
}

static void make_ends(void)
{
    int sockets[2];
    EQUAL(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    EQUAL(setsockopt(sockets[0], SOL_SOCKET, SO_SNDBUF, &(int){8 * KIB}, sizeof(int)), 0);
    OK(tls_connect(sockets[0], &token, &client, &error));
    OK(tls_accept(sockets[1], &keyring, &aggregator, &error));
}

static int try_read(struct stream *stream, void *bytes, size_t size)
{
    return stream->operations->read(stream, bytes, size, &count, &error);
}

static int try_write(struct stream *stream, const void *bytes, size_t size)
{
    return stream->operations->write(stream, bytes, size, &count, &error);
}

/* Reads, as a caller must for the handshake to go on. */
static int step(struct stream *stream)
{
    return try_read(stream, &(char){0}, 1);
}

static void shake_hands(void)
{
    make_token();
    make_ends();
    for (int i = 0; i < HANDSHAKE_ROUNDS; i++) {
        OK(step(client));
        OK(step(aggregator));
    }
    TRUE(client->token && aggregator->token);
}

Test(tls, neither_end_trusts_or_writes_before_the_other_has_proved_the_key)
{
    make_token();
    make_ends();
    EQUAL(stream_events(client, POLLIN), POLLIN | POLLOUT);
    OK(step(client));
    OK(try_write(client, "early", 5));
    TRUE(count == 0 && !client->token);
    EQUAL(stream_events(client, POLLIN | POLLOUT), POLLIN); /* or its thread would spin */

    OK(step(aggregator)); /* what it has so far could be a replay */
    OK(try_write(aggregator, "early", 5));
    TRUE(count == 0 && !aggregator->token);

    OK(step(client));
    EQUAL(stream_events(client, POLLIN), POLLIN | POLLOUT);
    OK(try_write(client, "!", 1));
    OK(step(aggregator));
    EQUAL(count, 1);
    SAME_TEXT(aggregator->token->claims.job, "job");
}

Test(tls, a_write_goes_on_from_any_address_with_any_size)
{
    static uint8_t sent[MIB], copies[2][MIB], received[MIB];
    for (size_t i = 0; i < sizeof sent; i++)
        sent[i] = copies[0][i] = copies[1][i] = (uint8_t)scramble(i);
    shake_hands();
    size_t written = 0;
    size_t arrived = 0;
    size_t blocked = 0;
    for (uint64_t round = 0; written < sizeof sent || arrived < sizeof sent; round++) {
        TRUE(round < 1000000);
        size_t size = 1 + scramble(round) % (round % 3 ? 100 : 300 * KIB);
        size = MIN(size, sizeof sent - written);
        OK(try_write(client, copies[round % 2] + written, size));
        TRUE(count <= size);
        blocked += size && !count;
        written += count;
        size = 1 + scramble(~round) % (20 * KIB);
        if (arrived < sizeof sent) {
            OK(try_read(aggregator, received + arrived, MIN(size, sizeof sent - arrived)));
            arrived += count;
        }
    }
    TRUE(blocked > 0);
    EQUAL(memcmp(sent, received, sizeof sent), 0);
    OK(step(aggregator));
    EQUAL(count, 0);
}

Test(tls, a_long_stream_changes_its_key_and_loses_nothing)
{
    enum { ONE_BYTE_RECORD = 23, KEY_UPDATE_RECORD = 27 };
    shake_hands();
    int updates = 0;
    for (uint32_t i = 0; i < 70000; i++) {
        uint8_t bytes[64] = {(uint8_t)i};
        int failed = try_write(client, bytes, 1);
        ssize_t size = recv(aggregator->fd, bytes, sizeof bytes, MSG_PEEK);
        updates += size == ONE_BYTE_RECORD + KEY_UPDATE_RECORD;
        failed |= try_read(aggregator, bytes, sizeof bytes);
        if (failed || count != 1 || bytes[0] != (uint8_t)i)
            fail_test(HERE, "byte %u did not arrive: %s", i, error.message);
    }
    EQUAL(updates, 1);
}

Test(tls, what_a_write_counted_arrives_though_the_writer_closes_at_once)
{
    static uint8_t bytes[MIB];
    shake_hands();
    size_t written = 0;
    do {
        OK(try_write(client, bytes, 1000));
        written += count;
    } while (count);
    stream_close(client);
    size_t arrived = 0;
    while (try_read(aggregator, bytes, 7) == 0)
        arrived += count;
    TRUE(written > 0);
    EQUAL(arrived, written);
    EQUAL(error.code, MUSTER_E_DISCONNECTED);
}

Test(tls, a_write_to_a_closed_peer_fails_with_no_signal)
{
    signal(SIGPIPE, SIG_DFL);
    shake_hands();
    stream_close(aggregator);
    FAILS(try_write(client, "late", 4), MUSTER_E_DISCONNECTED, "pipe");
}

Test(tls, a_refused_client_gets_the_alert_and_nothing_that_is_written_later)
{
    make_token();
    token.key[0] ^= 1;
    make_ends();
    OK(step(client));
    FAILS(step(aggregator), MUSTER_E_DENIED, "the token is wrong");
    OK(try_write(aggregator, "private", 7));
    uint8_t bytes[64];
    EQUAL(recv(client->fd, bytes, sizeof bytes, MSG_PEEK), 7); /* a record's 5 bytes, and 2 */
    EQUAL(bytes[0], 21);
    FAILS(step(client), MUSTER_E_DENIED, "the token is wrong");
    TRUE(!client->token && !aggregator->token);
}
