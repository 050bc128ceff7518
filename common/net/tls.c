/* OpenSSL reads and writes only this file's two buffers. So it never meets a full socket or raises
 * SIGPIPE, and one system call moves several records. */
#include "common/net/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/net/tls_library.h"
#include "common/wire/greeting.h"

/* For one system call. Both stay below the size at which malloc maps new pages. */
#define SEND_BYTES (112 * KIB)
#define RECEIVE_BYTES (120 * KIB)
/* A buffer of this size is kept while it is empty, since most messages fit in it. */
#define KEPT_BYTES (4 * KIB)
/* The most that records add to SEND_BYTES. */
#define SEND_OVERHEAD_BYTES 256
/* AES-GCM allows a key 2^24.5 records (RFC 8446, 5.5), and OpenSSL changes none by itself. */
#define WRITES_PER_KEY 65536

/* Bytes of the socket, of which the first `used` have been passed on. */
struct queue {
    struct buffer bytes;
    size_t used;
};

struct tls {
    struct stream stream;
    struct keyring *keyring; /* NULL on the client */
    struct token token;      /* on the aggregator, what the client claims until it has proved it */
    SSL *ssl;                /* NULL until the handshake begins */
    struct queue input;
    struct queue output;
    size_t uncounted;  /* the caller's bytes that are encrypted, and that no write has counted */
    uint64_t writes;   /* that have encrypted bytes */
    bool has_received; /* any byte */
    bool needs_input;  /* OpenSSL's last call found `input` empty */
    bool is_refused;   /* see is_refusal */
};

static struct tls *tls_of(struct stream *stream)
{
    return CONTAINER_OF(stream, struct tls, stream);
}

static size_t queue_size(const struct queue *queue)
{
    return queue->bytes.size - queue->used;
}

/* Empties the queue. It frees a large one, so that idle connections stay cheap. */
static void queue_clear(struct queue *queue)
{
    if (queue->bytes.capacity > KEPT_BYTES)
        buffer_free(&queue->bytes);
    queue->bytes.size = queue->used = 0;
}

/* The BIO's read: takes bytes from the stream's input. */
static int take_input(BIO *bio, char *bytes, size_t size, size_t *count)
{
    struct tls *tls = BIO_get_data(bio);
    *count = MIN(size, queue_size(&tls->input));
    tls->needs_input = *count == 0;
    if (tls->needs_input) {
        BIO_set_retry_read(bio);
        return 0;
    }
    BIO_clear_retry_flags(bio);
    memcpy(bytes, tls->input.bytes.data + tls->input.used, *count);
    tls->input.used += *count;
    return 1;
}

/* The BIO's write: adds bytes to the stream's output. */
static int add_output(BIO *bio, const char *bytes, size_t size, size_t *count)
{
    struct tls *tls = BIO_get_data(bio);
    buffer_append(&tls->output.bytes, bytes, size);
    *count = size;
    return !tls->output.bytes.failed;
}

/* The BIO's other operations, of which only a flush must succeed. */
static long control_bio(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *bio_method;

static void make_bio_method(void)
{
    bio_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "muster");
    if (bio_method) {
        BIO_meth_set_read_ex(bio_method, take_input);
        BIO_meth_set_write_ex(bio_method, add_output);
        BIO_meth_set_ctrl(bio_method, control_bio);
    }
}

/* Fails with errno's text, unless it says only that the socket is not ready. */
static int check_errno(struct muster_error *error)
{
    char text[128];
    if (errno == EAGAIN || errno == EINTR)
        return 0;
    return FAIL(error, MUSTER_E_DISCONNECTED, "%s", strerror_r(errno, text, sizeof text));
}

/* Sends as much of the output as the socket takes. */
static int send_output(struct tls *tls, struct muster_error *error)
{
    struct queue *output = &tls->output;
    if (output->bytes.failed)
        return FAIL_MEMORY(error);
    if (queue_size(output) == 0)
        return 0;
    ssize_t sent =
        send(tls->stream.fd, output->bytes.data + output->used, queue_size(output), MSG_NOSIGNAL);
    if (sent < 0)
        return check_errno(error);
    output->used += (size_t)sent;
    if (queue_size(output) == 0)
        queue_clear(output);
    return 0;
}

