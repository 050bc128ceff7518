#include "server/job/login.h"

#include <inttypes.h>

#include "common/base/launcher.h"
#include "common/base/text.h"
#include "server/job/access.h"
#include "server/job/admission.h"
#include "server/job/job_lock.h"
#include "server/job/registry.h"
#include "server/journal/optional_record.h"
#include "server/launch/keys.h"

/* Fails if a login's launch, rank or world size is invalid. */
static int check_hello(const struct hello *hello, struct muster_error *error)
{
    if (hello->launch[0])
        TRY(text_check_name(hello->launch, "a launch's name", error));
    if (hello->launch_kind >= LAUNCH_KINDS ||
        (hello->launch_kind == LAUNCH_UNIDENTIFIED) != !hello->launch[0])
        return FAIL(error, MUSTER_E_PROTOCOL, "malformed login: its launch is of no known kind");
    if (!hello->reader && (hello->world_size > MAX_WORLD_SIZE || hello->rank >= hello->world_size))
        return FAIL(error, MUSTER_E_INVALID,
                    "rank %u of %u is impossible; a world may have up to %d ranks", hello->rank,
                    hello->world_size, MAX_WORLD_SIZE);
    return 0;
}

/* Fails the login of a returning worker whose session the aggregator no longer has, with the
 * reason: its lease ended, or the aggregator restarted and lost it. */
static int refuse_unknown_session(const struct aggregator *aggregator, const struct hello *hello,
                                  struct muster_error *error)
{
    if (nonce_equal(&hello->aggregator, &aggregator->identity))
        return fail_lease_ended(aggregator, error);
    if (aggregator->journal)
        return FAIL(error, MUSTER_E_DISCONNECTED,
                    "the aggregator has restarted, and its journal has lost this worker or some of "
                    "its rows; run the job again, with resume to keep the rest");
    return FAIL(error, MUSTER_E_DISCONNECTED,
                "the aggregator has restarted, and has lost the rows that this worker pushed; run "
                "the job again, and have the aggregator keep a journal, as with --data-dir");
}

/* Starts a new session's file in the journal, with a record of which worker it is. */
static void create_session_file(struct session *session, struct session_record record)
{
    const struct job_context *job = &session->job->context;
    session->log = journal_new_file(job->journal, FILE_SESSION);
    record.launch =
        session->launch ? launch_to_record(session->launch) : (struct launch_record){job->name};
    record.process = session->process;
    record.is_child = session->is_child;
    record.host = session->worker->status.host;
    struct buffer body = {0};
    struct codec codec = codec_writer(&body);
    session_record_codec(&codec, &record);
    optional_record_append_buffer(&session->log, RECORD_SESSION, &body);
}

int aggregator_check_descriptors(const struct aggregator *aggregator, size_t new_workers,
                                 struct muster_error *error)
{
    size_t workers = aggregator->connected_workers;
    size_t needed = (workers + new_workers) * WORKER_DESCRIPTORS + aggregator->extra_descriptors;
    if (!aggregator->descriptor_budget || needed <= aggregator->descriptor_budget)
        return 0;
    return FAIL(error, MUSTER_E_LIMIT,
                "the aggregator has reached its limit on open files, with %zu workers; raise "
                "`ulimit -Hn` where it is started",
                workers);
}

/* Makes and journals the session for a worker's first login, and adds it to a launch unless the
 * client only reads. If the login reports that a rank's process has exited successfully, notes that
 * too. Fails if the job or the aggregator has no room for it, or the worker could belong to more
 * than one run. Returns ADMISSION_POSTPONED if the login should be repeated shortly. */
static int begin_session(struct job *job, const struct hello *hello, bool read_only, int64_t now,
                         struct session **out, struct muster_error *error)
{
    uint64_t quota = job->aggregator->policy.job_connections;
    /* Read-only clients have a quota of their own, so that they cannot keep a rank out. */
    size_t count =
        read_only ? job->read_only_sessions : job->sessions.count - job->read_only_sessions;
    if (quota && count >= quota)
        return FAIL(error, MUSTER_E_LIMIT,
                    "job \"%s\" has its quota of %" PRIu64
                    " workers and readers; close some, or raise --job-connections",
                    job->context.name, quota);
    if (!hello->reader)
        TRY(aggregator_check_descriptors(job->aggregator, 1, error));
    struct buffer host = {0};
    text_escape(&host, hello->host, strlen(hello->host), HOST_BYTES - 8);
    struct session_record record = {.identity = hello->session,
                                    .process = hello->process,
                                    .rank = hello->rank,
                                    .pid = hello->pid,
                                    .host = buffer_text(&host),
                                    .birth = hello->ancestry[0],
                                    .is_started_once = hello->starter == STARTED_BY_LAUNCHER};
    struct session *session = session_new(job, &record);
    buffer_free(&host);
    if (!session)
        return FAIL_MEMORY(error);

