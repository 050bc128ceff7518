/* The log's audit lines: who logged in or was refused, and who read or removed rows. They never
 * hold a token. Any thread may call these, under any lock. */
#ifndef SERVER_BASE_AUDIT_H
#define SERVER_BASE_AUDIT_H

#include "common/token/token.h"
#include "server/base/log.h"

/* Room for "[IPV6%INTERFACE]:PORT". */
enum { PEER_TEXT_BYTES = 80 };

/* Who has connected. */
struct audit_client {
    const char *peer;                  /* HOST:PORT, or "" if that is not known */
    const struct token_claims *claims; /* NULL unless it has proved that it has that token */
};

/* Logs that the client has logged in as `role`, such as "worker". `rank` is NULL if it has none. */
void audit_login(struct audit_client client, const char *role, const uint32_t *rank);

/* Logs that a connection or a request was refused. Past MAX_REFUSAL_LINES in REFUSAL_PERIOD_MS it
 * only counts them, and the next refusal that is logged gives the count. */
void audit_refusal(struct audit_client client, const char *reason, int64_t now);

/* Logs that the client has begun to read the dataset that `topic` names, which has `rows` rows. */
void audit_export(struct audit_client client, struct log_topic topic, int64_t rows);

/* Logs that the dataset that `topic` names, or just its rows, went for good because of `cause`,
 * such as "--retain". `client` is the one who asked, or all zeros. */
void audit_removal(struct audit_client client, struct log_topic topic, const char *cause,
                   int64_t rows, uint64_t bytes);

#endif
