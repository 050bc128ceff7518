/* The messages and frames of the wire protocol, which docs/protocol.md explains. */
#ifndef COMMON_WIRE_PROTOCOL_H
#define COMMON_WIRE_PROTOCOL_H

#include <string.h>

#include "common/base/program.h"
#include "common/columns/schema.h"
#include "common/wire/codec.h"

#define PROTOCOL_MAGIC 0x5254534DU /* "MSTR" */
/* Both ends must have the same number. Raise it whenever a message or a frame changes. */
#define PROTOCOL_NUMBER 3
#define DEFAULT_PORT "7117"

/* 128 random bits. */
struct nonce {
    uint8_t bytes[16];
};

static inline bool nonce_equal(const struct nonce *a, const struct nonce *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

/* The data stream is a run of frames, each a header and `size` bytes of one push's batch. */
struct frame_header {
    uint32_t flags;
    uint32_t size;
    uint64_t position; /* of this header in the stream: the frame's sequence number */
    uint64_t push_size;
    uint32_t handle;
    uint32_t reserved;
};

enum { FRAME_BEGINS_PUSH = 1 };

/* The control connection is a run of messages, each a header and `size` bytes, padded to 8. */
struct message_header {
    uint32_t type;
    uint32_t request; /* chosen by the worker and echoed in the reply; else 0 */
    uint64_t size;
};

_Static_assert(sizeof(struct frame_header) == 32, "wire layout changed");
_Static_assert(sizeof(struct message_header) == 16, "wire layout changed");

enum message_type {
    /* From a worker. */
    MESSAGE_HELLO = 1, /* struct hello */
    MESSAGE_JOIN,      /* struct nonce: this socket is the data link with that ticket */
    MESSAGE_LINK,      /* struct link_message */
    MESSAGE_HEARTBEAT, /* struct worker_report */
    MESSAGE_GOODBYE,
    MESSAGE_QUERY_OF_0_1, /* Muster 0.1.0's admin query, which has no greeting and is refused */
    MESSAGE_ADMIN_QUERY,  /* struct admin_query, in place of a login -> struct admin_answer */
    MESSAGE_FAILOVER,     /* text: which link has replaced which, and why */

    /* From the aggregator. */
    MESSAGE_WELCOME = 32, /* struct welcome */
    MESSAGE_RETRY,        /* the worker's previous connection is still being closed */
    MESSAGE_FATAL,        /* struct failure; the connection then closes */
    MESSAGE_OFFER,        /* struct link_message */
    MESSAGE_LINKED,       /* struct link_message */
    MESSAGE_UNLINKED,     /* struct link_message */
    MESSAGE_ACK,          /* struct ack */
    MESSAGE_REFUSED,      /* struct failure: a push was not stored */
    MESSAGE_REPLY,        /* the answer to a request */
    MESSAGE_FAILED,       /* struct failure: the other answer to a request */

    /* Requests. Each begins with a handle, and can be repeated without harm, which is how they
     * survive a reconnection. */
    REQUEST_OPEN = 64, /* struct open_request -> struct opened */
    REQUEST_ATTACH,    /* struct attach_request -> struct opened */
    REQUEST_EXPECT,    /* struct handle_request: `number` rows or -1; `text` digests the samples */
    REQUEST_FLUSH,     /* struct handle_request: handle 0 stands for all of the worker's datasets */
    REQUEST_FINISH,    /* struct handle_request */
    REQUEST_ABORT,     /* struct handle_request: `text` says why; `number` is 1 if rows were lost */
    REQUEST_RELEASE,   /* struct handle_request */
    REQUEST_WAIT,      /* struct wait_request -> a summary, its metrics, the promised metrics */
    REQUEST_READ,      /* struct read_request -> a batch */
    REQUEST_EVAL,      /* struct eval_request -> as REQUEST_WAIT */
    REQUEST_PROMISE,   /* struct handle_request: `text` names the metric */
    REQUEST_PUBLISH,   /* a result's handle, then struct muster_metric */
    REQUEST_RESUMED,   /* struct wait_request -> as REQUEST_WAIT, for the rows that were resumed */
    REQUEST_REMOVE,    /* struct attach_request -> struct muster_removal */
    /* struct handle_request -> the note's bytes. `number` is 0, or the handle of a claim's result:
     * to end the claim with `text` as the note or, if negated, with none. */
    REQUEST_NOTE_PARTIAL,
    REQUEST_PROGRESS, /* struct handle_request -> struct muster_progress */
    REQUEST_PORTS,    /* no body, and so no handle -> struct port_list */
};

/* What begins a HELLO and an ADMIN_QUERY. This, the message header and FATAL never change, so that
 * any two releases can tell that they differ, and say which they are. */
struct login_greeting {
    uint32_t magic;
    uint32_t protocol;
    const char *release;
};

/* How a worker knows which launch it is part of. These numbers are in the journal. */
enum launch_kind {
    LAUNCH_UNIDENTIFIED, /* it does not, and the launch's identity is "" */
    LAUNCH_NAMED,        /* by its user: a rank's new process replaces that rank's rows */
    LAUNCH_IDENTIFIED,   /* by what started it: a rank's processes take turns */
    LAUNCH_KINDS
};

struct hello {
    struct nonce session;
    struct nonce process;
    struct nonce aggregator; /* from the last welcome; zero until there has been one */
    bool reader;             /* claims no rank */
    uint32_t rank;
    uint32_t world_size;
    uint32_t launch_kind;   /* enum launch_kind */
    const char *launch;     /* its identity, which is checked as a name is */
    bool launcher_restarts; /* so one `muster run` may hold several of its launches */
    uint32_t starter;       /* enum starter */
    bool reports_success;   /* a reader whose process had that rank, and is exiting with status 0 */
    uint64_t command;       /* a hash of the process's command line, or 0 */
    struct program program; /* of a process that a script has started */
    const char *host;
    uint32_t pid;
    /* The process, its parent, and so on, each as a number that no other process of its host has
     * had. Those that are unknown are 0. */
    uint64_t ancestry[MAX_ANCESTRY];
    uint64_t stored; /* the last position that was acknowledged */
};

struct welcome {
    struct nonce aggregator;
    int64_t lease_ms;
    const char *job;
    bool syncs;                   /* it answers a FLUSH or a WAIT only once its journal is synced */
    int64_t date_ms;              /* since 1970, by the clock that decides when tokens expire */
    uint32_t withheld_transports; /* the set of those that are not on offer */
};

struct failure {
    int32_t code;
    uint32_t
        subject; /* MESSAGE_REFUSED: the handle. MESSAGE_FATAL: the sender's PROTOCOL_NUMBER. */
    const char *message;
};

struct link_message {
    uint32_t attempt;    /* pairs the aggregator's answers with the worker's MESSAGE_LINK */
    const char *text;    /* the transport's name; in MESSAGE_UNLINKED, what went wrong */
    uint64_t position;   /* MESSAGE_OFFER: where the stream goes on from */
    struct nonce ticket; /* MESSAGE_OFFER: proves that a link belongs to this login */
    size_t offer_size;
    const void *offer; /* the transport's own bytes, in MESSAGE_LINK and MESSAGE_OFFER */
    const char *nic;   /* MESSAGE_LINK: the aggregator's RDMA device to link to, or "" */
    int32_t port;      /* of that device */
    /* MESSAGE_UNLINKED: the error's code. MESSAGE_LINK: that with which the last link failed on the
     * worker, or 0 if it did not. */
    int32_t code;
};

/* What a worker is told of one of the aggregator's usable RDMA ports. */
struct listed_port {
    const char *nic;
    int32_t number;
    uint32_t kind; /* enum port_kind */
    uint32_t rate_gbps;
    bool uses_rdma_cm;
    uint8_t gid[16];
};

enum { MAX_LISTED_PORTS = 64 };

struct port_list {
    const char *problem; /* why there are none, or "" */
    size_t count;
    struct listed_port ports[MAX_LISTED_PORTS];
};

struct ack {
    uint64_t stored;   /* frames before this position are stored, or were refused */
    uint64_t received; /* a sign of life while a frame is still arriving */
};

/* What only the worker knows of itself. The counts are since it began. */
struct worker_report {
    const char *transport_notes;
    const char *gpu_path;
    const char *gpu_notes;
    uint64_t unacknowledged_bytes;
    uint64_t stalls;
    uint64_t stalled_ms;
    uint64_t reconnects;
};

/* A request of the HTTP API, for an aggregator that may have no HTTP port. */
struct admin_query {
    const char *target; /* the path and its parameters */
};

enum http_status {
    STATUS_OK = 200,
    STATUS_BAD_REQUEST = 400,
    STATUS_UNAUTHORIZED = 401,
    STATUS_FORBIDDEN = 403,
    STATUS_NOT_FOUND = 404,
    STATUS_UNAVAILABLE = 503,
};

struct admin_answer {
    uint32_t status; /* enum http_status */
    const char *json;
};

struct open_request {
    uint32_t handle;
    const char *name;
    int64_t step;
    struct key_spec key;
    int64_t expected_rows; /* -1 if unknown */
    uint32_t ranks;
    uint32_t on_conflict;
    int64_t join_timeout_ms;
    size_t metric_count;
    const struct muster_metric_spec *metrics;
    bool resume;
    /* `opener` is random, and the same for all of a worker's sessions. That worker has opened this
     * name `nth` times before. */
    struct nonce opener;
    uint32_t nth;
    bool default_step; /* `step` is to be the number of times that the rank has opened the name */
    const char *mask;  /* "" or NULL for none */
    /* Only a journal says this: release 0.1.0 opened the dataset, whose rows are judged and scored
     * by that release's rules. */
    bool from_format_1;
};

struct attach_request {
    uint32_t handle;
    const char *name;
    int64_t step;       /* -1 for the one opened last */
    int64_t generation; /* 0 for the latest */
};

struct opened {
    int64_t step;
    int64_t generation;
    bool leads;             /* this rank was the first to open the generation */
    bool inherits_promises; /* some promised metric has no rank left to compute it */
};

struct handle_request {
    uint32_t handle;
    int64_t number;
    const char *text;
};

struct wait_request {
    uint32_t handle;
    uint32_t result;  /* a new handle */
    bool partial;     /* an incomplete dataset will do, and so will what is there at the deadline */
    bool unpublished; /* promised metrics need not have come */
    int64_t timeout_ms;
    uint32_t claim; /* 0, or enum muster_claim to wait for a turn to write the rows */
};

struct eval_request {
    uint32_t handle; /* of a result */
    uint32_t result; /* a new handle */
    size_t metric_count;
    const struct muster_metric_spec *metrics;
};

struct read_request {
    uint32_t result;
    int64_t first_row;
    size_t field_count; /* 0 for all */
    const uint32_t *fields;
};

/* Reads or writes the greeting that begins a connection: magic, protocol number and release. */
void login_greeting_codec(struct codec *codec, struct login_greeting *greeting);

/* Encodes or decodes a worker's login. It begins with the sender's protocol number and release,
 * which decoding skips. */
void hello_codec(struct codec *codec, struct hello *hello);
/* Encodes or decodes a query of the admin API: a token and a URL path. It begins with the sender's
 * protocol number and release, which decoding skips. */
void admin_query_codec(struct codec *codec, struct admin_query *query);

/* Reads or writes the aggregator's answer to a login that it accepts. */
void welcome_codec(struct codec *codec, struct welcome *welcome);
/* Encodes or decodes an error: its code, the handle or protocol number that it concerns, and its
 * message. */
void failure_codec(struct codec *codec, struct failure *failure);
/* Reads or writes one of the messages that set up or drop a worker's data link. */
void link_message_codec(struct codec *codec, struct link_message *link);
/* Reads or writes the list of the aggregator's usable RDMA ports. */
void port_list_codec(struct codec *codec, struct port_list *list);
/* Reads or writes an acknowledgement of how much of the data stream has arrived and is stored. */
void ack_codec(struct codec *codec, struct ack *ack);
/* Reads or writes the figures that a worker sends with a heartbeat. */
void worker_report_codec(struct codec *codec, struct worker_report *report);
/* Reads or writes the HTTP status and JSON that answer an admin's query. */
void admin_answer_codec(struct codec *codec, struct admin_answer *answer);
/* Reads or writes a rank's request to open a dataset. */
void open_request_codec(struct codec *codec, struct open_request *open);
/* Reads or writes a request that picks datasets by name, step and generation. */
void attach_request_codec(struct codec *codec, struct attach_request *attach);
/* Reads or writes the reply to a request to open or attach a dataset. */
void opened_codec(struct codec *codec, struct opened *opened);
/* Reads or writes the reply to a request to remove datasets. */
void removed_codec(struct codec *codec, struct muster_removal *removed);
/* Reads or writes the counts that say how far a dataset has got. */
void progress_codec(struct codec *codec, struct muster_progress *progress);
/* Encodes or decodes a simple request about an open dataset or result, such as to flush, finish or
 * release it: its handle, a number and a text. */
void handle_request_codec(struct codec *codec, struct handle_request *request);
/* Reads or writes a request to wait for a dataset's result. */
void wait_request_codec(struct codec *codec, struct wait_request *wait);
/* Reads or writes a request for a result's rows. */
void read_request_codec(struct codec *codec, struct read_request *read);
/* Reads or writes one computed metric, with its values. */
void metric_codec(struct codec *codec, struct muster_metric *metric);
/* Reads or writes a request to compute further metrics on a result. */
void eval_request_codec(struct codec *codec, struct eval_request *eval);

/* Reads or writes a result's summary without its metrics, which follow it as a list. */
void summary_codec(struct codec *codec, struct muster_summary *summary);

/* Encodes the `*count` computed metrics in `given`, and returns `given`. When decoding, sets
 * `*count` and returns the list, which the codec owns. */
const struct muster_metric *metrics_codec(struct codec *codec, const struct muster_metric *given,
                                          size_t *count);

/* Fails unless the options for opening a dataset are valid and within the limits. The worker calls
 * it too, so that it never sends more than those allow. Requests replayed from the journal are
 * checked with it, so it must go on accepting what any release has accepted. */
int open_request_check(const struct open_request *open, struct muster_error *error);
/* Checks that metrics have distinct, valid names and are within the limits. The worker calls it
 * too, so that it never sends more than those allow. */
int metric_specs_check(const struct muster_metric_spec *specs, size_t count,
                       struct muster_error *error);

#endif
