/* One rank's part in one dataset. */
#ifndef SERVER_DATASET_PARTICIPANT_H
#define SERVER_DATASET_PARTICIPANT_H

#include "server/journal/format.h"
#include "server/launch/worker_info.h"

enum participant_state { PARTICIPANT_OPEN, PARTICIPANT_FINISHED, PARTICIPANT_LOST };

struct participant {
    /* These never change. */
    uint32_t rank;
    struct nonce process;
    struct nonce session;
    uint32_t handle;
    struct nonce opener; /* these two are from its open_request */
    uint32_t nth;

    /* These need the job's lock. */
    uint32_t references;          /* from its dataset and its session */
    struct worker_info *worker;   /* NULL if its worker had gone before a restart */
    struct participant *replaced; /* in a recovery: a reference to the one whose place it took */
    /* It was lost for its EXPECT, and has had no push refused since. It is not journalled. */
    bool lost_with_all_rows;

    /* These are written under both the job's lock and the rows lock, so either will do to read. */
    enum participant_state state;
    int loss_code;     /* what the rank itself is told if it is lost; 0 if it chose that */
    char *loss_reason; /* see participant_loss_reason */

    /* While it is open, these need the rows lock. */
    int64_t rows;
    struct stream_share share;
    struct frame_record *unfinished_frame; /* in a recovery: its last, if that ended in mid-push */

    struct traffic_meter traffic; /* needs no lock */
};

/* Makes the record of a joining rank's part in a dataset, open and with one reference. Returns NULL
 * if there is no memory. */
struct participant *participant_new(const struct join_record *join);

/* Drops a reference, and frees the participant with the last. Accepts NULL. */
void participant_unreference(struct participant *participant);

/* Marks a rank's part in a dataset as lost, meaning that it will never finish. `code` is the error
 * that the rank's own later requests get, or 0 for none, and `reason` completes a message that
 * begins "rank N ". */
void participant_mark_lost(struct participant *participant, int code, const char *reason);

/* After a recovery: drops the references that a rank's record in a dataset holds to the records of
 * the same rank's earlier opens, which it replaced. */
void participant_forget_replaced(struct participant *participant);

/* Why a lost participant is lost, as words to follow "rank N ". */
static inline const char *participant_loss_reason(const struct participant *participant)
{
    return participant->loss_reason ? participant->loss_reason : "was lost";
}

/* Fails, with the code and reason that were recorded, if the aggregator has given up on this rank's
 * part in a dataset. A rank that gave up by itself gets no error. `title` names the dataset in the
 * message. Accepts a NULL participant. */
int participant_check_loss(const struct participant *participant, const char *title,
                           struct muster_error *error);

#endif
