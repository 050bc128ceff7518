/* The bodies of the journal's records, and their codecs. docs/journal.md is the specification.
 *
 * Every later release must read these bytes, so the numbers here and the order of members in
 * format.c never change once released: a body that changes takes a new type, and format_1.c reads
 * the old one. That is why no codec here calls one of the wire's, even where the two agree today.
 * Times are milliseconds since 1970. */
#ifndef SERVER_JOURNAL_FORMAT_H
#define SERVER_JOURNAL_FORMAT_H

#include "common/wire/protocol.h"

enum record_type {
    /* In a launch's file. */
    RECORD_RANK_SLOT = 2, /* struct rank_slot_record */
    RECORD_LAUNCH,        /* struct launch_record; the file's first */
    RECORD_RANKS_RETURN,  /* no body: a rank that had gone has logged in again */
    RECORD_TWO_RUNS, /* no body: two processes have claimed one rank of an unidentified launch */
    RECORD_RANK_SUCCEEDED, /* a uint32_t: the rank whose last process has exited with status 0 */
    RECORD_RANK_COMMAND,   /* struct rank_command_record */
    RECORD_RANK_REFUSED,   /* a uint32_t: the rank that was refused a dataset of all the ranks */
    RECORD_PROGRAM,        /* the words of a struct program: that of the launch's first process */

    /* In a session's. */
    RECORD_SESSION = 21, /* struct session_record */
    RECORD_HANDLE = 17,  /* struct handle_record */
    RECORD_RELEASE,      /* struct release_record */
    RECORD_DISCARD,      /* struct frame_record */
    RECORD_END,          /* no body: the session has ended, and its file is about to be removed */

    /* In a dataset's. The first is also its label. */
    RECORD_DATASET = 45, /* struct dataset_record */
    RECORD_JOIN,         /* struct join_record */
    RECORD_OVERDUE,      /* no body: since its last join, it has failed for want of a rank */
    RECORD_RESUMED = 33, /* a run of struct resumed_record */
    RECORD_FRAME = 35,   /* struct frame_record */
    RECORD_EXPECT,       /* struct event_record: `number` rows or -1; `text` digests the samples */
    RECORD_FINISH,       /* struct event_record */
    RECORD_LOSS,         /* struct event_record: `number` is the status, and `text` the reason */
    RECORD_EXTRA_RANK,   /* struct event_record */
    RECORD_PROMISE,      /* struct event_record: `text` names the metric */
    RECORD_PUBLISH,      /* struct muster_metric */
    RECORD_CLOSED,       /* struct event_record: `number` is the time */
    RECORD_SUMMARY,      /* struct summary_record */
    RECORD_REMOVED,      /* no body: the dataset has been removed, and its files are about to be */
};

/* Where a batch lies in the journal. */
struct extent {
    uint64_t file; /* the number of a file of rows */
    uint64_t offset;
    uint64_t size;
    uint64_t checksum;
};

struct launch_record {
    const char *job;
    int64_t number; /* 0 for a reader, which has no launch */
    const char *identity;
    uint32_t world_size;
    uint32_t kind; /* enum launch_kind */
};

struct rank_slot_record {
    struct nonce process;
    int64_t left_at; /* it counts only after a loss */
    uint32_t rank;
    uint32_t departure; /* enum departure */
};

struct rank_command_record {
    uint64_t command; /* as in struct hello */
    uint32_t rank;
    uint32_t turn; /* enum turn */
};

struct session_record {
    struct launch_record launch;
    struct nonce identity;
    struct nonce process;
    uint32_t rank;
    uint32_t pid;
    const char *host;
    uint64_t birth;       /* the first of hello.ancestry */
    bool is_child;        /* `process` is that of an ancestor, which had the rank */
    bool is_started_once; /* by a launcher, and not by a script or a pool */
};

struct handle_record {
    uint32_t number;
    uint32_t kind;    /* enum handle_kind */
    uint64_t dataset; /* the number of its file */
    uint64_t rows_digest;
};

/* How many bytes of a session's stream went to one dataset, and where the last of them ends. A
 * RELEASE repeats it, since the dataset's own file may then be removed. */
struct stream_share {
    uint64_t size;
    uint64_t end;
};

struct release_record {
    uint64_t number;
    struct stream_share share;
};

struct frame_record {
    uint32_t rank;
    uint32_t handle;
    uint32_t rows;        /* of the push, if this frame completes it; else 0 */
    uint32_t size;        /* in the stream, with its header */
    uint64_t end;         /* the stream's position after it */
    uint64_t filled;      /* how much of the push is there now */
    struct extent extent; /* of the whole push, with the checksum of what is there */
};

struct dataset_record {
    struct launch_record launch;
    int64_t generation;
    int64_t opened_at;
    uint32_t leader;
    struct open_request options;
};

struct resumed_record {
    uint32_t rank;
    uint32_t rows;
    struct extent extent;
};

struct join_record {
    uint32_t rank;
    struct nonce process;
    struct nonce session;
    struct open_request request;
    int64_t ordinal;    /* how often the rank, over all its processes, had opened the name before */
    bool ends_promises; /* those of the ranks that no longer have the dataset open */
};

struct event_record {
    uint32_t rank;
    int64_t number;
    const char *text;
};

struct summary_record {
    int64_t code;
    double assembly_seconds;
    double metric_seconds;
    struct muster_summary summary; /* with its built-in metrics */
};

_Static_assert(sizeof(struct rank_slot_record) == 32 && sizeof(struct handle_record) == 24 &&
                   sizeof(struct release_record) == 24 && sizeof(struct frame_record) == 64 &&
                   sizeof(struct resumed_record) == 40 && sizeof(struct rank_command_record) == 16,
               "disk layout changed");

/* Reads or writes the journal record that names a launch. */
void launch_record_codec(struct codec *codec, struct launch_record *record);
/* Reads or writes the journal record that says which worker a session is. */
void session_record_codec(struct codec *codec, struct session_record *record);
/* Reads or writes the journal record that gives a dataset's launch, generation and options. Fails
 * the codec if the generation or the number of ranks is out of range. */
void dataset_record_codec(struct codec *codec, struct dataset_record *record);
/* Reads or writes the journal record of a rank opening a dataset. */
void join_record_codec(struct codec *codec, struct join_record *record);
/* Reads or writes a journal record of a rank, a number and a text, such as a finish or a loss. */
void event_record_codec(struct codec *codec, struct event_record *record);

/* Reads or writes a computed metric, as the journal stores it. */
void publish_record_codec(struct codec *codec, struct muster_metric *metric);
/* Reads or writes the journal record of a result's summary, timings and built-in metrics. */
void summary_record_codec(struct codec *codec, struct summary_record *record);

#endif
