/* TLS 1.3 with a pre-shared key between two threads, on loopback, with none of Muster's code.
 *
 *     bare_tls COUNT
 *
 * "connect" answers with the seconds that COUNT connections take, one after another, each until
 * the server has sent a byte. "pass" answers with the seconds that COUNT writes of 1 MiB take,
 * until the server says that it has read them. */
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <sys/socket.h>

#include "tests/bench/programs/support.h"

enum {
    WRITE_BYTES = 1 << 20,
    SYSTEM_CALL_BYTES = 256 << 10, /* so that a call moves 16 records, and not one */
    KEY_BYTES = 32,
    TIMEOUT_SECONDS = 60,
};

/* One thread's part in a measurement. */
struct side {
    bool is_server;
    int64_t connections;
    int64_t writes; /* on each connection */
};

static SSL_CTX *context;
static int listener;
static struct sockaddr_in address = {.sin_family = AF_INET};
static uint8_t *buffers[2]; /* the client's and the server's */

static void require(bool condition, const char *what)
{
    if (!condition)
        die("cannot %s", what);
}

static unsigned give_server_key(SSL *ssl, const char *identity, unsigned char *key, unsigned room)
{
    (void)ssl, (void)identity, (void)room;
    memset(key, 1, KEY_BYTES);
    return KEY_BYTES;
}

static unsigned give_client_key(SSL *ssl, const char *hint, char *identity, unsigned identity_room,
                                unsigned char *key, unsigned room)
{
    snprintf(identity, identity_room, "bench");
    return give_server_key(ssl, hint, key, room);
}

static void set_timeouts(int fd)
{
    const struct timeval timeout = {TIMEOUT_SECONDS};
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
}

/* Accepts or makes a connection, and returns it once its handshake has ended. */
static SSL *open_connection(const struct side *side)
{
    int fd = side->is_server ? accept(listener, NULL, NULL) : socket(AF_INET, SOCK_STREAM, 0);
    set_timeouts(fd);
    require(side->is_server || connect(fd, (struct sockaddr *)&address, sizeof address) == 0,
            "connect");
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    SSL *ssl = SSL_new(context);
    BIO *output = BIO_new_socket(fd, BIO_NOCLOSE);
    if (side->writes && side->is_server) {
        SSL_set_default_read_buffer_len(ssl, SYSTEM_CALL_BYTES);
    } else if (side->writes) {
        output = BIO_push(BIO_new(BIO_f_buffer()), output);
        BIO_set_write_buffer_size(output, SYSTEM_CALL_BYTES);
    }
    SSL_set_bio(ssl, BIO_new_socket(fd, BIO_CLOSE), output);
    require((side->is_server ? SSL_accept(ssl) : SSL_connect(ssl)) == 1, "finish a handshake");
    return ssl;
}

static void send_all(SSL *ssl, int64_t writes)
{
    for (int64_t i = 0; i < writes; i++)
        require(SSL_write(ssl, buffers[0], WRITE_BYTES) == WRITE_BYTES, "write");
    require(BIO_flush(SSL_get_wbio(ssl)) == 1 && SSL_read(ssl, &(char){0}, 1) == 1,
            "read the answer");
}

static void receive_all(SSL *ssl, int64_t writes)
{
    for (size_t total = 0, count = 0; total < (size_t)writes * WRITE_BYTES; total += count) {
        size_t at = total % WRITE_BYTES;
        require(SSL_read_ex(ssl, buffers[1] + at, WRITE_BYTES - at, &count) == 1, "read");
    }
    require(SSL_write(ssl, "", 1) == 1, "answer");
}

static void *run_side(void *argument)
{
    const struct side *side = argument;
    for (int64_t i = 0; i < side->connections; i++) {
        SSL *ssl = open_connection(side);
        (side->is_server ? receive_all : send_all)(ssl, side->writes);
        SSL_free(ssl);
    }
    return NULL;
}

static double time_both_sides(int64_t connections, int64_t writes)
{
    struct side sides[] = {{false, connections, writes}, {true, connections, writes}};
    memset(buffers[0], buffers[0][0] + 1, WRITE_BYTES);
    double started = seconds_now();
    run_threads(run_side, sides, sizeof *sides, 2);
    double seconds = seconds_now() - started;
    if (writes && memcmp(buffers[0], buffers[1], WRITE_BYTES) != 0)
        die("wrong answer: the bytes that were read differ from those written");
    return seconds;
}

int main(int argc, char **argv)
{
    int64_t count = count_argument(argc, argv, 1);
    buffers[0] = allocate(WRITE_BYTES);
    buffers[1] = allocate(WRITE_BYTES);

    context = SSL_CTX_new(TLS_method());
    require(context && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") &&
                SSL_CTX_set1_groups_list(context, "X25519") && SSL_CTX_set_num_tickets(context, 0),
            "set up TLS");
    SSL_CTX_set_read_ahead(context, 1);
    SSL_CTX_set_psk_client_callback(context, give_client_key);
    SSL_CTX_set_psk_server_callback(context, give_server_key);

    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listener = socket(AF_INET, SOCK_STREAM, 0);
    set_timeouts(listener);
    require(bind(listener, (struct sockaddr *)&address, sizeof address) == 0 &&
                listen(listener, 1) == 0 &&
                getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address}) ==
                    0,
            "listen");

    for (const char *command; (command = next_command());)
        printf("%g\n", strcmp(command, "connect") == 0 ? time_both_sides(count, 0)
                                                       : time_both_sides(1, count));
    return 0;
}
