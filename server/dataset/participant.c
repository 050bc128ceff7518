#include "server/dataset/participant.h"

#include <stdlib.h>

struct participant *participant_new(const struct join_record *join)
{
    struct participant *participant = malloc(sizeof *participant);
    if (participant)
        *participant = (struct participant){
            join->rank,           join->process,     join->session,  join->request.handle,
            join->request.opener, join->request.nth, .references = 1};
    return participant;
}

void participant_unreference(struct participant *participant)
{
    while (participant && --participant->references == 0) {
        struct participant *replaced = participant->replaced;
        worker_info_assign(&participant->worker, NULL);
        free(participant->unfinished_frame);
        free(participant->loss_reason);
        free(participant);
        participant = replaced;
    }
}

void participant_forget_replaced(struct participant *participant)
{
    while (participant->replaced) {
        struct participant *replaced = participant->replaced;
        participant->replaced = replaced->replaced;
        replaced->replaced = NULL;
        participant_unreference(replaced);
    }
}

void participant_mark_lost(struct participant *participant, int code, const char *reason)
{
    participant->state = PARTICIPANT_LOST;
    participant->loss_code = code;
    participant->loss_reason = strdup(reason);
}

int participant_check_loss(const struct participant *participant, const char *title,
                           struct muster_error *error)
{
    if (!participant || !participant->loss_code)
        return 0;
    return FAIL(error, participant->loss_code, "%s: rank %u %s", title, participant->rank,
                participant_loss_reason(participant));
}
