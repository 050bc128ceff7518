/* libworker: push one rank's rows to a Muster aggregator, and read the assembled result.
 *
 *     muster_connect, muster_open, muster_push..., muster_finish, [muster_wait], muster_close
 *
 * A call that can fail returns 0 or a negative muster_status. It then describes the failure in
 * `error`, which may be NULL, and leaves its outputs alone. Calls are thread-safe, except that a
 * handle must not be in use while it is freed. Every wait has a deadline.
 *
 * The library never aborts or installs a signal handler, and prints only one thing: that a token
 * made with --expires is near its end. In a forked child the parent's handles are unusable: calls
 * on them fail, and freeing them does nothing. */
#ifndef MUSTER_WORKER_H
#define MUSTER_WORKER_H

#include <muster/arrow.h>
#include <muster/types.h>

#ifdef __cplusplus
extern "C" {
/* Some structs have the name of the function that gives them, so C++ too writes `struct`. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wshadow"
#endif

#pragma GCC visibility push(default)

#define MUSTER_MUST_CHECK __attribute__((warn_unused_result))

#ifdef __cplusplus
#define MUSTER_SIZED_LITERAL_(...)                                                                 \
    _Pragma("GCC error \"this macro is for C: in C++, zero the struct and set struct_size\"") 0
#else
#define MUSTER_SIZED_LITERAL_(tag, ...)                                                            \
    (&(struct tag){.struct_size = sizeof(struct tag), __VA_ARGS__})
#endif

/* As a timeout_ms argument: the worker's own timeout. */
#define MUSTER_DEFAULT_TIMEOUT (-1)

typedef struct muster_worker muster_worker;   /* one rank's connection */
typedef struct muster_dataset muster_dataset; /* that rank's handle on one dataset */
typedef struct muster_result muster_result;   /* assembled rows and their metrics */

/* The library's release, such as "0.1.0". */
const char *muster_version(void);

/* ---- Workers ---- */

/* A member left at zero takes the environment variable beside it, and failing that a default. */
struct muster_options {
    size_t struct_size;
    const char *address;   /* MUSTER_ADDRESS: HOST:PORT */
    const char *token;     /* MUSTER_TOKEN, or the contents of MUSTER_TOKEN_FILE */
    const char *transport; /* MUSTER_TRANSPORT: "auto", or those to allow, as "local,tcp" */
    const char *launch;    /* MUSTER_LAUNCH: names the launch, for job arrays */
    /* MUSTER_RANK and MUSTER_WORLD_SIZE, else those of torchrun, Slurm or an MPI launcher, else
     * 0 of 1. `rank` needs `world_size` to be set too. */
    int32_t rank;
    int32_t world_size;
    size_t ring_size;           /* MUSTER_RING_SIZE: 16 MiB. Rounded down to a power of two. */
    int64_t connect_timeout_ms; /* MUSTER_CONNECT_TIMEOUT: a minute */
    int64_t timeout_ms;         /* MUSTER_TIMEOUT: 10 minutes, for every other wait */
    /* Called about ten times a second on a thread that is waiting, with no lock held that another
     * call waits for without a deadline. True ends the wait with MUSTER_E_INTERRUPTED. */
    bool (*interrupted)(void *context);
    void *context;
    bool reader; /* claims no rank and cannot push; see muster_attach */
    /* MUSTER_GPUDIRECT: "auto"; "require" to refuse GPU columns rather than send them through host
     * memory; or "off". */
    const char *gpudirect;
    /* For ranks whose launcher does not identify their launch: a text that they share and no other
     * run has, such as a random one that rank 0 has broadcast. It overrides MUSTER_LAUNCH. */
    const char *launch_id;
};

/* MUSTER_OPTIONS(.rank = 1, .world_size = 4) points to a struct that lives until the block ends.
 * C++ has no such literals. There, write:
 *
 *     muster_options options{};
 *     options.struct_size = sizeof options; */
#define MUSTER_OPTIONS(...) MUSTER_SIZED_LITERAL_(muster_options, __VA_ARGS__)

/* Logs in and sets up a transport, trying until the connect timeout. `options` may be NULL.
 * From then on a background thread sends rows and heartbeats, and reconnects when it must. After a
 * missed lease the worker's datasets and results fail, and its next muster_open, muster_attach or
 * muster_remove logs in again. */
MUSTER_MUST_CHECK int muster_connect(const struct muster_options *options, muster_worker **out,
                                     struct muster_error *error);

/* Waits until the aggregator has everything that was pushed, and has synced any journal. Then frees
 * the worker and its datasets, whatever the outcome. A dataset that was not finished becomes
 * incomplete. Call it before the process exits, and check it: it reports rows that were not stored.
 */
int muster_close(muster_worker *worker, int64_t timeout_ms, struct muster_error *error);

/* Tells the aggregator that this process has succeeded, so that its rank's next process is not
 * taken for a retry. exit(0) does so by itself; call this between muster_close and _exit(0). It
 * waits up to a second for each of two answers, and ignores a failure. */
void muster_report_success(void);

/* A worker's counters, and the transport and GPU path that it took. The strings live as long as
 * the worker. */
struct muster_stats {
    size_t struct_size; /* set by the caller */
    const char *job;
    int32_t rank;
    int32_t world_size;
    const char *transport;       /* the one in use; "" for a reader */
    const char *transport_notes; /* why each better one was not taken */
    uint64_t ring_size;
    uint64_t pushes;
    uint64_t rows;
    uint64_t bytes;
    uint64_t unacknowledged_bytes;
    uint64_t stalls; /* times that a push found the ring full */
    uint64_t stalled_ms;
    uint64_t reconnects;
    /* How GPU columns travel: "dmabuf" or "peermem" (GPUDirect), "pinned" or "pageable" (through
     * host memory), or "" before the first. With several GPUs, the worst. */
    const char *gpu_path;
    const char *gpu_notes;           /* why each better path was not taken */
    uint64_t gpu_ring_size;          /* the smallest ring in GPU memory, or 0 */
    const char *transports_on_offer; /* by the aggregator at the first login, as "local,tcp" */
    /* "" unless it took tcp because this build lacks the transport for its host's RDMA. It then
     * names the cause and the cure, for the program to print. */
    const char *transport_warning;
    /* The RDMA port in use, as "mlx5_0:1", and its GID; "" if the transport does not say. */
    const char *nic;
    const char *gid;
    const char *aggregator_nic; /* the port at the other end */
    uint64_t failovers;         /* times that a link failed, and other ports or tcp took over */
};

/* Copies the worker's current statistics to `out`, as far as its struct_size covers. */
MUSTER_MUST_CHECK int muster_stats(muster_worker *worker, struct muster_stats *out,
                                   struct muster_error *error);

/* ---- Datasets ---- */

/* Zero is the default for every member. All ranks must agree on key, mask, ranks, on_conflict and
 * resume. Metrics and expected_rows may come from any of them. */
struct muster_open_options {
    size_t struct_size;
    const struct muster_metric_spec *metrics;
    size_t metric_count;
    const char *const *key; /* integer or text columns; by default "id", if it is pushed */
    size_t key_count;
    int64_t step;            /* by default, this rank's nth open of a name is step n */
    int64_t expected_rows;   /* any other count of distinct rows is incomplete */
    int64_t join_timeout_ms; /* how long a rank may take to connect: 10 minutes */
    int32_t ranks;           /* how many ranks open the dataset: the world size */
    uint32_t on_conflict;    /* enum muster_on_conflict */
    bool has_step;           /* `step` is meant, even though it is 0 */
    bool no_key;             /* keep every row, by rank and then push order */
    /* Begin with the rows of the last generation of this name and step, if there is one. They win
     * over new copies. It needs a key and an explicit step. See muster_kept. */
    bool resume;
    /* A bool column that drops the rows where it is false, and is not in the result. "" says that
     * there is none, which a dataset with a bool column named "keep" has to say. */
    const char *mask;
};

/* As MUSTER_OPTIONS, for muster_open. */
#define MUSTER_OPEN_OPTIONS(...) MUSTER_SIZED_LITERAL_(muster_open_options, __VA_ARGS__)

/* Opens the dataset `name` as one of its ranks, and gives a handle to push to. It waits for the
 * aggregator to check the options, and for no other rank. Opening a name and step again begins a
 * new, empty generation. `options` may be NULL. */
MUSTER_MUST_CHECK int muster_open(muster_worker *worker, const char *name,
                                  const struct muster_open_options *options, muster_dataset **out,
                                  struct muster_error *error);

/* Finds a dataset of this job in order to read it, without becoming one of its ranks.
 * A step of -1 means the one opened last, and a generation of 0 the latest. */
MUSTER_MUST_CHECK int muster_attach(muster_worker *worker, const char *name, int64_t step,
                                    int64_t generation, muster_dataset **out,
                                    struct muster_error *error);

struct muster_dataset_info {
    const char *name;
    int64_t step;
    int64_t generation;
    bool leads; /* true on exactly one rank: the first to open the dataset */
    /* Nonzero if some metric was promised by a rank that has gone, or was done before this one came
     * late or ran again. The metric fails unless a rank that opens now promises it anew. */
    uint64_t inherits_promises;
};

/* Which step and generation the handle refers to. The info lives as long as the dataset. */
const struct muster_dataset_info *muster_dataset_info(const muster_dataset *dataset);

/* Tells the aggregator how many distinct rows the open dataset should have, as expected_rows does
 * at the open. It does not wait; a disagreement shows at the next flush. */
MUSTER_MUST_CHECK int muster_expect(muster_dataset *dataset, int64_t rows,
                                    struct muster_error *error);

/* For ranks that each take a share of one list of samples: gives a digest of that list, as a text
 * of up to 64 bytes. A rank that gives another than the first is lost, since the shares would not
 * fit together. Call it after the last push, as a lost rank's later ones are refused. It does not
 * wait; a disagreement shows at the next flush, and in the result. */
MUSTER_MUST_CHECK int muster_expect_samples(muster_dataset *dataset, const char *digest,
                                            struct muster_error *error);

/* Adds `rows` rows. The columns are copied before it returns, so they may be reused at once; the
 * rows are stored once muster_flush succeeds. It waits only while the ring is full. A push that
 * fails leaves nothing behind, except with MUSTER_E_METRIC. That says, once for each metric given
 * at the open, that the push shows it unable to read its columns. The rows were then added, and the
 * caller may go on for the sake of the rows and the other metrics.
 *
 * MUSTER_DEVICE columns are copied by work that is put on `stream`, a cudaStream_t, and nothing
 * waits for that: later work on the stream may overwrite them. The first push from each GPU also
 * sets up its path. A CUDA error, then or later, fails this rank's part of the dataset. */
MUSTER_MUST_CHECK int muster_push(muster_dataset *dataset, int64_t rows,
                                  const struct muster_column *columns, size_t column_count,
                                  void *stream, struct muster_error *error);

/* Waits until the aggregator has stored this dataset's pushes so far, and synced any journal. If it
 * refused one, this fails with the reason. */
MUSTER_MUST_CHECK int muster_flush(muster_dataset *dataset, int64_t timeout_ms,
                                   struct muster_error *error);

/* Tells the aggregator that this rank has no more rows, without waiting; later pushes fail. A
 * second call sends nothing. Fails if the dataset was aborted or attached, or if rows of it are
 * already known to be refused or lost. */
MUSTER_MUST_CHECK int muster_finish(muster_dataset *dataset, struct muster_error *error);

/* Ends this rank's part of the dataset as failed, so that every muster_wait on it is told `reason`
 * at once. The rows pushed so far remain in a partial result. It does not wait, and does nothing
 * after muster_finish. */
int muster_abort(muster_dataset *dataset, const char *reason, struct muster_error *error);

/* Frees a dataset before muster_close would. If it was not finished, it becomes incomplete. */
void muster_dataset_free(muster_dataset *dataset);

/* Removes this job's matching datasets for good, rows and results alike, and counts them in `out`.
 * A NULL name, a step of -1 and a generation of 0 match all. It skips those that ranks may yet add
 * to, and those with a promised metric still to come. A name that matches nothing is an error. */
MUSTER_MUST_CHECK int muster_remove(muster_worker *worker, const char *name, int64_t step,
                                    int64_t generation, struct muster_removal *out,
                                    struct muster_error *error);

/* ---- Results ---- */

enum muster_wait_flag {
    /* Accept a dataset that turns out incomplete, or else whatever is there at the deadline. */
    MUSTER_PARTIAL = 1 << 0,
    /* Do not wait for promised metrics. A rank that is to compute one must pass this. */
    MUSTER_UNPUBLISHED = 1 << 1,
};

/* Waits for every rank to finish and for the metrics, and gives the result, which the caller frees.
 * It fails as soon as the dataset cannot be completed, naming the ranks and ids. After a timeout it
 * can be called again. `flags` is of enum muster_wait_flag; with MUSTER_PARTIAL and a timeout of 0
 * it is a peek at the rows so far. */
MUSTER_MUST_CHECK int muster_wait(muster_dataset *dataset, int64_t timeout_ms, uint32_t flags,
                                  muster_result **out, struct muster_error *error);

/* Gives a dataset's counts of rows and of unfinished ranks. It waits only for the aggregator's
 * answer. Unlike a peek, it assembles no rows and computes no metrics. */
MUSTER_MUST_CHECK int muster_progress(muster_dataset *dataset, int64_t timeout_ms,
                                      struct muster_progress *out, struct muster_error *error);

/* Gives a result, which the caller frees, with the rows that `resume` carried over and no others,
 * so every rank gets the same ones whenever it asks. Read their key to learn which need not be
 * computed again. It waits for no other rank. */
MUSTER_MUST_CHECK int muster_kept(muster_dataset *dataset, int64_t timeout_ms, muster_result **out,
                                  struct muster_error *error);

/* The result's counts, fields and metrics. They live as long as the result, even past
 * muster_close. */
const struct muster_summary *muster_summary(const muster_result *result);

/* Finds a metric by name. If that metric failed, this fails with its error. */
MUSTER_MUST_CHECK int muster_metric(const muster_result *result, const char *name,
                                    const struct muster_metric **out, struct muster_error *error);

/* Has the aggregator compute further metrics on a result's rows, and waits for them. It gives a new
 * result, which the caller frees, with the same rows and only those metrics. */
MUSTER_MUST_CHECK int muster_eval(muster_result *result, const struct muster_metric_spec *metrics,
                                  size_t metric_count, int64_t timeout_ms, muster_result **out,
                                  struct muster_error *error);

/* Gives the result's rows as an Arrow C stream: in order, a few megabytes at a time, for as long as
 * the worker is open. The caller releases the stream, which may outlive the result. */
MUSTER_MUST_CHECK int muster_fetch(muster_result *result, struct ArrowArrayStream *out,
                                   struct muster_error *error);

/* Rows in the form that muster_push takes. Every buffer is aligned to 8 bytes. */
struct muster_batch {
    int64_t rows;
    size_t column_count;
    const struct muster_column *columns;
};

/* Fetches a batch of rows from the aggregator, from `first_row` on: at least one, unless that is
 * the end. The caller frees the batch. `fields` holds indices into the summary's fields; a count of
 * 0 means all. A column is MUSTER_RAGGED exactly if its field's shape varies, and has `valid`
 * exactly if its field has missing rows. */
MUSTER_MUST_CHECK int muster_read(muster_result *result, int64_t first_row, const uint32_t *fields,
                                  size_t field_count, struct muster_batch **out,
                                  struct muster_error *error);

/* Frees a batch from muster_read, and its columns. Accepts NULL. */
void muster_batch_free(struct muster_batch *batch);

/* Frees a result, before or after muster_close, and lets the aggregator forget it. A stream from
 * muster_fetch puts that off until it is released. Accepts NULL. */
void muster_result_free(muster_result *result);

/* ---- Keeping the rows of a failed dataset ---- */

/* Waits until some rank has written the rows that have arrived to a file, or this one is to. In the
 * first case, or if no rank can, it fails with MUSTER_E_NOT_FOUND. In the second it gives a result
 * with those rows and no metrics; if they conflict, it has every copy, unordered. No other rank
 * gets one until muster_note_partial or muster_result_free. `claim` is of enum muster_claim. */
MUSTER_MUST_CHECK int muster_claim_partial(muster_dataset *dataset, uint32_t claim,
                                           int64_t timeout_ms, muster_result **out,
                                           struct muster_error *error);

/* Copies to `out` the last writer's note, which says where the rows are, or "". Unless `claimed` is
 * NULL, it first ends that claim: with a new `note` or, if that is NULL, as not written. */
MUSTER_MUST_CHECK int muster_note_partial(muster_dataset *dataset, const muster_result *claimed,
                                          const char *note, int64_t timeout_ms,
                                          char out[MUSTER_NOTE_SIZE], struct muster_error *error);

/* ---- Metrics of your own ---- */

/* Tells the aggregator that this rank will compute and publish the metric `name`, which muster_wait
 * then waits for. Call it before muster_finish. If several ranks promise one, its owner is rank 0,
 * or else the first: see `promised_by`. The metric fails if its owner frees the dataset, or is
 * lost, before it is published. */
MUSTER_MUST_CHECK int muster_promise(muster_dataset *dataset, const char *name,
                                     struct muster_error *error);

/* Sends the aggregator a promised metric's value, or its error, for a complete result, and waits
 * for the answer. Any worker or reader of the job may; the first value is final. */
MUSTER_MUST_CHECK int muster_publish(muster_result *result, const struct muster_metric *metric,
                                     struct muster_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
#pragma GCC diagnostic pop
}
#endif

#endif
