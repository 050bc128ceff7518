#include "common/token/secret.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/directories.h"
#include "common/base/setting.h"
#include "common/token/given.h"

#define SERVICE_HOME "/var/lib/muster"

enum { SECRET_FILE_BYTES = 4097 };

/* As write_private_file. Unless `like` is NULL, the file gets its owner, group and mode. */
static int place_file(const char *path, const char *text, bool replace, const struct stat *like,
                      struct muster_error *error)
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
    bool written = (!like || (fchown(file, like->st_uid, like->st_gid) == 0 &&
                              fchmod(file, like->st_mode & ACCESSPERMS) == 0)) &&
                   dprintf(file, "%s", text) >= 0 && fsync(file) == 0;
    written = close(file) == 0 && written;
    bool placed =
        written && (replace ? rename(draft, path) == 0 : link(draft, path) == 0 || errno == EEXIST);
    int status = placed ? 0 : FAIL_ERRNO(error, "cannot write %s", path);
    unlink(draft);
    return status;
}

int write_private_file(const char *path, const char *text, bool replace, struct muster_error *error)
{
    return place_file(path, text, replace, NULL, error);
}

/* The path of the user's own secret file, under XDG_CONFIG_HOME or else the home. */
static int default_path(char path[static PATH_MAX], struct muster_error *error)
{
    const char *config = getenv("XDG_CONFIG_HOME");
    bool has_config = config && *config;
    char home[PATH_MAX];
    if (!has_config && !directories_find_home(home))
        return FAIL(error, MUSTER_E_INVALID,
                    "you have no home to keep a secret in; set HOME to a directory that you can "
                    "write to, or give --secret-file");
    if (snprintf(path, PATH_MAX, "%s%s/muster/secret", has_config ? config : home,
                 has_config ? "" : "/.config") >= PATH_MAX)
        return FAIL(error, MUSTER_E_LIMIT,
                    "the path of the secret is too long; give --secret-file");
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

/* Does create_secret for the user's own file, whose directory may be missing. */
static int create_default_secret(const char path[static PATH_MAX], struct muster_error *error)
{
    char copy[PATH_MAX];
    const char *directory = dirname(memcpy(copy, path, sizeof copy));
    directories_make(directory, NULL);
    struct muster_error cause;
    if (access(directory, W_OK | X_OK) != 0)
        error_set(&cause, 0, "cannot keep a secret in %s, which cannot be written", directory);
    else if (create_secret(path, &cause) == 0)
        return 0;
    return FAIL(error, MUSTER_E_SYSTEM,
                "%s; set %s to a directory that you can write to, or give --secret-file",
                cause.message, setting_variable("XDG_CONFIG_HOME") ? "XDG_CONFIG_HOME" : "HOME");
}

/* Whether other users have access to a secret file. Root may let a group read it, as Kubernetes
 * does with a pod's fsGroup. */
static bool is_open_to_others(const struct stat *status)
{
    mode_t shared = status->st_uid == 0 ? S_IRGRP : 0;
    return S_ISREG(status->st_mode) && status->st_mode & (S_IRWXG | S_IRWXO) & ~shared;
}

/* Whether a line of a secret file is a comment, or a heading as PEM files have. Neither is hard to
 * guess. */
static bool is_remark(const char *line)
{
    return line[0] == '#' || strncmp(line, "-----", 5) == 0;
}

/* Whether a trimmed line of a secret file is a secret. */
static bool is_secret_line(const char *line)
{
    return !is_remark(line) && strlen(line) >= MIN_SECRET_BYTES;
}

/* Cuts a comment off the end of a trimmed line, if it follows a generated secret. In any other
 * secret, "#" may be a part of it. */
static void cut_comment(char *line)
{
    size_t digits = strspn(line, HEX_DIGITS);
    if (digits == MAC_DIGITS && line[digits + strspn(line + digits, " \t")] == '#')
        line[digits] = '\0';
}

/* Takes each line of a secret file's trimmed text as a secret, except remarks and lines that are
 * too short. If that leaves none, the whole text is the one secret, as it always was in 0.1.0. */
static int parse_secrets(const char *text, const char *path, struct secrets *out,
                         struct muster_error *error)
{
    *out = (struct secrets){0};
    char lines[SECRET_FILE_BYTES];
    snprintf(lines, sizeof lines, "%s", text);
    char *rest;
    for (char *line = strtok_r(lines, "\r\n", &rest); line; line = strtok_r(NULL, "\r\n", &rest)) {
        char trimmed[SECRET_FILE_BYTES];
        TRY(setting_trim(line, path, trimmed, sizeof trimmed, error));
        if (!is_secret_line(trimmed))
            continue;
        cut_comment(trimmed);
        if (out->count == MAX_SECRETS)
            return FAIL(error, MUSTER_E_LIMIT, "%s has more than %d secrets, one on each line",
                        path, MAX_SECRETS);
        TRY(setting_trim(trimmed, "the secret", out->list[out->count++].text, MAX_SECRET_BYTES + 1,
                         error));
    }
    if (out->count)
        return 0;
    if (strlen(text) < MIN_SECRET_BYTES)
        return FAIL(error, MUSTER_E_DENIED,
                    "the secret in %s is shorter than %d bytes; remove the file to have a good one "
                    "made",
                    path, MIN_SECRET_BYTES);
    out->count = 1;
    return setting_trim(text, "the secret", out->list[0].text, MAX_SECRET_BYTES + 1, error);
}

/* As secrets_read, and copies the file's trimmed text to `text`. */
static int read_text_and_secrets(const char *path, char text[static SECRET_FILE_BYTES],
                                 struct secrets *out, struct muster_error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && is_open_to_others(&status))
        return FAIL(error, MUSTER_E_DENIED,
                    "other users can get at the secret in %s; run `chmod 600` on it", path);
    TRY(setting_read_file(path, "the secret", text, SECRET_FILE_BYTES, error));
    TRY(parse_secrets(text, path, out, error));
    char token[MAX_TOKEN_BYTES + 1];
    if (token_find(text, "", token, NULL) == 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "%s holds a token, not a secret; name it in MUSTER_TOKEN_FILE instead", path);
    return 0;
}

