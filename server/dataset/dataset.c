#include "server/dataset/dataset.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/text.h"
#include "server/base/log.h"
#include "server/dataset/result.h"

struct dataset *dataset_new(struct launch *launch, const struct open_request *terms,
                            int64_t generation, uint32_t leader, int64_t now)
{
    struct dataset *dataset = malloc(sizeof *dataset);
    if (!dataset)
        return NULL;
    *dataset = (struct dataset){
        .aggregator = launch->job->aggregator,
        .job = launch->job,
        .launch = launch,
        .step = terms->step,
        .generation = generation,
        .ranks = terms->ranks,
        .on_conflict = terms->on_conflict,
        .resumed = terms->resume,
        .leader = leader,
        .opened_at = now,
        .join_timeout_ms = terms->join_timeout_ms,
        .expected_rows = -1,
        .participants = calloc(launch->world_size, sizeof(struct participant *)),
        .reviewed_at = now,
        .first_finished_at = NEVER,
        .extra_rank = -1,
        .closed_at = NEVER,
        .loaded_until = INT64_MIN,
    };
    snprintf(dataset->name, sizeof dataset->name, "%s", terms->name);
    snprintf(dataset->title, sizeof dataset->title, "dataset \"%s\" (step %" PRId64 ")",
             terms->name, terms->step);
    if (dataset->participants && key_spec_copy(&terms->key, &dataset->key, NULL) == 0)
        return dataset;
    dataset_free(dataset);
    return NULL;
}

void dataset_enlist(struct dataset *dataset)
{
    dataset->next = dataset->job->datasets;
    dataset->job->datasets = dataset;
    dataset->job->dataset_count++;
}

void participant_unreference(struct participant *participant)
{
    if (!participant || --participant->references > 0)
        return;
    worker_info_assign(&participant->worker, NULL);
    free(participant->last_frame);
    free(participant->loss_reason);
    free(participant);
}

void dataset_unload(struct dataset *dataset)
{
    result_unreference(dataset->result);
    result_unreference(dataset->kept);
    store_unreference(dataset->store);
    dataset->result = dataset->kept = NULL;
    dataset->store = NULL;
}

void dataset_drop_rows(struct dataset *dataset)
{
    dataset_unload(dataset);
    for (uint32_t rank = 0; dataset->participants && rank < dataset->launch->world_size; rank++)
        participant_unreference(dataset->participants[rank]);
    free((void *)dataset->participants);
    dataset->participants = NULL;
    buffer_free(&dataset->metrics);
    dataset->metric_count = 0;
    dataset->job->bytes -= dataset->bytes;
    dataset->bytes = 0;
}

void dataset_free(struct dataset *dataset)
{
    dataset_drop_rows(dataset);
    result_summary_unreference(dataset->outcome);
    result_summary_unreference(dataset->saved_summary);
    promises_free(dataset);
    journal_close(&dataset->log);
    buffer_free(&dataset->resumed_files);
    free(dataset->damage);
    key_spec_free(&dataset->key);
    free(dataset);
}

void datasets_free(struct dataset *newest)
{
    while (newest) {
        struct dataset *next = newest->next;
        dataset_free(newest);
        newest = next;
    }
}

bool dataset_matches(const struct dataset *dataset, const struct attach_request *request)
{
    return (!request->name[0] || strcmp(request->name, dataset->name) == 0) &&
           (request->step < 0 || request->step == dataset->step) &&
           (request->generation == 0 || request->generation == dataset->generation);
}

int dataset_find(const struct job *job, const struct attach_request *request, struct dataset **out,
                 struct muster_error *error)
{
    TRY(text_check_name(request->name, "a dataset's name", error));
    struct suggestion suggestion = {.typed = request->name};
    for (struct dataset *dataset = job->datasets; dataset; dataset = dataset->next) {
        suggestion_offer(&suggestion, dataset->name);
        if (dataset_matches(dataset, request)) {
            *out = dataset;
            return 0;
        }
    }
    if (suggestion.best && strcmp(suggestion.best, request->name) == 0)
        return FAIL(
            error, MUSTER_E_NOT_FOUND,
            "dataset \"%s\" has no such step or generation; `muster ls` lists those that it has",
            request->name);
    if (suggestion.best)
        return FAIL(error, MUSTER_E_NOT_FOUND, "no dataset is named \"%s\"; did you mean \"%s\"?",
                    request->name, suggestion.best);
    return FAIL(error, MUSTER_E_NOT_FOUND,
                "no rank of job \"%s\" has opened a dataset \"%s\", or it has been removed",
                job->name, request->name);
}

int dataset_check_expected(const struct dataset *dataset, int64_t rows, uint32_t rank,
                           struct muster_error *error)
{
    if (rows >= 0 && dataset->expected_rows >= 0 && rows != dataset->expected_rows)
        return FAIL(error, MUSTER_E_MISMATCH,
                    "rank %u expects %" PRId64 " rows in %s, but %" PRId64
                    " were expected before; give the size of the whole dataset on every rank",
                    rank, rows, dataset->title, dataset->expected_rows);
    return 0;
}

int dataset_expect(struct dataset *dataset, int64_t rows, uint32_t rank, struct muster_error *error)
{
    TRY(dataset_check_expected(dataset, rows, rank, error));
    if (rows <= dataset->expected_rows)
        return 0;
    TRY(record_event(dataset, RECORD_EXPECT, (struct event_record){rank, rows}, error));
    dataset->expected_rows = rows;
    return 0;
}

