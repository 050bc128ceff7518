/* What a result says, apart from its rows. It outlasts them, and never changes once it is shared.
 *
 * A dataset's last summary is also saved in its journal, so that admins see its state and metrics
 * after a restart. That copy is only ever shown: a worker's answer is always computed from the
 * rows. */
#ifndef SERVER_DATASET_SUMMARY_H
#define SERVER_DATASET_SUMMARY_H

#include "server/journal/format.h"

struct result_summary {
    _Atomic size_t references;
    struct buffer encoded; /* as in a reply: a struct muster_summary, and then its metrics */
    size_t metrics_offset;
    double assembly_seconds, metric_seconds; /* for the stats alone */
    int code;                                /* why the result is not complete, or 0 */
    char problem[];                          /* the same, for a person */
};

/* Makes a result's summary, with one reference. `code` is the error that says why the result is not
 * complete, or 0. Encodes `contents` but for its metrics, which the caller appends. Returns NULL if
 * there is no memory. */
struct result_summary *result_summary_new(int code, struct muster_summary *contents);

/* Takes a reference to the summary, and returns the summary. Accepts NULL, and takes no lock. */
struct result_summary *result_summary_reference(struct result_summary *summary);
/* Drops a reference, and frees the summary with the last. Accepts NULL, and takes no lock. */
void result_summary_unreference(struct result_summary *summary);

/* Decodes the summary into `out`, with its metrics. That lasts until codec_free is called on the
 * codec that is returned, whose `failed` is set if there was no memory. */
struct codec result_summary_decode(const struct result_summary *summary,
                                   struct muster_summary *out);

/* Encodes a result's summary as the body of a journal record, for the caller to free. The body is
 * empty if the summary is not worth saving: it is too large, or says the same as `saved`, the one
 * in the journal already, which may be NULL. */
struct buffer result_summary_to_record(const struct result_summary *summary,
                                       const struct result_summary *saved);

/* Makes a summary from the body of the journal record in which it was saved. */
int result_summary_from_record(struct codec *body, struct result_summary **out,
                               struct muster_error *error);

#endif
