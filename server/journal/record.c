#include "server/journal/record.h"

#include <string.h>

#include "server/base/xxh3.h"
#include "server/journal/format.h"
#include "server/journal/format_1.h"
#include "server/journal/sync.h"
#include "server/journal/write_back.h"

enum { SMALL_RECORD_BYTES = 512 };

uint64_t checksum_extend(struct running_checksum *running, const uint8_t *bytes, size_t size)
{
    for (; size >= CHECKSUM_BLOCK_BYTES; size -= CHECKSUM_BLOCK_BYTES) {
        running->of_blocks = XXH3_64bits_withSeed(bytes, CHECKSUM_BLOCK_BYTES, running->of_blocks);
        bytes += CHECKSUM_BLOCK_BYTES;
    }
    running->of_all = XXH3_64bits_withSeed(bytes, size, running->of_blocks);
    return running->of_all;
}

/* The checksum of a journal record's header, seeded with the record's offset in its file. */
static uint64_t checksum_of_header(const struct record_header *header, uint64_t offset)
{
    return XXH3_64bits_withSeed(header, offsetof(struct record_header, checksum), offset);
}

int record_append(struct journal_file *file, uint32_t type, const void *body, size_t size,
                  struct muster_error *error)
{
    if (!file->journal)
        return 0;
    TRY(journal_open(file, error));
    struct record_header header = {type, (uint32_t)size, XXH3_64bits(body, size)};
    header.checksum = checksum_of_header(&header, file->size);

    size_t whole = sizeof header + align8(size);
    uint8_t small[SMALL_RECORD_BYTES];
    struct buffer large = {0};
    uint8_t *bytes = whole <= sizeof small ? small : buffer_extend(&large, whole);
    if (!bytes)
        return FAIL_MEMORY(error);
    memset(bytes + whole - 8, 0, 8);
    memcpy(bytes, &header, sizeof header);
    if (size)
        memcpy(bytes + sizeof header, body, size);
    struct disk *disk = file->journal->disk;
    int status = disk->write(disk, file->descriptor, file->size, bytes, whole, error);
    buffer_free(&large);
    TRY(status);
    /* A failure must not cut off which dataset this is, or the rows that it has resumed. */
    bool is_creation = type == RECORD_DATASET || type == RECORD_RESUMED;
    journal_mark_written(file, is_creation ? AFTER_ALL_ROWS : file->size);
    file->size += whole;
    return 0;
}

int record_append_buffer(struct journal_file *file, uint32_t type, struct buffer *body,
                         struct muster_error *error)
{
    int status = body->failed && file->journal
                     ? FAIL_MEMORY(error)
                     : record_append(file, type, body->data, body->size, error);
    buffer_free(body);
    return status;
}

int record_reader_open(struct record_reader *reader, struct journal *journal, struct file_id id,
                       struct muster_error *error)
{
    struct disk *disk = journal->disk;
    struct journal_file file = {journal, id};
    *reader = (struct record_reader){.disk = disk};
    TRY(journal_open(&file, error));
    int status = disk->measure(disk, file.descriptor, &reader->size, error);
    if (status == 0 && reader->size)
        status = disk->map(disk, file.descriptor, 0, reader->size, &reader->bytes, error);
    journal_close(&file);
    return status;
}

/* The header of the record at that offset, or NULL unless it is whole and its checksums hold. */
static const struct record_header *intact_record_at(const struct record_reader *reader, uint64_t at)
{
    if (reader->size - at < sizeof(struct record_header))
        return NULL;
    const struct record_header *header = (const struct record_header *)(reader->bytes + at);
    bool intact = header->checksum == checksum_of_header(header, at) &&
                  align8(header->size) <= reader->size - at - sizeof *header &&
                  header->body_checksum == XXH3_64bits(header + 1, header->size);
    return intact ? header : NULL;
}

struct record *record_next(struct record_reader *reader)
{
    codec_free(&reader->record.body);
    const struct record_header *header = intact_record_at(reader, reader->at);
    if (!header)
        return NULL;
    reader->at += sizeof *header + align8(header->size);
    reader->record = (struct record){header->type, codec_reader(header + 1, header->size)};
    format_1_upgrade(&reader->record, &reader->upgraded);
    return &reader->record;
}

bool record_reader_met_damage(const struct record_reader *reader)
{
    for (uint64_t at = reader->at; at < reader->size; at += 8)
        if (intact_record_at(reader, at))
            return true;
    return false;
}

int record_reader_adopt(const struct record_reader *reader, struct journal_file *file,
                        struct muster_error *error)
{
    file->size = reader->at;
    journal_mark_recovered(file->journal, file->id);
    if (reader->at == reader->size)
        return 0;
    TRY(journal_open(file, error));
    int status = reader->disk->truncate(reader->disk, file->descriptor, reader->at, error);
    journal_close(file);
    return status;
}

void record_reader_close(struct record_reader *reader)
{
    codec_free(&reader->record.body);
    buffer_free(&reader->upgraded);
    if (reader->bytes)
        reader->disk->unmap(reader->disk, reader->bytes, reader->size);
}
