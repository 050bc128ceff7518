#include "server/dataset/participant.h"

#include <stdlib.h>

struct participant *participant_new(const struct join_record *join)
{
    struct participant *participant = malloc(sizeof *participant);
    if (participant)
        *participant = (struct participant){join->rank, join->process, join->session,
                                            join->request.handle, .references = 1};
    return participant;
}

void participant_unreference(struct participant *participant)
{
    if (!participant || --participant->references > 0)
        return;
    worker_info_assign(&participant->worker, NULL);
    free(participant->unfinished_frame);
    free(participant->loss_reason);
    free(participant);
}

int participant_check_loss(const struct participant *participant, const char *title,
                           struct muster_error *error)
{
    if (!participant || !participant->loss_code)
        return 0;
    return FAIL(error, participant->loss_code, "%s: rank %u %s", title, participant->rank,
                participant_loss_reason(participant));
}
