#include "worker/cli/export/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/text.h"

/* Fails with "cannot write to" the destination, and the reason that errno gives. */
static int fail_cannot_write(const struct destination *destination, struct muster_error *error)
{
    return FAIL_ERRNO(error, "cannot write to %s", destination->shown);
}

/* Returns the status of a call on the draft, after naming the destination in any error. */
static int name_in_error(const struct destination *destination, int status,
                         struct muster_error *error)
{
    if (status != 0)
        error_prefix(error, "cannot write to %s: ", destination->shown);
    return status;
}

/* Returns the closed draft of an existing path, which tells why it could not be located, if so. */
static struct draft locate_existing(const char *path)
{
    struct draft draft = DRAFT_INIT;
    if (access(path, F_OK) == 0) /* so no directory is made */
        draft_locate(&draft, path, NULL);
    draft_close(&draft);
    return draft;
}

/* Whether the path is an alias of an open descriptor, as /dev/stdout is. It may lead to a file that
 * the shell is appending to, which must not be replaced. */
static bool names_a_descriptor(const char *path)
{
    return locate_existing(path).is_descriptor;
}

/* Whether the standard output is closed or read-only, and `path` is "-" or an alias of it. An alias
 * would open anew the /dev/null that stands in for a closed one. */
static bool names_closed_stdout(const char *path)
{
    struct stat named;
    struct stat output;
    return (fcntl(STDOUT_FILENO, F_GETFL) & O_ACCMODE) == O_RDONLY &&
           (strcmp(path, "-") == 0 ||
            (names_a_descriptor(path) && stat(path, &named) == 0 &&
             fstat(STDOUT_FILENO, &output) == 0 && named.st_dev == output.st_dev &&
             named.st_ino == output.st_ino));
}

/* Makes the directory that `path` leads to, and fails unless an export could take that name. */
static int check_path(struct destination *destination, const char *path, struct muster_error *error)
{
    struct draft *draft = &destination->draft;
    TRY(name_in_error(destination, draft_locate(draft, path, error), error));
    if (destination->kind == TO_FILE)
        return name_in_error(destination, draft_check(draft, error), error);
    TRY(parts_check_replaceable(draft->parent, draft->name, destination->shown, error));
    return name_in_error(destination, draft_check_directory(draft, error), error);
}

/* Creates and opens the hidden file, or directory of parts, that an export is written to until it
 * is finished. Fails if a directory has the destination's name and cannot safely be replaced. */
static int create_draft(struct destination *destination, struct muster_error *error)
{
    struct draft *draft = &destination->draft;
    if (destination->kind == TO_FILE)
        return name_in_error(destination, draft_create_file(draft, error), error);
    TRY(name_in_error(destination, draft_open_directory(draft, error), error));
    TRY(parts_check_replaceable(draft->parent, draft->name, destination->shown, error));
    parts_read_permissions(draft->parent, draft->name, &destination->part_permissions);
    return name_in_error(destination, draft_create_directory(draft, &destination->parts, error),
                         error);
}

/* Sets destination->shown, by which messages name the destination: the path with its control
 * characters escaped, or "the standard output" for "-". */
static void set_shown_path(struct destination *destination, const char *path)
{
    text_escape_to_fit(destination->shown, sizeof destination->shown,
                       strcmp(path, "-") == 0 ? "the standard output" : path);
}

int destination_open(struct destination *destination, const char *path, const char *part_suffix,
                     struct muster_error *error)
{
    set_shown_path(destination, path);
    const char *shown = destination->shown;
    if (!*path || strstr(path, "://"))
        return FAIL(error, MUSTER_E_INVALID,
                    "cannot write to \"%s\"; give the path of a file, or - and a pipe", shown);
    if (names_closed_stdout(path))
        return FAIL(error, MUSTER_E_SYSTEM,
                    "cannot write to the standard output, which is closed; name a file");
    struct stat old;
    bool is_stdout = strcmp(path, "-") == 0;
    bool exists = !is_stdout && stat(path, &old) == 0;
    bool is_directory = exists && S_ISDIR(old.st_mode);
    if (part_suffix && (is_stdout || (exists && !is_directory)))
        return FAIL(error, MUSTER_E_INVALID, "parts go in a directory, which %s is not", shown);
    if (!part_suffix && (is_directory || path[strlen(path) - 1] == '/'))
        return FAIL(error, MUSTER_E_INVALID,
                    "%s is a directory; name a file, or give --part-rows or --part-size", shown);

