/* Whatever a data directory could hold. It is recovered, all of it is read, and then once more.
 * A piece's `kind` picks the file. Its `detail` is a record's type, or 0 for raw bytes. */
#include <stdlib.h>

#include "common/compute/budget.h"
#include "server/dataset/result.h"
#include "tests/fuzz/input.h"

static void write_files(const uint8_t *input, size_t size)
{
    struct journal journal;
    journal_init(&journal, &rig.disk.disk, SYNC_NEVER);
    uint64_t sizes[64] = {0};
    for (struct piece piece; piece_next(&input, &size, &piece);) {
        uint64_t *end = &sizes[piece.kind % COUNT_OF(sizes)];
        uint64_t index = (uint64_t)(end - sizes);
        struct journal_file file = {&journal, {index / FILE_KINDS, index % FILE_KINDS}, *end};
        if (journal_open(&file, NULL) != 0)
            abort();
        if (piece.detail)
            record_append(&file, piece.detail, piece.bytes, piece.size, NULL);
        else
            journal.disk->write(journal.disk, file.descriptor, *end, piece.bytes, piece.size, NULL);
        *end = piece.detail ? file.size : *end + piece.size;
        journal_close(&file);
    }
    journal_free(&journal);
}

static void read_dataset(const struct dataset_spec *spec, uint32_t handle)
{
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    attach_request_codec(
        &codec, &(struct attach_request){handle, spec->name, spec->step, spec->generation});
    rig_send_buffer(REQUEST_ATTACH, &body);
    wait_request_codec(&codec, &(struct wait_request){handle, handle + 1, .partial = true});
    rig_send_buffer(REQUEST_WAIT, &body);
    rig_run();
    read_request_codec(&codec, &(struct read_request){handle + 1});
    rig_send_buffer(REQUEST_READ, &body);
    rig_run();
}

static void recover_and_read(uint8_t process)
{
    if (rig_start(true, NULL) == 0) {
        rig_connect(process, 0);
        rig_run();
        uint32_t handle = 1000;
        for (const struct job *job = rig.aggregator.registry.jobs; job; job = job->next)
            for (const struct dataset_entry *at = job->datasets; at; at = entry_next(at, LIST_ALL))
                read_dataset(at->dataset.spec, handle += 2);
        rig.now += 2 * RIG_LEASE_MS;
        rig_run();
    }
    rig_stop();
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    budget_set_limit(MIB);
    rig.now = 0;
    memory_disk_init(&rig.disk, NULL);
    write_files(input, size);
    recover_and_read(1);
    recover_and_read(2);
    memory_disk_free(&rig.disk);
    return 0;
}