    int status = hello->reader ? 0 : session_admit(session, hello, now, error);
    if (status != 0) {
        session_free(session);
        return status;
    }
    struct launch *left = hello->reports_success && hello->rank < hello->world_size
                              ? launches_find_by_process(&job->launches, hello)
                              : NULL;
    if (left)
        launch_note_success(left, hello->rank);
    session_log(session, LOG_DEBUG, "worker_joined", "joined");
    create_session_file(session, record);
    waker_wake(job->aggregator->ticker);
    *out = session;
    return 0;
}

/* Finds or begins the worker's session in the job, attaches the connection's `waker` to it, and
 * sets `out`. Leaves `out` alone if the worker is to try again: the aggregator is shutting down, it
 * is not yet clear which launch the worker belongs to, or the session's old connection must close
 * first, which it is told to. Fails if a new worker is refused, or a returning worker's session or
 * rows are gone. Needs the job's lock. */
static int log_in_to_job(struct job *job, const struct hello *hello, bool read_only,
                         struct waker *waker, int64_t now, struct session **out,
                         struct muster_error *error)
{
    const struct aggregator *aggregator = job->aggregator;
    struct session *session = job_find_session(job, &hello->session);
    if (!session && !nonce_equal(&hello->aggregator, &(struct nonce){{0}}))
        return refuse_unknown_session(aggregator, hello, error);
    if (session && read_only && (session->launch || (session->waker && !session->read_only)))
        return FAIL(error, MUSTER_E_DENIED, READ_ONLY_REFUSAL);
    if (session && !session->waker && hello->stored > session->stored) {
        session_expel(session, "had acknowledged rows that the journal has lost", now);
        return refuse_unknown_session(aggregator, hello, error);
    }
    if (!session && aggregator->draining && !job_is_in_use(job))
        return 0;
    int status = session ? 0 : begin_session(job, hello, read_only, now, &session, error);
    if (status != 0)
        return status == ADMISSION_POSTPONED ? 0 : status;

    if (session->waker) {
        session->must_disconnect = true;
        waker_wake(session->waker);
    } else {
        session_set_read_only(session, read_only);
        session_attach(session, waker, now);
        *out = session;
    }
    return 0;
}

/* Returns a copy of the login. If the aggregator serves a single run, and the login is from one of
 * several ranks that give no launch id, the copy has the run's id as its launch id. A login whose
 * launcher may restart its ranks is left as it is. */
static struct hello with_run_as_launch(const struct aggregator *aggregator, struct hello hello)
{
    if (aggregator->run_id && hello.launch_kind == LAUNCH_UNIDENTIFIED && hello.world_size > 1 &&
        !hello.launcher_restarts) {
        hello.launch_kind = LAUNCH_IDENTIFIED;
        hello.launch = aggregator->run_id;
    }
    return hello;
}

int aggregator_log_in(struct aggregator *aggregator, const struct token_claims *claims,
                      const struct hello *hello, struct waker *waker, int64_t now,
                      struct session **out, struct muster_error *error)
{
    bool rank_returns = !hello->reader && !nonce_equal(&hello->aggregator, &(struct nonce){{0}});
    TRY(access_check_token(aggregator, claims, now - access_grace_ms(aggregator, rank_returns),
                           error));
    if (!claims->job[0])
        return FAIL(error, MUSTER_E_DENIED,
                    "the admin token is only for watching; give workers one from `muster token "
                    "JOB`");
    if (claims->access != ACCESS_FULL && (!hello->reader || hello->reports_success))
        return FAIL(error, MUSTER_E_DENIED, READ_ONLY_REFUSAL);
    TRY(check_hello(hello, error));
    struct job *job = registry_find_or_add_job(aggregator, claims->job);
    if (!job)
        return FAIL_MEMORY(error);
    *out = NULL;
    struct hello identified = with_run_as_launch(aggregator, *hello);
    job_lock(job);
    int status =
        log_in_to_job(job, &identified, claims->access != ACCESS_FULL, waker, now, out, error);
    job_unlock(job);
    if (!*out)
        job_unreference(job);
    return status;
}