int secrets_read(const char *path, struct secrets *out, struct muster_error *error)
{
    char text[SECRET_FILE_BYTES];
    return read_text_and_secrets(path, text, out, error);
}

/* Copies the path `given` to `path`, or for NULL that of the user's own secret file. */
static int choose_path(const char *given, char path[static PATH_MAX], struct muster_error *error)
{
    if (!given)
        return default_path(path, error);
    if (access(given, F_OK) != 0 && token_or_secret_is_in(given))
        return FAIL(error, MUSTER_E_INVALID,
                    "--secret-file takes the path of a file, not a secret or a token");
    return setting_trim(given, "--secret-file", path, PATH_MAX, error);
}

int secrets_load(const char *given, char path[static PATH_MAX], struct secrets *out,
                 struct muster_error *error)
{
    TRY(choose_path(given, path, error));
    if (access(path, F_OK) != 0)
        TRY(given ? create_secret(path, error) : create_default_secret(path, error));
    return secrets_read(path, out, error);
}

/* Whether the home directory of Muster's system service exists on this host, and belongs to a user
 * other than this process's. */
static bool service_runs_as_another_user(void)
{
    struct stat home;
    return stat(SERVICE_HOME, &home) == 0 && home.st_uid != geteuid();
}

int secret_for_signing(const char *given, struct secret *out, struct muster_error *error)
{
    char path[PATH_MAX];
    TRY(choose_path(given, path, error));
    /* A mistyped path would otherwise give a token that no aggregator accepts. */
    bool is_new = access(path, F_OK) != 0;
    if (is_new && given)
        return FAIL_ERRNO(error, "cannot find %s, which `muster serve` would make", path);
    if (is_new && service_runs_as_another_user())
        return FAIL(error, MUSTER_E_DENIED,
                    "you have no secret, and this host's service has its own; run this as "
                    "`sudo -u muster muster ...`, or give --secret-file");
    struct secrets secrets;
    TRY(secrets_load(given, path, &secrets, error));
    if (is_new)
        fprintf(stderr, "muster: made you a new secret, so this token is good only for aggregators "
                        "that you start from now on\n");
    *out = secrets.list[0];
    return 0;
}

