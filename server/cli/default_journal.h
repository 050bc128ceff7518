/* Where `muster serve` keeps its journal when it is given no --data-dir.
 *
 * A user's journals are STATE/muster/journals/PORT-N, or with --spill-dir DIR they are
 * DIR/muster-journals-UID/PORT-N. PORT is as --listen gives it. N is more than 1 only if several
 * aggregators have had that port at once: on different hosts, or as port 0. Each journal notes who
 * last started on it, so that each of those finds its own again. */
#ifndef SERVER_CLI_DEFAULT_JOURNAL_H
#define SERVER_CLI_DEFAULT_JOURNAL_H

#include "server/cli/cli.h"

/* Starts `host->service` on a journal of its port that is not in use, and leaves that directory in
 * `host->storage.data_dir`. It takes the one whose last start was most like this one, of equals the
 * one that changed last, and a new one if all are in use. */
int default_journal_start_service(struct host *host, struct service_config config,
                                  struct muster_error *error);

#endif