/* Replaces the input with what the socket has, which may be nothing. The buffer grows once a read
 * has filled it. */
static int receive_input(struct tls *tls, struct muster_error *error)
{
    struct queue *input = &tls->input;
    bool is_busy = tls->stream.token && input->bytes.size == KEPT_BYTES;
    input->bytes.size = input->used = 0;
    void *room = buffer_reserve(&input->bytes, is_busy ? RECEIVE_BYTES : KEPT_BYTES);
    if (!room)
        return FAIL_MEMORY(error);
    ssize_t received = recv(tls->stream.fd, room, input->bytes.capacity, 0);
    if (received == 0)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the connection was closed");
    if (received < 0)
        return check_errno(error);
    input->bytes.size = (size_t)received;
    return 0;
}

/* Returns a new session that holds a token's key, or NULL if there is no memory. */
static SSL_SESSION *session_of_token(SSL *ssl, const struct token *token)
{
    const uint8_t aes_128_gcm_sha256[] = {0x13, 0x01};
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && SSL_SESSION_set1_master_key(session, token->key, sizeof token->key) &&
        SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, aes_128_gcm_sha256)) &&
        SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

/* OpenSSL's callback on the client: gives the identity and the key to offer. */
static int offer_key(SSL *ssl, const EVP_MD *digest, const uint8_t **identity, size_t *size,
                     SSL_SESSION **session)
{
    (void)digest;
    const struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    *identity = (const uint8_t *)tls->token.identity;
    *size = strlen(tls->token.identity);
    *session = session_of_token(ssl, &tls->token);
    return *session != NULL;
}

/* OpenSSL's callback on the aggregator: gives the key of an identity, or no session if no secret
 * made it. OpenSSL takes the first identity that has a key, and asks about no later one. */
static int find_key(SSL *ssl, const uint8_t *identity, size_t size, SSL_SESSION **session)
{
    struct tls *tls = BIO_get_data(SSL_get_rbio(ssl));
    char text[MAX_TOKEN_BYTES + 1] = "";
    if (size < sizeof text && !memchr(identity, '\0', size))
        memcpy(text, identity, size);
    *session = NULL;
    if (token_from_identity(tls->keyring, text, &tls->token, NULL) != 0)
        return 1;
    *session = session_of_token(ssl, &tls->token);
    return *session != NULL;
}

/* Makes tls->ssl, ready for its side of the handshake. */
static int make_ssl(struct tls *tls, struct muster_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    SSL_CTX *context;
    TRY(tls_library_context(&context, error));
    pthread_once(&once, make_bio_method);
    BIO *bio = bio_method ? BIO_new(bio_method) : NULL;
    tls->ssl = bio ? SSL_new(context) : NULL;
    if (!tls->ssl) {
        BIO_free(bio);
        return FAIL_MEMORY(error);
    }
    buffer_reserve(&tls->output.bytes, KEPT_BYTES); /* send_output reports a failure */
    BIO_set_data(bio, tls);
    SSL_set_bio(tls->ssl, bio, bio);
    if (tls->keyring) {
        SSL_certs_clear(tls->ssl); /* openssl.cnf may name one */
        SSL_set_verify(tls->ssl, SSL_VERIFY_NONE, NULL);
        SSL_set_psk_find_session_callback(tls->ssl, find_key);
        SSL_set_accept_state(tls->ssl);
    } else {
        SSL_set_verify(tls->ssl, SSL_VERIFY_PEER, NULL);
        SSL_set_psk_use_session_callback(tls->ssl, offer_key);
        SSL_set_connect_state(tls->ssl);
    }
    return 0;
}

/* OpenSSL's words for the first error in this thread's queue. */
static const char *openssl_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    return reason ? reason : "no reason is known";
}

/* Fails with the cause of a handshake that did not prove the key. The peer is unproven, so none of
 * its text is quoted. */
