#include "server/job/open.h"

#include "server/dataset/records.h"
#include "server/job/dataset_events.h"
#include "server/job/handle.h"
#include "server/job/retention.h"
#include "server/launch/keys.h"
#include "server/launch/open_counts.h"

/* Whether `join` is a resend of the open request that created `participant`, by a worker that lost
 * its session before it had the answer. */
static bool is_repeated_open(const struct participant *participant, const struct join_record *join)
{
    return nonce_equal(&participant->opener, &join->request.opener) &&
           participant->nth == join->request.nth &&
           !nonce_equal(&participant->session, &join->session);
}

/* Returns the existing generation (repeat of one name and step) that a rank's open should join, or
 * NULL if it must begin a new one. That is its launch's oldest one that is newer than all that the
 * rank has joined, or the one that it joined already if the request is a resend. In a launch that
 * the user named, only joins by this same process count. */
static struct dataset_entry *next_generation_to_join(const struct session *session,
                                                     const struct join_record *join)
{
    struct dataset_entry *next = NULL;
    for (struct dataset_entry *at =
             job_newest_in_series(session->job, session->launch, &join->request);
         at && at->dataset.rows.location != ROWS_DROPPED; at = entry_next(at, LIST_SAME_SERIES)) {
        const struct participant *participant = at->dataset.members.participants[join->rank];
        if (participant && is_repeated_open(participant, join))
            return at;
        if (participant && (session->launch->kind != LAUNCH_NAMED ||
                            nonce_equal(&participant->process, &join->process)))
            break;
        next = at;
    }
    return next;
}

/* Makes the handle's rank a participant of the dataset, and binds the handle to that, journalling
 * both. Fails if the rank may not join; one rank too many also makes the dataset fail. */
static int join_dataset(struct dataset_entry *entry, struct handle *handle,
                        struct join_record *join, struct muster_error *error)
{
    struct dataset *dataset = &entry->dataset;
    struct session *session = handle->session;
    if (dataset_is_full_without(dataset, session->rank) && dataset->members.extra_rank < 0 &&
        !dataset->rows.damage)
        entry_apply(entry, &(struct dataset_event){EVENT_EXTRA_RANK, session->rank}, NULL);
    join->ends_promises = dataset->results.has_had_outcome;
    struct dataset_event event;
    TRY(dataset_prepare_join(dataset, join, &event, error));

    /* The handle is journalled first. A recovery ignores one whose join it does not find, whereas a
     * join without its handle would be repeated, as another generation. */
    struct handle opened = {handle->number, HANDLE_OPENED, entry, event.participant};
    session_record_handle(session, &opened);
    TRY(entry_apply(entry, &event, error));
    handle_bind(handle, &opened);
    launch_count_open(session->launch, join);
    return 0;
}

static bool schema_has_key_column(const struct schema *schema)
{
    for (size_t i = 0; i < schema->count; i++)
        if (schema->fields[i].is_key)
            return true;
    return false;
}

/* Whether making the column named `mask`, or none if that is NULL, the one that says which rows to
 * keep would differ from the column that `schema` uses for that now. */
static bool mask_would_change(const struct schema *schema, const char *mask)
{
    for (size_t i = 0; i < schema->count; i++)
        if (schema->fields[i].is_mask != (mask && strcmp(schema->fields[i].name, mask) == 0))
            return true;
    return false;
}

/* Fails unless a new attempt at a dataset can start from the rows of the attempt `previous`: they
 * must still exist, and have a key, with the same key and mask columns as the request. If they are
 * only on disk, starts loading them and returns RETRY_AFTER_TASK. */
static int check_resumable(struct dataset_entry *previous, const struct open_request *request,
                           struct muster_error *error)
{
    int status = entry_need(previous, NEED_ROWS, error);
    if (status < 0)
        error_prefix(error, "cannot resume: ");
    TRY(status);
    struct dataset *dataset = &previous->dataset;
    lock_acquire(&dataset->rows.lock);
    bool is_empty = !dataset->rows.store->schema.count;
    bool has_key = schema_has_key_column(&dataset->rows.store->schema);
    bool has_other_mask = mask_would_change(&dataset->rows.store->schema, request->mask);
    lock_release(&dataset->rows.lock);
    if (is_empty)
        return 0;
    if (!dataset_spec_has_key(dataset->spec, &request->key))
        return FAIL(
            error, MUSTER_E_MISMATCH,
            "cannot resume %s with another key than it had; give the same, or do not resume",
            dataset->spec->title);
    const char *quote = dataset->spec->mask[0] ? "\"" : "";
    if (has_other_mask)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "cannot resume %s with another mask than it had; give mask=%s%s%s, or do not "
                    "resume",
                    dataset->spec->title, quote, *quote ? dataset->spec->mask : "None", quote);
    if (!has_key)
        return FAIL(error, MUSTER_E_INVALID,
                    "cannot resume %s, whose rows have no key; push an \"id\" column",
                    dataset->spec->title);
    return 0;
}

/* Sets up a newly added dataset: makes its row store, starting from the rows of the earlier attempt
 * `resumed` unless that is NULL, writes its journal files, and adds the handle's rank as the first
 * to have it open. */
static int init_generation(struct dataset_entry *entry, struct dataset *resumed,
                           struct handle *handle, struct join_record *join,
                           struct muster_error *error)
{
    const struct open_request *request = &join->request;
    TRY(dataset_begin_rows(&entry->dataset, resumed, error));
    TRY(dataset_record_creation(&entry->dataset, request, error));
    TRY(join_dataset(entry, handle, join, error));
    dataset_record_label(&entry->dataset, request);
    return 0;
}

