/* The vocabulary that workers and the aggregator share: errors, columns and results. */
#ifndef MUSTER_TYPES_H
#define MUSTER_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Every call that can fail returns 0 or one of these. They also travel on the wire. */
enum muster_status {
    MUSTER_OK = 0,
    MUSTER_E_INVALID = -1,      /* a bad argument, or a call out of order */
    MUSTER_E_LIMIT = -2,        /* past one of the limits in docs/limits.md */
    MUSTER_E_NO_MEMORY = -3,    /* here or in the aggregator */
    MUSTER_E_TIMEOUT = -4,      /* the message says what was being waited for */
    MUSTER_E_INTERRUPTED = -5,  /* the caller's `interrupted` hook ended a wait */
    MUSTER_E_DISCONNECTED = -6, /* the aggregator cannot be reached, or has lost this worker */
    MUSTER_E_DENIED = -7,       /* the token is missing or wrong */
    MUSTER_E_PROTOCOL = -8,     /* the peer sent something malformed */
    MUSTER_E_MISMATCH = -9,     /* ranks or pushes disagree on a column or an option */
    MUSTER_E_INCOMPLETE = -10,  /* ranks or rows are missing */
    MUSTER_E_CONFLICT = -11,    /* rows with one key differ */
    MUSTER_E_SUPERSEDED = -12,  /* a newer launch, or process, has taken this one's place */
    MUSTER_E_NOT_FOUND = -13,   /* no such dataset, column or metric */
    MUSTER_E_UNSUPPORTED = -14, /* this build or this machine cannot do it */
    MUSTER_E_SYSTEM = -15,      /* a system call failed */
    MUSTER_E_METRIC = -16,      /* a metric cannot read a push, whose rows were still taken */
};

/* Filled in when a call fails. The message names the cause and, where there is one, the cure. */
struct muster_error {
    int code;
    char message[1020];
};

enum muster_type {
    /* No values: every row is missing or, if ndim > 0, has no elements but missing ones. Fits a
     * column of any type. */
    MUSTER_NULL = 0,
    MUSTER_BOOL, /* one byte; zero is false */
    MUSTER_I8,
    MUSTER_I16,
    MUSTER_I32,
    MUSTER_I64,
    MUSTER_U8,
    MUSTER_U16,
    MUSTER_U32,
    MUSTER_U64,
    MUSTER_F16,
    MUSTER_BF16,
    MUSTER_F32,
    MUSTER_F64,
    MUSTER_TEXT, /* UTF-8, which may hold NUL */
    MUSTER_BYTES,
    /* Text holding one JSON value, for rows that no tensor can describe. A time or decimal in it is
     * a typed value: the byte 0x1E, a `logical_type`, a space, the element of that type as text,
     * and 0x1E again. So "\036tdD 1\036" is 1970-01-02. muster_read gives typed values as they were
     * pushed; muster_fetch gives ISO 8601 strings and numbers in their place. */
    MUSTER_JSON,
    /* The parent of the columns named "<name>.*". It has no values, so it needs pushing only to
     * say, with `valid`, that some rows have no dict at all. */
    MUSTER_DICT,
};

enum muster_column_flag {
    MUSTER_RAGGED = 1 << 0, /* `shape` holds ndim sizes for each row */
    MUSTER_REPEAT = 1 << 1, /* the buffers hold one row, which stands for every row */
    MUSTER_WIDEN = 1 << 2,  /* MUSTER_I64 that becomes floats or decimals if other pushes are */
    MUSTER_DEVICE = 1 << 3, /* `data` is a CUDA device pointer; other buffers are on the host */
};

#define MUSTER_MAX_DIMS 8

/* The name of a bool column that marks the rows which a sampler may have repeated as padding. It is
 * never in a result. With a key, a marked row conflicts with no copy, and is kept if it has none;
 * so a whole batch may be marked. With no key, a marked row is dropped. */
#define MUSTER_PADDING_COLUMN "muster:padding"

/* One column of a batch of rows. A column of scalars needs only the first three members. */
struct muster_column {
    /* Dots nest: "scores.dice" is the key "dice" of the dict "scores". A backslash takes the dot
     * or backslash after it literally. */
    const char *name;
    uint32_t type;          /* enum muster_type */
    const void *data;       /* every row's elements, back to back in row-major order */
    uint32_t flags;         /* enum muster_column_flag */
    uint32_t ndim;          /* dimensions of one row; 0 for scalars */
    const int64_t *shape;   /* ndim sizes, or rows * ndim of them with MUSTER_RAGGED */
    const int64_t *offsets; /* text, bytes, JSON: element i is data[offsets[i]..offsets[i + 1]) */
    const uint8_t *valid;   /* NULL, or a byte a row: 0 marks it missing. It keeps its place. */
    /* MUSTER_DEVICE only. NULL if `data` is contiguous, else ndim + 1 steps in elements: from one
     * row to the next, then along each dimension. A ragged column has to be contiguous. */
    const int64_t *strides;
    void *stream; /* MUSTER_DEVICE only: its own CUDA stream, or NULL for the push's */
    /* NULL, or what the elements stand for, as a format string of Arrow's C data interface:
     *
     *   "tss:ZONE", "tsm:ZONE", "tsu:ZONE", "tsn:ZONE"   a timestamp; ZONE may be empty  I64
     *   "tdD"; "tdm"                                     a date                          I32; I64
     *   "tts", "ttm"; "ttu", "ttn"                       a time of day                   I32; I64
     *   "tDs", "tDm", "tDu", "tDn"                       a duration                      I64
     *   "d:PRECISION,SCALE", which may end in ",32", ",64" or ",256"   a decimal         TEXT
     *
     * Times count as in Arrow. A decimal is its shortest text with no exponent, such as "-0.5". */
    const char *logical_type;
    /* NULL or, if ndim > 0, a byte an element: 0 marks it missing. It keeps its place. */
    const uint8_t *element_valid;
};

