#include "server/admin/repeats.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool repeats_is_first(struct repeats *repeats, struct audit_client client, struct log_topic topic,
                      int64_t now)
{
    const struct token_claims *claims = client.claims;
    const char *port = strrchr(client.peer, ':');
    char key[sizeof repeats->firsts->key];
    snprintf(key, sizeof key, "%.*s %s %d %" PRId64 " %" PRIu32 " %s %" PRId64 " %" PRId64 " %s",
             port ? (int)(port - client.peer) : 0, client.peer, claims->job, (int)claims->access,
             claims->expires_at, claims->secret_id, topic.job ? topic.job : "", topic.step,
             topic.generation, topic.dataset ? topic.dataset : "");
    for (size_t i = 0; i < COUNT_OF(repeats->firsts); i++)
        if (now < repeats->firsts[i].until && strcmp(key, repeats->firsts[i].key) == 0)
            return false;
    size_t oldest = repeats->count++ % COUNT_OF(repeats->firsts);
    memcpy(repeats->firsts[oldest].key, key, sizeof key);
    repeats->firsts[oldest].until = now + AUDIT_REPEAT_MS;
    return true;
}