/* Creates a new generation (repeat of one name and step) of the requested dataset, and opens it on
 * `handle` for its first rank. Returns RETRY_AFTER_TASK if the rows to resume from must be loaded
 * first, with `*awaited` set to the dataset that is loading. */
static int begin_generation(struct handle *handle, struct join_record *join, int64_t now,
                            struct dataset_entry **awaited, struct muster_error *error)
{
    const struct open_request *request = &join->request;
    const struct session *session = handle->session;
    struct job *job = session->job;
    TRY(retention_make_room(job, error));
    struct dataset_entry *previous = *awaited =
        job_newest_dataset(job, request->name, request->step);
    bool resumes = previous && request->resume;
    if (resumes)
        TRY(check_resumable(previous, request, error));
    struct dataset_entry *entry;
    TRY(job_add_dataset(job, session->launch, request,
                        previous ? previous->dataset.spec->generation + 1 : 1, session->rank,
                        journal_new_file(job->context.journal, FILE_DATASET), now, &entry, error));
    int status = init_generation(entry, resumes ? &previous->dataset : NULL, handle, join, error);
    if (status == 0) {
        if (resumes && previous->partial_file.note) /* that file's rows are now this one's */
            entry->partial_file.note = strdup(previous->partial_file.note);
        entry_take_over_resumed(entry, now);
        waker_wake(job->aggregator->ticker); /* for the other ranks' join deadline */
    } else {
        journal_discard(&entry->dataset.rows.log, REMOVE_AFTER_UNLOCK);
        job_unlist_dataset(entry);
    }
    return status;
}

/* Fails if the session may not open the requested dataset: the client has no rank, its launch may
 * mix the processes of two runs, or the request's options are invalid. */
static int check_session_may_open(const struct session *session, const struct open_request *request,
                                  struct muster_error *error)
{
    if (!session->launch)
        return FAIL(error, MUSTER_E_INVALID, "a reader cannot open a dataset");
    if (session->launch->may_be_two_runs && request->ranks > 1)
        return FAIL(error, MUSTER_E_INVALID, "rank %u " LOSS_BY_TWO_RUNS, session->rank);
    TRY(open_request_check(request, error));
    if (request->ranks == 0 || request->ranks > session->launch->world_size)
        return FAIL(error, MUSTER_E_INVALID, "ranks must be from 1 to the world size");
    if (request->resume && session->job->aggregator->embedded)
        return FAIL(error, MUSTER_E_INVALID,
                    "resume needs an aggregator that outlives the job; start `muster serve`, and "
                    "set MUSTER_ADDRESS and MUSTER_TOKEN");
    return 0;
}

/* Fails if the rank that `join` describes may no longer open the dataset, because another launch
 * has resumed it, or a newer process has opened it as the same rank. */
static int check_not_superseded(const struct dataset *dataset, const struct join_record *join,
                                struct muster_error *error)
{
    if (dataset->members.taken_over)
        return FAIL(error, MUSTER_E_SUPERSEDED,
                    "a newer launch has resumed %s, so this one cannot add to it",
                    dataset->spec->title);
    const struct participant *holder = dataset->members.participants[join->rank];
    if (holder && launch_process_is_older(dataset->launch, &join->process, &holder->process) &&
        !is_repeated_open(holder, join))
        return FAIL(error, MUSTER_E_SUPERSEDED, "%s: rank %u " LOSS_BY_NEWER_PROCESS,
                    dataset->spec->title, join->rank);
    return 0;
}

/* Opens the requested dataset on `handle`: joins the generation (repeat of that name and step) that
 * other ranks of the launch have begun and this one has not opened, or else begins a new one.
 * Returns RETRY_AFTER_TASK if rows must be loaded first, with `*awaited` set to the dataset that is
 * loading. */
static int join_or_begin_generation(struct handle *handle, const struct open_request *request,
                                    int64_t now, struct dataset_entry **awaited,
                                    struct muster_error *error)
{
    const struct session *session = handle->session;
    struct join_record join = {session->rank, session->process, session->identity, *request};
    TRY(launch_number_open(session->launch, session->rank, request, &join.ordinal, error));
    if (request->default_step)
        join.request.step = join.ordinal;
    struct dataset_entry *entry = *awaited = next_generation_to_join(session, &join);
    if (!entry)
        return begin_generation(handle, &join, now, awaited, error);
    TRY(check_not_superseded(&entry->dataset, &join, error));
    TRY(entry_load_held_results(entry, error));
    return join_dataset(entry, handle, &join, error);
}

/* Opens the requested dataset on a new handle, or leaves the session as it was. */
static int open_on_new_handle(struct session *session, const struct open_request *request,
                              int64_t now, struct dataset_entry **awaited,
                              struct muster_error *error)
{
    TRY(check_session_may_open(session, request, error));
    /* The handle comes first, since nothing may fail once the rank has joined. */
    struct handle *handle;
    TRY(session_new_handle(session, request->handle, &handle, error));
    int status = join_or_begin_generation(handle, request, now, awaited, error);
    if (status != 0)
        session_release_handle(session, request->handle);
    return status;
}

int session_open_dataset(struct session *session, const struct open_request *request, int64_t now,
                         struct dataset_entry **awaited, struct muster_error *error)
{
    int status = open_on_new_handle(session, request, now, awaited, error);
    if (status < 0 && session->launch && request->ranks == session->launch->world_size)
        launch_note_refusal(session->launch, session->rank);
    return status;
}
