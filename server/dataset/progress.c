#include "server/dataset/progress.h"

#include "server/dataset/unfinished_ranks.h"

const char *const phase_names[PHASES] = {"open", "scoring", "sealed", "failed", "stored"};

const char *const rank_state_names[RANK_NOT_NEEDED] = {"lost",       "silent",  "not_connected",
                                                       "not_opened", "pushing", "finished"};

struct result_summary *dataset_summary_to_show(const struct dataset *dataset)
{
    bool shows_saved = dataset->state == DATASET_STORED || dataset->state == DATASET_SCORING;
    return shows_saved ? dataset->results.saved_summary : dataset->results.summary;
}

enum phase dataset_phase(const struct dataset *dataset)
{
    const struct result_summary *shown = dataset_summary_to_show(dataset);
    if (shown && shown->code)
        return PHASE_FAILED;
    if (shown)
        return promises_outstanding(dataset->results.promises) ? PHASE_SCORING : PHASE_SEALED;
    if (dataset->state == DATASET_STORED && dataset_has_work(dataset))
        return PHASE_SCORING;
    if (dataset->state == DATASET_STORED && dataset->rows.damage)
        return PHASE_FAILED;
    return dataset_states[dataset->state].phase;
}

/* Whether the worker is disconnected, or has not been heard for a third of a lease. A worker that
 * is alive reports ten times in a lease, however slow its rank is. */
static bool is_worker_silent(const struct dataset *dataset, const struct worker_info *worker,
                             int64_t now)
{
    return !worker || worker->status.presence != WORKER_CONNECTED ||
           now - worker->contact_at > dataset->job->lease_ms / 3;
}

/* The progress of a rank that has not opened the dataset: still awaited, lost or not needed. */
static struct rank_progress progress_of_absent(const struct dataset *dataset, uint32_t rank)
{
    const struct rank_slot *slot = &dataset->launch->slots[rank];
    struct rank_progress progress = {rank, .worker = slot->worker};
    if (!dataset_lacks_ranks(dataset)) {
        progress.state = RANK_NOT_NEEDED;
    } else if (rank_join_deadline(dataset, rank) > dataset->members.overdue_as_of) {
        progress.state = slot->sessions ? RANK_NOT_OPENED : RANK_NOT_CONNECTED;
    } else {
        /* If only some ranks are to open it, others may yet take this one's place. */
        bool missed = dataset->spec->world_size - dataset->members.overdue < dataset->spec->ranks;
        progress.state = missed ? RANK_LOST : RANK_NOT_NEEDED;
        progress.problem = rank_describe_absence(dataset, rank);
    }
    return progress;
}

struct rank_progress rank_progress(const struct dataset *dataset, uint32_t rank, int64_t now)
{
    const struct participant *participant = dataset->members.participants[rank];
    if (!participant)
        return progress_of_absent(dataset, rank);
    struct rank_progress progress = {rank, RANK_FINISHED, participant->rows, participant,
                                     participant->worker};
    if (participant->state == PARTICIPANT_OPEN) {
        progress.state =
            is_worker_silent(dataset, participant->worker, now) ? RANK_SILENT : RANK_PUSHING;
    } else if (participant->state == PARTICIPANT_LOST) {
        progress.state = RANK_LOST;
        progress.problem = participant_loss_reason(participant);
    }
    return progress;
}

bool dataset_straggler(const struct dataset *dataset, int64_t now, struct rank_progress *out)
{
    if (dataset_is_closed(dataset))
        return false;
    struct rank_progress worst = {.state = RANK_NOT_NEEDED};
    int64_t all_rows = 0;
    for (uint32_t rank = 0; rank < dataset->spec->world_size; rank++) {
        struct rank_progress one = rank_progress(dataset, rank, now);
        all_rows += one.rows;
        if (one.state < worst.state || (one.state == worst.state && one.rows < worst.rows))
            worst = one;
    }
    *out = worst;
    if (worst.state != RANK_PUSHING)
        return worst.state < RANK_PUSHING;
    /* Some rank always has the fewest rows. While all are level, naming it would mislead. */
    int64_t others = dataset->members.joined - 1;
    return dataset->members.open < dataset->members.joined ||
           4 * worst.rows * others < 3 * (all_rows - worst.rows);
}

int64_t dataset_waited_ms(const struct dataset *dataset, int64_t now)
{
    bool any_finished = dataset->members.joined > dataset->members.open + dataset->members.lost;
    return any_finished ? now - MIN(dataset->members.first_finished_at, now) : 0;
}
