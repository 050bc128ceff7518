#include "worker/cli/login.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/setting.h"
#include "common/token/given.h"
#include "common/wire/protocol.h"

/* A person is waiting, and no aggregator is about to start. */
enum { CONNECT_TIMEOUT_MS = 3000 };

void login_describe_flags(struct login *login, struct flag out[static LOGIN_FLAGS])
{
    const struct flag flags[LOGIN_FLAGS] = {
        {"--address", "HOST:PORT", "the aggregator (MUSTER_ADDRESS)", &login->address},
        {"--job", "NAME", "the job (the one that MUSTER_TOKEN is for)", &login->job},
        {"--secret-file", "FILE", "in place of a token: the aggregator's secret",
         &login->secret_file},
    };
    memcpy(out, flags, sizeof flags);
}

/* Finds the address, token and connect timeout to log in with. The token is derived from the secret
 * file if --secret-file was given, or the environment has no token for the job. With
 * `accepts_admin`, the admin's token counts as one for any job. */
static int resolve_credentials(const struct login *login, bool accepts_admin,
                               struct credentials *out, struct muster_error *error)
{
    *out = (struct credentials){.connect_timeout_ms = CONNECT_TIMEOUT_MS};
    const char *timeout = setting_variable("MUSTER_CONNECT_TIMEOUT");
    if (timeout)
        TRY(setting_duration(timeout, "MUSTER_CONNECT_TIMEOUT", 1, &out->connect_timeout_ms,
                             error));
    if (!login->secret_file)
        TRY(token_load(NULL, out->token, error));
    struct token given;
    if (out->token[0])
        TRY(token_parse(out->token, &given, error));
    bool token_fits = out->token[0] && (!login->job || strcmp(given.claims.job, login->job) == 0 ||
                                        (accepts_admin && !given.claims.job[0]));
    out->is_admin = token_fits ? !given.claims.job[0] : !login->job;
    if (!token_fits && !login->secret_file && !secret_default_file_exists())
        return FAIL(error, MUSTER_E_DENIED,
                    "no token%s was given; set MUSTER_TOKEN or MUSTER_TOKEN_FILE, or on the "
                    "aggregator's host give --secret-file",
                    login->job ? " for that job" : "");
    if (!token_fits) {
        struct secret secret;
        TRY(secret_for_signing(login->secret_file, &secret, error));
        TRY(token_derive(&secret, login->job, out->token, error));
    }

    /* Whoever has the secret is on the aggregator's host. */
    const char *address = login->address ? login->address : setting_variable("MUSTER_ADDRESS");
    if (!address && token_fits)
        return FAIL(error, MUSTER_E_INVALID,
                    "no address was given; set MUSTER_ADDRESS, or give --address HOST:PORT");
    return address_clean(address ? address : "127.0.0.1:" DEFAULT_PORT,
                         login->address ? "--address" : "MUSTER_ADDRESS", out->address,
                         sizeof out->address, error);
}

int login_resolve(const struct login *login, struct credentials *out, struct muster_error *error)
{
    return resolve_credentials(login, true, out, error);
}

int login_resolve_job(const struct login *login, struct credentials *out,
                      struct muster_error *error)
{
    TRY(resolve_credentials(login, false, out, error));
    if (out->is_admin)
        return FAIL(error, MUSTER_E_INVALID,
                    "this command works on one job; set MUSTER_TOKEN to that job's token, or on "
                    "the aggregator's host give --job");
    return 0;
}

int login_connect(const struct login *login, muster_worker **out, struct muster_error *error)
{
    struct credentials credentials;
    TRY(login_resolve_job(login, &credentials, error));
    return muster_connect(MUSTER_OPTIONS(.address = credentials.address, .token = credentials.token,
                                         .connect_timeout_ms = credentials.connect_timeout_ms,
                                         .reader = true),
                          out, error);
}
