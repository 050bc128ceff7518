/* Makes what has been written to the journal outlive a power cut. */
#ifndef SERVER_JOURNAL_SYNC_H
#define SERVER_JOURNAL_SYNC_H

#include "server/journal/journal.h"

/* Notes that the file has been written to, so that the next sync covers it, by its name. */
void journal_mark_unsynced(struct journal_file *file);

/* Notes a file that a recovery has found, so that the next sync covers it: its writer may have been
 * killed before it could. A stop does not wait for these, since there may be thousands. */
void journal_mark_recovered(struct journal *journal, struct file_id id);

/* Notes that a record has been appended to the open file, so that the next sync covers it. A
 * dataset's file is synced by the same descriptor; see write_back.h for that, and for `position`.
 */
void journal_mark_written(struct journal_file *file, uint64_t position);

/* Flushes to disk every file that has been marked unsynced, and the directory if it has changed,
 * and wakes those who waited for that. A file that fails does so only for its own dataset. Only one
 * thread at a time may call it. */
void journal_sync(struct journal *journal);

/* Has the disk's sync thread call journal_sync soon. */
void journal_request_sync(struct journal *journal);

struct sync_waiter {
    struct waker *waker;
    _Atomic bool waiting;
    uint64_t round;
    struct sync_waiter *prev, *next;
};

/* Asks, without blocking, for all that has been written to the journal so far to be synced to disk.
 * If it is already, `waiter->waiting` is false on return. Otherwise that stays true until the sync
 * ends, and then the waiter is woken. Many waiters share one sync. */
void journal_begin_sync_wait(struct journal *journal, struct sync_waiter *waiter);

/* Ends a wait for the journal's sync, after which the waiter will not be woken. It need not be
 * waiting. */
void journal_cancel_sync_wait(struct journal *journal, struct sync_waiter *waiter);

#endif