static int explain_handshake(const struct tls *tls, struct muster_error *error)
{
    int reason = ERR_GET_REASON(ERR_peek_error());
    if (tls->output.bytes.failed || reason == ERR_R_MALLOC_FAILURE)
        return FAIL_MEMORY(error);
    if (reason == SSL_R_TLSV1_ALERT_INTERNAL_ERROR)
        return FAIL(error, MUSTER_E_DISCONNECTED, "the peer's TLS failed");
    if (tls->keyring &&
        (reason == SSL_R_BINDER_DOES_NOT_VERIFY || reason == SSL_R_NO_SUITABLE_SIGNATURE_ALGORITHM))
        return FAIL(error, MUSTER_E_DENIED, WRONG_TOKEN);
    if (tls->keyring)
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "its TLS handshake failed (%s); the peer may not be Muster", openssl_reason());

    OSSL_HANDSHAKE_STATE state = SSL_get_state(tls->ssl);
    if (state == TLS_ST_CR_CERT || state == TLS_ST_OK)
        return FAIL(error, MUSTER_E_PROTOCOL,
                    "it offers a certificate in place of proof that it knows the token, so it is "
                    "not the aggregator; check the address, and that no proxy on the way ends TLS");
    /* Releases of OpenSSL differ in the alert for a wrong key. */
    if (reason == SSL_R_TLSV1_ALERT_DECRYPT_ERROR || reason == SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER)
        return FAIL(error, MUSTER_E_DENIED, WRONG_TOKEN);
    if (reason == SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE)
        return FAIL(error, MUSTER_E_DENIED,
                    "it does not have the token's secret, so either it is another aggregator "
                    "than was meant, or " WRONG_TOKEN);
    return FAIL(error, MUSTER_E_PROTOCOL,
                "it did not prove that it knows the token (%s), so it is not the aggregator; check "
                "the address",
                openssl_reason());
}

/* Fails if the peer's first bytes, which are the input, do not begin as TLS. The aggregator then
 * queues its refusal of release 0.1.0, the only message that is ever sent in the clear. */
static int check_first_bytes(struct tls *tls, struct muster_error *error)
{
    const struct buffer *first = &tls->input.bytes;
    tls->has_received = true;
    if (first->data[0] == SSL3_RT_HANDSHAKE || first->data[0] == SSL3_RT_ALERT)
        return 0;
    return tls->keyring ? refuse_plaintext_client(first, &tls->output.bytes, error)
                        : refuse_plaintext_aggregator(first, error);
}

/* Takes the handshake as far as one read of the socket allows, and queues this side's part. Sets
 * stream.token once the peer has proved that it has the key. */
static int continue_handshake(struct tls *tls, struct muster_error *error)
{
    TRY(receive_input(tls, error));
    bool has_input = queue_size(&tls->input) > 0;
    if (has_input && !tls->has_received)
        TRY(check_first_bytes(tls, error));
    if (!has_input && (tls->ssl || tls->keyring))
        return 0;
    if (!tls->ssl)
        TRY(make_ssl(tls, error));
    tls->needs_input = false;
    bool is_done = SSL_do_handshake(tls->ssl) == 1;
    if (is_done && SSL_session_reused(tls->ssl))
        tls->stream.token = &tls->token;
    else if (is_done || !tls->needs_input)
        return explain_handshake(tls, error);
    return 0;
}

/* Decrypts up to `size` bytes, after at most one read of the socket. That bounds the time that a
 * peer can take with records that carry no data. */
static int decrypt_some(struct tls *tls, void *bytes, size_t size, size_t *count,
                        struct muster_error *error)
{
    for (bool may_receive = true;; may_receive = false) {
        if (!tls->needs_input || queue_size(&tls->input)) {
            tls->needs_input = false;
            if (SSL_read_ex(tls->ssl, bytes, size, count))
                return 0;
            if (!tls->needs_input)
                return FAIL(error, MUSTER_E_DISCONNECTED, "TLS failed (%s)", openssl_reason());
        }
        if (!may_receive)
            return 0;
        TRY(receive_input(tls, error));
    }
}