/* A metric to compute at the seal, such as {"auc", "auroc(score, label)"}. */
struct muster_metric_spec {
    const char *name;
    const char *expression;
};

/* What to do when rows with one key differ. */
enum muster_on_conflict {
    /* An error, unless they differ by rounding, a sampler repeated them, or one was resumed. */
    MUSTER_CONFLICT_AUTO = 0,
    MUSTER_CONFLICT_WARN,  /* a warning, if they differ in any bit */
    MUSTER_CONFLICT_ERROR, /* an error, if they differ in any bit */
};

/* A rank's part in writing the rows of a failed dataset: see muster_claim_partial. */
enum muster_claim {
    MUSTER_CLAIM_ASK = 1, /* it wants them written, and cannot do it */
    MUSTER_CLAIM_OFFER,   /* it wants them written, and does it unless a rank stands by */
    /* It does it when the dataset fails or another rank asks, until the dataset has closed. */
    MUSTER_CLAIM_STANDBY,
};

#define MUSTER_NOTE_SIZE 8192 /* of muster_note_partial's text, with its NUL */

/* What a metric of your own should know of a column of numbers. The built-in ones fail where one of
 * these leaves their value in doubt. */
enum muster_field_flag {
    /* A push gave one value for several rows. If that was their total, the column's sum is wrong.
     */
    MUSTER_FIELD_REPEATED = 1 << 0,
    /* Some of such a push's rows were dropped, and its value is no constant. If that was their
     * mean, it includes the dropped rows. */
    MUSTER_FIELD_INCLUDES_DROPPED = 1 << 1,
    /* Some rows hold missing elements, so the column is read with `element_valid`. */
    MUSTER_FIELD_MISSING_ELEMENTS = 1 << 2,
};

/* One column of an assembled dataset. A dict comes before the columns in it. */
struct muster_field {
    const char *name;
    uint32_t type;
    uint32_t ndim;
    int64_t shape[MUSTER_MAX_DIMS]; /* -1 where the size varies by row */
    int32_t parent;                 /* the index of the dict that holds it, or -1 */
    bool has_missing;
    uint64_t flags;           /* enum muster_field_flag */
    const char *logical_type; /* NULL, or as in struct muster_column */
};

/* One number or array that a metric produced. */
struct muster_value {
    const char *part; /* "" for the metric's main value, else a name such as "threshold" */
    /* NULL for the whole dataset, else the value of `by=` that its rows share. Text is as it was
     * pushed, control characters included, but with each NUL as the bytes C0 80. */
    const char *slice;
    uint32_t ndim;
    int64_t shape[2];
    const double *data;
};

struct muster_metric {
    const char *name;
    const char *expression;
    int status;       /* 0, or why this metric alone failed */
    const char *note; /* the error, or why the value is NaN; else "" */
    double value;     /* the main value if it is one number, else NaN */
    int64_t rows_used;
    int64_t rows_ignored;
    size_t value_count;
    const struct muster_value *values;
    const char *json;    /* a published value in full, in a form of its publisher's; else "" */
    int32_t promised_by; /* the rank that publishes it, or -1 if the aggregator computes it */
    uint64_t reserved[4];
};

/* What muster_remove did. */
struct muster_removal {
    uint64_t datasets;
    uint64_t bytes;  /* of their rows */
    uint64_t spared; /* datasets that match, but are not yet done with */
};

/* How far a dataset has got. */
struct muster_progress {
    int64_t rows;          /* stored so far, with duplicates */
    uint32_t absent_ranks; /* that it needs, and that have not opened it */
    uint32_t open_ranks;   /* that have opened it, and have neither finished nor been lost */
};

/* Everything about a result but its rows. Later releases may append members. */
struct muster_summary {
    const char *name;
    int64_t step;
    int64_t generation;  /* from 1, for this name and step */
    bool complete;       /* false labels a partial result */
    const char *problem; /* why it is not complete; else "" */
    const char *warning; /* a line for each thing that a person should be told; else "" */
    int64_t rows;        /* distinct rows */
    int64_t duplicates;  /* copies removed */
    int64_t conflicts; /* of those, the ones that differed, and that on_conflict does not excuse */
    size_t missing_rank_count;
    const int64_t *missing_ranks; /* will never finish */
    size_t pending_rank_count;
    const int64_t *pending_ranks; /* may yet finish */
    size_t missing_id_count;
    const int64_t *missing_ids; /* ascending; the first 65,536 */
    size_t field_count;
    const struct muster_field *fields;
    size_t metric_count;
    const struct muster_metric *metrics;
};

#endif
