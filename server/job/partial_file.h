/* What the ranks of a failed dataset share so that one of them at a time writes its rows to a file:
 * who has the claim to write, and a note that says where the rows are. The aggregator never sees
 * the file, and journals none of this. Everything here needs the job's lock. */
#ifndef SERVER_JOB_PARTIAL_FILE_H
#define SERVER_JOB_PARTIAL_FILE_H

#include <stdbool.h>
#include <stdint.h>

struct dataset_entry;
struct handle;

struct partial_file {
    bool is_wanted;                      /* a rank waits for a claim that has yet to be granted */
    int64_t due_at;                      /* when that is to be granted */
    bool has_standby;                    /* a rank has offered to write whenever that is wanted */
    uint64_t claims;                     /* granted so far, one at a time */
    uint64_t reported;                   /* the number of the last whose writer has reported */
    int64_t claimed_rows, reported_rows; /* the dataset's, at those two claims */
    const struct handle *writer;         /* the dataset's handle that has a claim now, or NULL */
    uint32_t writers_result;             /* the handle of the rows that it was given */
    char *note;                          /* the last report, or NULL */
};

/* Wakes the requests that wait for the dataset, after a change to its `partial_file`. */
void partial_file_wake(const struct dataset_entry *entry);

/* Ends the claim that the dataset's handle `writer` has, if any. With a `note`, the rows count as
 * written. With NULL, or if there is no memory, another rank may claim them. */
void partial_file_end_claim(const struct handle *writer, const char *note);

#endif
