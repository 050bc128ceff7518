#include "tests/support/c/stream.h"

#include <dirent.h>
#include <stdlib.h>

#include "common/net/sockets.h"

enum { MAX_DESCRIPTOR = 256 };

/* Allocates the bytes that row `serial` must have. */
static uint8_t *make_row_bytes(int64_t serial, size_t size)
{
    uint64_t *words = malloc(size + sizeof *words);
    TRUE(words);
    uint64_t start = scramble((uint64_t)serial);
    for (size_t i = 0; i <= size / sizeof *words; i++)
        words[i] = start + i * 0x0101010101010103U;
    return (uint8_t *)words;
}

void stream_push(muster_dataset *dataset, int64_t serial, size_t size)
{
    uint8_t *bytes = make_row_bytes(serial, size);
    PUSH(dataset, 1, I64("serial", serial),
         COLUMN("bytes", MUSTER_BYTES, bytes, .offsets = VALUES(int64_t, 0, (int64_t)size)));
    memset(bytes, 0, size); /* the caller may reuse its memory at once */
    free(bytes);
}

void stream_verify(muster_result *result, int64_t count, stream_size *size_of)
{
    EQUAL(muster_summary(result)->rows, count);
    for (int64_t serial = 0; serial < count;) {
        struct muster_batch *batch = NULL;
        OK(muster_read(result, serial, NULL, 0, &batch, &error));
        const struct muster_column *bytes = &batch->columns[1];
        for (int64_t row = 0; row < batch->rows; row++, serial++) {
            size_t size = size_of(serial);
            EQUAL(((const int64_t *)batch->columns[0].data)[row], serial);
            EQUAL(bytes->offsets[row + 1] - bytes->offsets[row], size);
            uint8_t *expected = make_row_bytes(serial, size);
            TRUE(memcmp((const uint8_t *)bytes->data + bytes->offsets[row], expected, size) == 0);
            free(expected);
        }
        muster_batch_free(batch);
    }
}

void cut_connections(bool only_newest)
{
    for (int fd = MAX_DESCRIPTOR; fd >= 0; fd--) {
        struct address peer;
        if (socket_address(fd, true, &peer, NULL) != 0 || peer.storage.ss_family == AF_UNIX ||
            address_port(&peer) != server_port())
            continue;
        shutdown(fd, SHUT_RDWR);
        if (only_newest)
            return;
    }
}

size_t count_descriptors(pid_t pid)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd", pid);
    DIR *directory = opendir(path);
    TRUE(directory);
    size_t count = 0;
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}