/* Encrypts the first of the bytes into the output, and sets tls->uncounted to how many. */
static int encrypt_some(struct tls *tls, const void *bytes, size_t size, struct muster_error *error)
{
    size = MIN(size, SEND_BYTES);
    if (!buffer_reserve(&tls->output.bytes, size + SEND_OVERHEAD_BYTES))
        return FAIL_MEMORY(error);
    bool needs_new_key = ++tls->writes % WRITES_PER_KEY == 0;
    if ((needs_new_key && !SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED)) ||
        !SSL_write_ex(tls->ssl, bytes, size, &tls->uncounted))
        return FAIL(error, MUSTER_E_DISCONNECTED, "TLS failed (%s)", openssl_reason());
    return 0;
}

/* Begins a read or write, which end_call ends if this succeeds. */
static int begin_call(size_t *count, struct muster_error *error)
{
    *count = 0;
    return tls_library_enter() ? 0 : FAIL(error, MUSTER_E_DISCONNECTED, "the process is exiting");
}

/* Ends a read or write that has this status, and returns it. */
static int end_call(struct tls *tls, int status)
{
    if (status != 0)
        ERR_clear_error();
    tls->is_refused |= is_refusal(status);
    tls_library_leave();
    return status;
}

static int tls_read(struct stream *stream, void *bytes, size_t size, size_t *count,
                    struct muster_error *error)
{
    struct tls *tls = tls_of(stream);
    TRY(begin_call(count, error));
    bool was_proven = stream->token;
    int status = 0;
    if (tls->is_refused)
        status = receive_input(tls, error);
    else if (!stream->token)
        status = continue_handshake(tls, error);
    if (status == 0 && stream->token)
        status = decrypt_some(tls, bytes, size, count, error);
    /* Sends what the handshake queued. Its end waits a call, to go with the first message. */
    bool has_just_ended = stream->token && !was_proven;
    if (status == 0 && *count == 0 && !tls->uncounted && !has_just_ended)
        status = send_output(tls, error);
    if (*count == 0)
        queue_clear(&tls->input);
    return end_call(tls, status);
}

static int tls_write(struct stream *stream, const void *bytes, size_t size, size_t *count,
                     struct muster_error *error)
{
    struct tls *tls = tls_of(stream);
    TRY(begin_call(count, error));
    int status = 0;
    if (tls->is_refused)
        tls->uncounted = size;
    else if (stream->token && !tls->uncounted && size)
        status = encrypt_some(tls, bytes, size, error);
    if (status == 0)
        status = send_output(tls, error);
    if (status == 0 && queue_size(&tls->output) == 0) {
        *count = MIN(size, tls->uncounted);
        tls->uncounted -= *count;
    }
    return end_call(tls, status);
}

/* Until the handshake ends, the caller's wish to write counts for nothing, or it would spin. */
static short tls_events(const struct stream *stream, short wanted)
{
    const struct tls *tls = CONTAINER_OF(stream, struct tls, stream);
    bool must_send = queue_size(&tls->output) || (!tls->ssl && !tls->keyring);
    return (short)((stream->token ? wanted : POLLIN) | (must_send ? POLLOUT : 0));
}

static void tls_close(struct stream *stream)
{
    struct tls *tls = tls_of(stream);
    close(stream->fd);
    if (tls_library_enter()) {
        SSL_free(tls->ssl);
        tls_library_leave();
    }
    buffer_free(&tls->input.bytes);
    buffer_free(&tls->output.bytes);
    explicit_bzero(&tls->token, sizeof tls->token);
    free(tls);
}

int tls_accept(int socket, struct keyring *keyring, struct stream **out, struct muster_error *error)
{
    static const struct stream_operations operations = {tls_read, tls_write, tls_events, tls_close};
    struct tls *tls = malloc(sizeof *tls);
    if (!tls) {
        close(socket);
        return FAIL_MEMORY(error);
    }
    *tls = (struct tls){{&operations, socket}, keyring};
    *out = &tls->stream;
    return 0;
}

int tls_connect(int socket, const struct token *token, struct stream **out,
                struct muster_error *error)
{
    TRY(tls_accept(socket, NULL, out, error));
    tls_of(*out)->token = *token;
    return 0;
}
