/* Files that are runs of checksummed records, and are only ever appended to. */
#ifndef SERVER_JOURNAL_RECORD_H
#define SERVER_JOURNAL_RECORD_H

#include "common/wire/codec.h"
#include "server/journal/journal.h"

/* Followed by `size` bytes, padded to 8. */
struct record_header {
    uint32_t type;
    uint32_t size;
    uint64_t body_checksum;
    uint64_t checksum; /* of the members above, seeded with the record's offset */
};

_Static_assert(sizeof(struct record_header) == 24, "disk layout changed");

/* Appends a checksummed record to a journal file. Does nothing if the file has no journal. Leaves
 * the file open. After a failure the next record takes this one's place. */
int record_append(struct journal_file *file, uint32_t type, const void *body, size_t size,
                  struct muster_error *error);

/* Appends a checksummed record to a journal file, as record_append does, and frees the body. */
int record_append_buffer(struct journal_file *file, uint32_t type, struct buffer *body,
                         struct muster_error *error);

struct record {
    uint32_t type;
    struct codec body; /* valid until the next record is taken */
};

struct record_reader {
    struct disk *disk;
    const uint8_t *bytes;
    uint64_t size;
    uint64_t at; /* the end of the records taken so far */
    struct record record;
    struct buffer upgraded; /* the body of `record`, if the file has it in an older format */
};

/* Maps the file, to read its records in order. Close the reader even after a failure. */
int record_reader_open(struct record_reader *reader, struct journal *journal, struct file_id id,
                       struct muster_error *error);

/* Reads the journal file's next record, converted to the current format. It is valid until the next
 * call. Returns NULL at the end of the file, or at the first record that is not intact. */
struct record *record_next(struct record_reader *reader);

/* Whether an intact record lies beyond where record_next stopped, which shows damage in the middle
 * of the file. If none does, whatever is left is a write that was cut short. */
bool record_reader_met_damage(const struct record_reader *reader);

/* Readies the journal file that `reader` has been reading for more records: they will go after the
 * last one that was read, and anything beyond that is truncated. */
int record_reader_adopt(const struct record_reader *reader, struct journal_file *file,
                        struct muster_error *error);

void record_reader_close(struct record_reader *reader);

#define CHECKSUM_BLOCK_BYTES ((size_t)1 << 16)

/* The checksum of a run of bytes that grows. Start from all zeros. */
struct running_checksum {
    uint64_t of_blocks; /* of its whole blocks */
    uint64_t of_all;
};

/* Extends the checksum, and returns that of the whole run, which is the same however many calls it
 * took. `bytes` begins after the run's last whole block, so it repeats any part of a block. */
uint64_t checksum_extend(struct running_checksum *running, const uint8_t *bytes, size_t size);

#endif