    if (!part_suffix && (is_stdout || names_a_descriptor(path) ||
                         (exists && !S_ISREG(old.st_mode) && !locate_existing(path).is_foreign))) {
        destination->kind = TO_STREAM;
        destination->file = is_stdout ? fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                                      : open(path, O_WRONLY | O_APPEND | O_NOCTTY | O_CLOEXEC);
        return destination->file >= 0 ? 0 : FAIL_ERRNO(error, "cannot write to %s", shown);
    }
    pthread_mutex_lock(&destination->lock);
    destination->kind = part_suffix ? TO_PARTS : TO_FILE;
    destination->suffix = part_suffix;
    int status = check_path(destination, path, error);
    pthread_mutex_unlock(&destination->lock);
    return status;
}

/* Creates and opens the next file of a multi-file export, such as part-00003.csv, in the hidden
 * directory that holds the export until it is finished. */
static int create_next_part(struct destination *destination, struct muster_error *error)
{
    if (destination->files == MAX_PARTS)
        return FAIL(error, MUSTER_E_LIMIT, "an export may have %d parts; make them larger",
                    MAX_PARTS);
    char name[64];
    snprintf(name, sizeof name, "part-%05" PRId64 ".%s", destination->files, destination->suffix);
    pthread_mutex_lock(&destination->lock);
    destination->file = permissions_create(&destination->part_permissions, destination->parts, name,
                                           O_WRONLY | O_CREAT | O_EXCL);
    int status = destination->file >= 0 ? 0 : fail_cannot_write(destination, error);
    pthread_mutex_unlock(&destination->lock);
    return status;
}

int destination_begin_file(struct destination *destination, struct output *out,
                           struct muster_error *error)
{
    if (destination->kind != TO_STREAM && destination->files == 0) {
        pthread_mutex_lock(&destination->lock);
        int status = create_draft(destination, error);
        pthread_mutex_unlock(&destination->lock);
        TRY(status);
    }
    if (destination->kind == TO_PARTS)
        TRY(create_next_part(destination, error));
    destination->files++;
    int file = destination->kind == TO_FILE ? destination->draft.file : destination->file;
    *out = (struct output){.descriptor = file,
                           .name = destination->shown,
                           .can_seek = destination->draft.can_seek,
                           .is_terminal = isatty(file)};
    return 0;
}

int destination_end_file(struct destination *destination, struct muster_error *error)
{
    if (destination->kind == TO_FILE)
        return name_in_error(destination, draft_sync_file(&destination->draft, error), error);
    if (destination->kind == TO_PARTS && fsync(destination->file) != 0)
        return fail_cannot_write(destination, error);
    int status = close(destination->file) == 0 ? 0 : fail_cannot_write(destination, error);
    destination->file = -1;
    return status;
}

/* Syncs the hidden directory of a finished multi-file export, and renames it to its final name,
 * removing any earlier export there. */
static int publish_parts(struct destination *destination, struct muster_error *error)
{
    if (fsync(destination->parts) != 0 && errno != EINVAL)
        return fail_cannot_write(destination, error);
    struct draft *draft = &destination->draft;
    draft_update_permissions(draft, destination->parts);
    if (parts_replace(draft->parent, draft->hidden_name, draft->name, destination->shown, error))
        return draft_keep(draft, error);
    draft->has_hidden_name = false;
    return name_in_error(destination, draft_sync_directory(draft, error), error);
}

int destination_publish(struct destination *destination, struct muster_error *error)
{
    if (destination->kind == TO_STREAM)
        return 0;
    pthread_mutex_lock(&destination->lock);
    struct draft *draft = &destination->draft;
    int status = destination->kind == TO_PARTS
                     ? publish_parts(destination, error)
                     : name_in_error(destination, draft_publish_file(draft, NULL, error), error);
    pthread_mutex_unlock(&destination->lock);
    return status;
}

/* Deletes the export's unfinished file or directory of parts, unless it has been published. */
static void remove_draft(struct destination *destination)
{
    struct draft *draft = &destination->draft;
    if (destination->kind != TO_PARTS)
        draft_remove_file(draft);
    else if (draft->has_hidden_name)
        parts_remove(draft->parent, draft->hidden_name);
    draft->has_hidden_name = false;
}

void destination_close(struct destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    /* Close before removing, since NFS only renames a file that is removed while open. */
    if (destination->file >= 0)
        close(destination->file);
    if (destination->parts >= 0)
        close(destination->parts);
    if (destination->kind == TO_PARTS)
        remove_draft(destination);
    draft_close(&destination->draft);
    destination->file = destination->parts = -1;
    pthread_mutex_unlock(&destination->lock);
}

void destination_abandon(struct destination *destination)
{
    pthread_mutex_lock(&destination->lock);
    remove_draft(destination);
}