static void count_chunk(struct dataset *dataset, uint32_t rows, const struct extent *extent)
{
    dataset->rows += rows;
    dataset->bytes += extent->size;
    dataset->job->bytes += extent->size;
    dataset->rows_digest += extent->checksum | 1;
}

void dataset_count_frame(struct dataset *dataset, struct participant *participant,
                         const struct frame_record *frame)
{
    participant->share = (struct stream_share){participant->share.size + frame->size, frame->end};
    participant->rows += frame->rows;
    if (frame->rows)
        count_chunk(dataset, frame->rows, &frame->extent);
}

bool dataset_keeps_from(const struct dataset *dataset, uint64_t file)
{
    for (size_t i = dataset->resumed_files.size / sizeof file; i-- > 0;)
        if (((const uint64_t *)dataset->resumed_files.data)[i] == file)
            return true;
    return false;
}

int dataset_count_kept(struct dataset *dataset, const struct resumed_record *kept,
                       struct muster_error *error)
{
    count_chunk(dataset, kept->rows, &kept->extent);
    if (!dataset_keeps_from(dataset, kept->extent.file))
        buffer_append(&dataset->resumed_files, &kept->extent.file, sizeof kept->extent.file);
    return dataset->resumed_files.failed ? FAIL_MEMORY(error) : 0;
}

int participant_check_open(const struct participant *participant, struct muster_error *error)
{
    if (participant->state != PARTICIPANT_OPEN)
        return FAIL(error, MUSTER_E_INVALID, "the dataset is no longer open on this rank");
    return 0;
}

int dataset_append(struct dataset *dataset, struct participant *participant,
                   const struct frame_record *frame, struct chunk *chunk,
                   struct muster_error *error)
{
    TRY(participant_check_open(participant, error));
    if (dataset->rows + frame->rows > MAX_DATASET_ROWS)
        return FAIL(error, MUSTER_E_LIMIT, "a dataset may have %u rows; split it in several",
                    MAX_DATASET_ROWS);
    if (chunk)
        TRY(store_admit(dataset->store, chunk, error));
    TRY(record_in_dataset(dataset, RECORD_FRAME, frame, sizeof *frame, error));
    if (chunk)
        store_add(dataset->store, chunk);
    dataset_count_frame(dataset, participant, frame);
    return 0;
}

static void close_participant(struct dataset *dataset, struct participant *participant,
                              enum participant_state state)
{
    participant->state = state;
    dataset->open--;
    dataset->lost += state == PARTICIPANT_LOST;
    if (!dataset->open)
        journal_close(&dataset->log);
    if (!dataset->open && dataset->store)
        store_close_idle_file(dataset->store);
    dataset_changed(dataset);
}

void dataset_finish(struct dataset *dataset, struct participant *participant, int64_t now)
{
    if (participant->state != PARTICIPANT_OPEN)
        return;
    struct muster_error cause;
    if (record_event(dataset, RECORD_FINISH, (struct event_record){participant->rank}, &cause) ==
        0) {
        dataset->first_finished_at = MIN(dataset->first_finished_at, now);
        close_participant(dataset, participant, PARTICIPANT_FINISHED);
        return;
    }
    error_prefix(&cause, "could not finish: ");
    dataset_lose(dataset, participant, cause.code, cause.message);
}

void dataset_lose(struct dataset *dataset, struct participant *participant, int loss_code,
                  const char *loss_reason)
{
    if (participant->state != PARTICIPANT_OPEN)
        return;
    /* Without this record a recovery finds the participant open, but never finished. */
    record_event(dataset, RECORD_LOSS,
                 (struct event_record){participant->rank, loss_code, loss_reason}, NULL);
    participant->loss_code = loss_code;
    participant->loss_reason = strdup(loss_reason);
    if (!dataset->replaying) {
        dataset->aggregator->stats.ranks_lost++;
        log_about(LOG_WARNING,
                  log_with_rank(dataset_topic(dataset, "rank_lost"), participant->rank),
                  "%s: rank %u %s", dataset->title, participant->rank, loss_reason);
    }
    close_participant(dataset, participant, PARTICIPANT_LOST);
}

int dataset_mark_damaged(struct dataset *dataset, const char *damage, struct muster_error *error)
{
    if (dataset->damage)
        return 0;
    dataset->damage = strdup(damage);
    if (!dataset->damage)
        return FAIL_MEMORY(error);
    log_about(LOG_WARNING, dataset_topic(dataset, "dataset_damaged"), "%s is damaged: %s",
              dataset->title, damage);
    dataset->rows_digest++;
    for (uint32_t rank = 0; rank < dataset->launch->world_size; rank++)
        if (dataset->participants[rank])
            dataset_lose(dataset, dataset->participants[rank], MUSTER_E_INCOMPLETE,
                         "had it open when its journal was found damaged");
    dataset_changed(dataset);
    return 0;
}

int dataset_check_participant(const struct dataset *dataset, const struct participant *participant,
                              struct muster_error *error)
{
    if (!participant || !participant->loss_code)
        return 0;
    return FAIL(error, participant->loss_code, "%s: rank %u %s", dataset->title, participant->rank,
                participant->loss_reason ? participant->loss_reason : "was lost");
}
