/* Every limit on input, with its reason. docs/limits.md lists them for users. */
#ifndef COMMON_BASE_LIMITS_H
#define COMMON_BASE_LIMITS_H

#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* Names appear in errors, which have room for a few of them. */
#define MAX_NAME_BYTES 255
#define MAX_JOB_NAME_BYTES 64
/* A digest of the samples that ranks share: room for a SHA-256 in hexadecimal. */
#define MAX_SAMPLES_DIGEST_BYTES 64
#define MAX_TOKEN_BYTES 256

/* Each dataset and launch has a slot for every rank. */
#define MAX_WORLD_SIZE 65536
/* A login names its process and that one's nearest ancestors, up to this many in all. */
#define MAX_ANCESTRY 16
/* A login describes its program in up to this many 32-bit hashes. */
#define MAX_PROGRAM_WORDS 768

/* A chunk maps columns with 16 bits each. Dicts count as columns. */
#define MAX_COLUMNS 4096
/* Readers recurse once for each level. */
#define MAX_NESTING 16

/* The aggregator sets a whole push aside before its bytes arrive. */
#define MAX_PUSH_BYTES (16 * GIB)
/* The index names a row by two 32-bit numbers. */
#define MAX_PUSH_ROWS INT32_MAX
#define MAX_DATASET_ROWS UINT32_MAX

/* Sorting recurses once for each column, and each seven bytes, of a key. */
#define MAX_KEY_COLUMNS 8
#define MAX_KEY_BYTES 4096

/* All of a dataset's metrics travel in one request. */
#define MAX_METRICS 256
#define MAX_EXPRESSION_BYTES 1024

/* A published metric travels in one request, and is kept with the dataset. Its JSON needs room for
 * 60 MiB of arrays in base64, or of text with every character escaped by a backslash. */
#define MAX_PUBLISHED_BYTES (124 * MIB)

/* Keeps a summary small when most of a large dataset is absent. */
#define MAX_MISSING_IDS 65536

/* What one worker can make the aggregator hold for it. */
#define MAX_HANDLES 65536
#define MAX_PENDING_REQUESTS 512

/* The default quotas of a job: a pass a minute for two months, and a reader beside each rank. */
#define DEFAULT_JOB_DATASETS 100000
#define DEFAULT_JOB_CONNECTIONS (2 * MAX_WORLD_SIZE)

/* Half of the memory must hold the index and scratch of a useful dataset. */
#define MIN_MEMORY_BYTES (16 * MIB)

/* A peer that has not logged in may send only a login. A reply has to hold a row, which may be a
 * whole push. */
#define MAX_LOGIN_BYTES (4 * KIB)
#define MAX_REQUEST_BYTES (128 * MIB)
#define MAX_REPLY_BYTES (MAX_PUSH_BYTES + 64 * MIB)

/* Clients of the admin API: the size of a request's line and headers, which allows for a proxy's
 * cookies; how many may be connected, since each may hold an answer; and how long each has to send
 * a request, and then to read the answer and send the next. */
#define MAX_HTTP_HEAD_BYTES (16 * KIB)
#define MAX_ADMIN_CLIENTS 64
#define ADMIN_REQUEST_TIMEOUT_MS 10000
#define ADMIN_RESPONSE_TIMEOUT_MS 30000

/* These keep an answer of the admin API to a few megabytes, and bound how long it holds a lock. */
#define MAX_PAGE_ITEMS 1000
#define MAX_PAGE_BYTES MIB
#define MAX_CURVE_POINTS 10000
#define MAX_SHOWN_NUMBERS 262144
#define MAX_CELL_ELEMENTS 256
#define MAX_CELL_BYTES (4 * KIB)

/* The jobs that have series of their own in /metrics, since Prometheus keeps each in memory. */
#define MAX_JOBS_WITH_SERIES 1000

/* Connections that have yet to log in. Each may hold some 200 KiB of a TLS handshake. */
#define MAX_PENDING_LOGINS 8192

/* The aggregator's limit on open files: the least that it starts with, and how many it keeps from
 * workers, for readers and the disk. */
#define MIN_DESCRIPTORS 64
#define SPARE_DESCRIPTORS 16
#define WORKER_DESCRIPTORS 2 /* the least that one takes: its connection and its link */

/* Anyone can be refused, so this bounds how fast a stranger can fill the log. */
#define MAX_REFUSAL_LINES 100
#define REFUSAL_PERIOD_MS 10000

/* A client of the admin API that goes on asking gets another audit line after this long. */
#define AUDIT_REPEAT_MS 600000

/* A frame is resent whole after a disconnection, so it stays small. */
#define MAX_FRAME_BYTES MIB

#define MIN_RING_BYTES (64 * KIB)
#define MAX_RING_BYTES (4 * GIB)
#define MIN_WINDOW_BYTES (64 * KIB)
#define MAX_WINDOW_BYTES (16 * MIB)

/* With a shorter lease, a scheduling delay would look like a dead worker. The longest duration
 * keeps deadlines from overflowing. */
#define MIN_LEASE_MS 100
#define MAX_DURATION_MS ((int64_t)365 * 24 * 3600 * 1000)

#endif
