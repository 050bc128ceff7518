#include "common/token/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/directories.h"
#include "common/base/setting.h"

#define SERVICE_HOME "/var/lib/muster"

int write_private_file(const char *path, const char *text, bool replace, struct muster_error *error)
{
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s.XXXXXX", path) >= (int)sizeof draft)
        return FAIL(error, MUSTER_E_LIMIT, "a path is longer than %d bytes", PATH_MAX - 8);
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0 && errno == ENOENT &&
        strncmp(path, SERVICE_HOME "/.", sizeof SERVICE_HOME + 1) == 0)
        return FAIL(error, MUSTER_E_SYSTEM, "there is no %s yet; start the service first", path);
    if (file < 0)
        return FAIL_ERRNO(error, "cannot create %s", path);
    bool written = dprintf(file, "%s", text) >= 0 && fsync(file) == 0;
    written = close(file) == 0 && written;
    bool placed =
        written && (replace ? rename(draft, path) == 0 : link(draft, path) == 0 || errno == EEXIST);
    int status = placed ? 0 : FAIL_ERRNO(error, "cannot write %s", path);
    unlink(draft);
    return status;
}

/* The path of the user's own secret file, under XDG_CONFIG_HOME or else HOME. */
static int default_path(char path[static PATH_MAX], struct muster_error *error)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    const char *home = getenv("HOME");
    if (config && *config)
        snprintf(path, PATH_MAX, "%s/muster/secret", config);
    else if (home && *home)
        snprintf(path, PATH_MAX, "%s/.config/muster/secret", home);
    else
        return FAIL(error, MUSTER_E_INVALID, "HOME is not set, so give --secret-file");
    return 0;
}

bool secret_default_file_exists(void)
{
    char path[PATH_MAX];
    return default_path(path, NULL) == 0 && access(path, F_OK) == 0;
}

/* Writes a new random secret to `path`, unless another process has just written one. */
static int create_secret(const char *path, struct muster_error *error)
{
    struct secret secret;
    TRY(secret_generate(&secret, error));
    char line[sizeof secret.text + 1];
    snprintf(line, sizeof line, "%s\n", secret.text);
    return write_private_file(path, line, false, error);
}

/* Whether other users have access to a secret file. Root may let a group read it, as Kubernetes
 * does with a pod's fsGroup. */
static bool is_open_to_others(const struct stat *status)
{
    mode_t shared = status->st_uid == 0 ? S_IRGRP : 0;
    return S_ISREG(status->st_mode) && status->st_mode & (S_IRWXG | S_IRWXO) & ~shared;
}

int secret_load(const char *path, struct secret *out, struct muster_error *error)
{
    char own_path[PATH_MAX];
    if (!path) {
        TRY(default_path(own_path, error));
        char copy[PATH_MAX];
        directories_make(dirname(memcpy(copy, own_path, sizeof copy)), NULL);
        path = own_path;
    }
    struct stat status;
    if (stat(path, &status) != 0)
        TRY(create_secret(path, error));
    else if (is_open_to_others(&status))
        return FAIL(error, MUSTER_E_DENIED,
                    "other users can get at the secret in %s; run `chmod 600` on it", path);
    TRY(setting_read_file(path, "the secret", out->text, sizeof out->text, error));
    if (strlen(out->text) < MIN_SECRET_BYTES)
        return FAIL(error, MUSTER_E_DENIED,
                    "the secret in %s is shorter than %d bytes; remove the file to have a good one "
                    "made",
                    path, MIN_SECRET_BYTES);
    return 0;
}

/* Whether the home directory of Muster's system service exists on this host, and belongs to a user
 * other than this process's. */
static bool service_runs_as_another_user(void)
{
    struct stat home;
    return stat(SERVICE_HOME, &home) == 0 && home.st_uid != geteuid();
}

int token_from_secret(const char *path, const char *job, struct token_claims claims,
                      char token[static MAX_TOKEN_BYTES + 1], struct muster_error *error)
{
    /* A mistyped path would otherwise give a token that no aggregator accepts. */
    if (path && access(path, F_OK) != 0)
        return FAIL_ERRNO(error, "cannot find %s, which `muster serve` would make", path);
    bool is_new = !path && !secret_default_file_exists();
    if (is_new && service_runs_as_another_user())
        return FAIL(error, MUSTER_E_DENIED,
                    "you have no secret, and this host's service has its own; run this as "
                    "`sudo -u muster muster ...`, or give --secret-file");
    struct secret secret;
    TRY(secret_load(path, &secret, error));
    if (is_new)
        fprintf(stderr, "muster: made you a new secret, so this token is good only for aggregators "
                        "that you start from now on\n");
    return token_sign(&secret, job, claims, token, error);
}
