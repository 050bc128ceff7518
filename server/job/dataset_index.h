/* A job's datasets, and the lists and the hash table by which it finds them. Everything here needs
 * the job's lock. */
#ifndef SERVER_JOB_DATASET_INDEX_H
#define SERVER_JOB_DATASET_INDEX_H

#include "server/dataset/dataset.h"
#include "server/job/job.h"
#include "server/job/partial_file.h"

/* The lists that a dataset can be in. The first four are in order of opening, the newest first. */
enum dataset_list {
    LIST_ALL,           /* job->datasets */
    LIST_SAME_NAME,     /* name_group->datasets */
    LIST_SAME_STEP,     /* step_group->datasets: the generations of one name and step */
    LIST_SAME_SERIES,   /* series_group->datasets: see job_newest_in_series */
    LIST_OPEN,          /* launch->open_datasets */
    LIST_LACKING_RANKS, /* launch->datasets_lacking_ranks: a late rank may yet join them */
    LIST_EVICTABLE, /* name_group->evictable: those whose rows may yet leave memory, or be dropped
                     */
    LIST_CLOSED_IN_MEMORY, /* job->closed_in_memory: the least recently closed or read first */
    LIST_UNHELD,       /* job->unheld: those that max_unheld counts, the first to be let go first */
    LIST_WATCHED,      /* job->watched: those that the tick has to look at */
    LIST_CLOSED,       /* job->closed: those that have a `closed_at`, the earliest first */
    LIST_WITH_EFFECTS, /* job->with_effects: those whose events job_unlock has yet to act on */
    DATASET_LISTS
};

/* The datasets that have one name, one name and step, or are of one series. */
struct dataset_group {
    struct hash_link in_table;
    struct dataset_entry *datasets;
    struct dataset_entry *evictable; /* these two are only for the group of a whole name */
    bool awaits_eviction;            /* in the tick that is under way */
    char key[];                      /* a struct group_key, up to the end of the name */
};

/* A request that is to be woken when a dataset may have its answer. */
struct dataset_waiter {
    struct waker *waker;
    struct dataset_waiter *prev, *next;
};

/* How far a request to copy a dataset's rows to the spill file has got. */
enum spill_state {
    SPILL_NONE,
    SPILL_WANTED,
    SPILL_SUBMITTED,
    SPILL_FAILED, /* it is not tried again until the dataset's `loaded_until` */
};

/* A dataset, with what its job keeps about it. */
struct dataset_entry {
    struct dataset dataset;
    struct job *job;
    uint64_t order; /* in which its job's datasets were added */
    _Atomic size_t
        references; /* from the job while it lists this, and handles, requests and tasks */
    struct dataset_group *name_group, *step_group, *series_group;
    struct {
        struct dataset_entry *prev, *next;
    } links[DATASET_LISTS];
    struct handle *handles; /* a list of the sessions' handles on it */
    struct dataset_waiter *waiters;
    struct partial_file partial_file;
    unsigned effects;     /* enum effect: those that job_unlock has yet to carry out */
    bool kept_for_launch; /* its rows are to go once its launch has no worker */
    bool task_submitted;  /* and not yet ended */
    enum spill_state spill_state;
    struct task task, spill_task;
};

/* Makes an open dataset that no rank has joined yet, adds it to the job and the launch, and sets
 * `out` to its entry, whose one reference is the job's. `generation` numbers the datasets of one
 * name and step, `leader` is the first rank to open it, and `log` is its journal file. */
int job_add_dataset(struct job *job, struct launch *launch, const struct open_request *options,
                    int64_t generation, uint32_t leader, struct journal_file log, int64_t now,
                    struct dataset_entry **out, struct muster_error *error);

/* Takes the dataset out of the job's lists, and drops the job's reference. Its files stay. */
void job_unlist_dataset(struct dataset_entry *entry);

/* Takes a reference to the dataset's entry, and returns the entry. */
static inline struct dataset_entry *entry_reference(struct dataset_entry *entry)
{
    entry->references++;
    return entry;
}

/* Drops a reference, and frees the dataset with the last. Accepts NULL. It needs no lock, since a
 * dataset that is listed has a reference left, and one that has been removed shares nothing. */
void entry_unreference(struct dataset_entry *entry);

/* The dataset after this one in that list, or NULL. */
static inline struct dataset_entry *entry_next(const struct dataset_entry *entry,
                                               enum dataset_list list)
{
    return entry->links[list].next;
}

/* Puts the dataset in `list` if `listed`, and else takes it out. Does nothing if that is so
 * already. */
void entry_set_listed(struct dataset_entry *entry, enum dataset_list list, bool listed);

/* Adds the dataset to, or removes it from, its launch's list of open datasets and its list of those
 * that still lack ranks, as its state requires. Then updates whether the launch counts as
 * active. */
void entry_update_launch_lists(struct dataset_entry *entry);

/* Sorts the job's closed datasets by when they closed, after a recovery. */
void job_sort_closed_datasets(struct job *job);

/* The newest dataset of that name and step, where -1 is any step, or NULL. */
struct dataset_entry *job_newest_dataset(const struct job *job, const char *name, int64_t step);

/* Returns the newest dataset that this launch has opened with the request's name and step, or NULL.
 * A request for a single rank finds only datasets for a single rank, and any other request only the
 * rest. */
struct dataset_entry *job_newest_in_series(const struct job *job, const struct launch *launch,
                                           const struct open_request *request);

/* Returns the job's newest dataset with the request's name, and its step and generation if those
 * are given, or NULL. The name must not be empty. */
struct dataset_entry *job_look_up_dataset(const struct job *job,
                                          const struct attach_request *request);

/* Gives the newest dataset that matches the request, or fails with an error that suggests what was
 * meant. */
int job_find_dataset(const struct job *job, const struct attach_request *request,
                     struct dataset_entry **out, struct muster_error *error);

#endif
