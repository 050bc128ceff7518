/* Whatever a peer with no key could send on a new connection, to the aggregator or to a client.
 * The first piece's `kind` chooses which, and each piece arrives by itself. No handshake may
 * succeed, no byte may pass either way, and a refusal must be safe to print. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/net/tls.h"
#include "tests/fuzz/checks.h"
#include "tests/fuzz/input.h"

#define PRIVATE "a private row"

enum { MAX_PIECES = 64, MAX_READ_BYTES = 1 << 16 };

/* Makes one end of a stream on the socket. Its token, if it is a client's, is the default job's. */
static struct stream *open_stream(int fd, bool is_client)
{
    static struct keyring keyring;
    static struct token token;
    if (!keyring.secrets.count) {
        const struct secrets secrets = {1, {{FUZZ_SECRET}}};
        char text[MAX_TOKEN_BYTES + 1];
        require(keyring_set(&keyring, &secrets, NULL) == 0 &&
                token_derive(&secrets.list[0], "default", text, NULL) == 0 &&
                token_parse(text, &token, NULL) == 0);
    }
    struct stream *stream;
    require((is_client ? tls_connect(fd, &token, &stream, NULL)
                       : tls_accept(fd, &keyring, &stream, NULL)) == 0);
    return stream;
}

/* Reads and writes the stream once, and takes what it has sent to `peer`. Returns whether its owner
 * would go on using it. */
static bool step(struct stream *stream, int peer)
{
    static uint8_t bytes[MAX_READ_BYTES];
    struct muster_error error;
    size_t count;
    int status = stream->operations->read(stream, bytes, sizeof bytes, &count, &error);
    require(count == 0 && !stream->token);
    if (status != 0)
        require_printable(status, &error);
    if (status != 0 && !is_refusal(status))
        return false;
    status = stream->operations->write(stream, PRIVATE, sizeof PRIVATE, &count, NULL);
    ssize_t sent = read(peer, bytes, sizeof bytes);
    require(sent < 0 || !memmem(bytes, (size_t)sent, PRIVATE, strlen(PRIVATE)));
    return status == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    struct stream *stream = open_stream(ends[0], size && input[0] % 2);
    struct piece piece;
    for (int i = 0; step(stream, ends[1]) && i < MAX_PIECES && piece_next(&input, &size, &piece);
         i++)
        require(write(ends[1], piece.bytes, piece.size) == (ssize_t)piece.size);
    stream_close(stream);
    close(ends[1]);
    return 0;
}