/* Writes the lines of a secret file's `text` to `out`, each with a line end, but of its secrets
 * only the first `kept`. */
static void copy_lines(const char *text, size_t kept, char *out)
{
    for (size_t secret_count = 0; *text;) {
        size_t size = strcspn(text, "\r\n");
        char line[SECRET_FILE_BYTES] = "";
        char trimmed[SECRET_FILE_BYTES] = "";
        setting_trim(memcpy(line, text, size), "", trimmed, sizeof trimmed, NULL);
        if (!is_secret_line(trimmed) || secret_count++ < kept)
            out = stpcpy(stpcpy(out, line), "\n");
        text += size;
        text += strncmp(text, "\r\n", 2) == 0 ? 2 : *text != '\0';
    }
}

/* Does secrets_edit, once the file's real path is known and other editors are locked out. */
static int edit_locked(const char *path, enum secrets_edit edit, size_t *old_count,
                       struct muster_error *error)
{
    char old_text[SECRET_FILE_BYTES];
    struct secrets secrets;
    TRY(read_text_and_secrets(path, old_text, &secrets, error));
    *old_count = secrets.count - (edit == SECRETS_RETIRE);
    char text[sizeof(struct secret) + SECRET_FILE_BYTES + 1] = "";
    if (edit == SECRETS_RETIRE) {
        copy_lines(old_text, 1, text);
    } else if (secrets.count == MAX_SECRETS) {
        return FAIL(error, MUSTER_E_LIMIT,
                    "%s has %d secrets, which is the limit; first run `muster token --retire`",
                    path, MAX_SECRETS);
    } else if (is_remark(secrets.list[0].text) || strpbrk(secrets.list[0].text, "\r\n")) {
        return FAIL(error, MUSTER_E_INVALID,
                    "the secret in %s cannot stay beside a new one, since it has several lines or "
                    "begins as a comment; while no job runs, replace it with one long line",
                    path);
    } else {
        struct secret secret;
        TRY(secret_generate(&secret, error));
        copy_lines(old_text, MAX_SECRETS, stpcpy(stpcpy(text, secret.text), "\n"));
    }
    if (strlen(text) >= SECRET_FILE_BYTES)
        return FAIL(error, MUSTER_E_LIMIT, "%s would be larger than %d bytes; shorten its comments",
                    path, SECRET_FILE_BYTES - 1);
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(error, MUSTER_E_INVALID, "%s is not a regular file", path);
    return *old_count ? place_file(path, text, true, &status, error) : 0;
}

int secrets_edit(const char *given, enum secrets_edit edit, size_t *old_count,
                 struct muster_error *error)
{
    char named[PATH_MAX];
    char path[PATH_MAX];
    TRY(choose_path(given, named, error));
    if (!realpath(named, path))
        return FAIL_ERRNO(error,
                          "cannot find %s; run this as the aggregator's user, or give its "
                          "--secret-file",
                          named);
    /* The folder is locked, since the file is replaced. Where that cannot be done, as on NFS, the
     * edit goes ahead. */
    int folder = open(dirname(memcpy(named, path, sizeof named)), O_RDONLY | O_CLOEXEC);
    bool is_busy = flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    int status = is_busy ? FAIL(error, MUSTER_E_SYSTEM,
                                "another process has locked the folder of %s; try again", path)
                         : edit_locked(path, edit, old_count, error);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return status;
}
