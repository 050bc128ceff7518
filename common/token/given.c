#include "common/token/given.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/setting.h"

enum { MAX_TEXT_BYTES = 4096 };

/* Returns the next run of the bytes that tokens have, outside comment lines, from `at` in `text`,
 * and sets `size` to its length. That is 0 at the end of the text. */
static const char *next_word(const char *text, const char *at, size_t *size)
{
    while (!(*size = strspn(at, JOB_NAME_BYTES "@")) && *at) {
        bool is_comment = *at == '#' && (at == text || strchr(" \t\r\n", at[-1]));
        at += is_comment ? strcspn(at, "\r\n") : 1;
    }
    return at;
}

/* Whether a word is what secret_generate makes. */
static bool is_generated_secret(const char *word, size_t size)
{
    return size == MAC_DIGITS && strspn(word, HEX_DIGITS) == size;
}

/* Fails with the reason that `text`, whose longest word is `longest`, has no token. */
static int fail_for_no_token(const char *text, const char *longest, const char *source,
                             struct muster_error *error)
{
    const char *cause = NULL;
    if (!text[0])
        cause = "is empty";
    else if (is_generated_secret(longest, strlen(longest)))
        cause = "holds what looks like the aggregator's secret";
    else if (strchr(text, '/') || access(text, F_OK) == 0)
        cause = "holds a path, which belongs in MUSTER_TOKEN_FILE";
    if (cause)
        return FAIL(error, MUSTER_E_DENIED, "%s %s; put what `muster token JOB` prints there",
                    source, cause);
    struct token token;
    token_parse(longest, &token, error);
    error_prefix(error, "in %s, ", source);
    return MUSTER_E_DENIED;
}

int token_find(const char *text, const char *source, char out[static MAX_TOKEN_BYTES + 1],
               struct muster_error *error)
{
    char trimmed[MAX_TEXT_BYTES + 1];
    TRY(setting_trim(text, source, trimmed, sizeof trimmed, error));
    char longest[MAX_TOKEN_BYTES + 1] = "";
    out[0] = '\0';
    size_t size;
    for (const char *at = next_word(trimmed, trimmed, &size); size;
         at = next_word(trimmed, at + size, &size)) {
        if (size > MAX_TOKEN_BYTES)
            return FAIL(error, MUSTER_E_LIMIT, "the token in %s is longer than %d bytes", source,
                        MAX_TOKEN_BYTES);
        char word[MAX_TOKEN_BYTES + 1] = "";
        memcpy(word, at, size);
        struct token token;
        if (token_parse(word, &token, NULL) == 0) {
            if (out[0] && strcmp(out, word) != 0)
                return FAIL(error, MUSTER_E_DENIED, "%s holds several tokens; leave only one",
                            source);
            memcpy(out, word, sizeof word);
        } else if (token_or_secret_is_in(word) ||
                   (size > strlen(longest) && !token_or_secret_is_in(longest))) {
            memcpy(longest, word, sizeof word);
        }
    }
    return out[0] ? 0 : fail_for_no_token(trimmed, longest, source, error);
}

bool token_or_secret_is_in(const char *text)
{
    size_t size;
    for (const char *at = next_word(text, text, &size); size;
         at = next_word(text, at + size, &size)) {
        const char *dot = memrchr(at, '.', size);
        size_t digits = dot ? (size_t)(at + size - dot - 1) : 0;
        /* A folder may be named by a hash, as Docker's are. */
        if ((is_generated_secret(at, size) && !strchr(text, '/')) ||
            (digits >= RELEASE_0_1_0_MAC_DIGITS && strspn(dot + 1, HEX_DIGITS) == digits))
            return true;
    }
    return false;
}

int token_file_path(char path[static PATH_MAX], struct muster_error *error)
{
    const char *given = setting_variable("MUSTER_TOKEN_FILE");
    char name[PATH_MAX];
    TRY(setting_trim(given ? given : "", "MUSTER_TOKEN_FILE", name, sizeof name, error));
    /* Links are kept as they are, since a Kubernetes Secret changes by moving one. */
    char folder[PATH_MAX];
    if (!name[0] || name[0] == '/' || !getcwd(folder, sizeof folder) ||
        snprintf(path, PATH_MAX, "%s/%s", folder, name) >= PATH_MAX)
        memcpy(path, name, strlen(name) + 1);
    if (token_or_secret_is_in(name) && access(path, F_OK) != 0)
        return FAIL(error, MUSTER_E_INVALID,
                    "MUSTER_TOKEN_FILE takes the path of a file; a token goes in MUSTER_TOKEN");
    return 0;
}

int token_read_file(const char *path, char out[static MAX_TOKEN_BYTES + 1],
                    struct muster_error *error)
{
    char text[MAX_TEXT_BYTES + 1];
    TRY(setting_read_file(path, "MUSTER_TOKEN_FILE", text, sizeof text, error));
    char source[PATH_MAX + sizeof " (MUSTER_TOKEN_FILE)"];
    snprintf(source, sizeof source, "%s (MUSTER_TOKEN_FILE)", path);
    return token_find(text, source, out, error);
}

int token_load(const char *option, char out[static MAX_TOKEN_BYTES + 1], struct muster_error *error)
{
    const char *text = option ? option : setting_variable("MUSTER_TOKEN");
    if (text && text[strspn(text, " \t\r\n")])
        return token_find(text, "MUSTER_TOKEN", out, error);
    char path[PATH_MAX];
    TRY(token_file_path(path, error));
    out[0] = '\0';
    return path[0] ? token_read_file(path, out, error) : 0;
}

int address_clean(const char *text, const char *source, char *out, size_t capacity,
                  struct muster_error *error)
{
    if (token_or_secret_is_in(text))
        return FAIL(error, MUSTER_E_INVALID,
                    "%s takes the aggregator's HOST:PORT; a token goes in MUSTER_TOKEN", source);
    TRY(setting_trim(text, source, out, capacity, error));
    size_t size = strlen(out);
    if (size >= 2 && strchr("\"'", out[0]) && out[size - 1] == out[0]) {
        memmove(out, out + 1, size - 2);
        out[size - 2] = '\0';
    }
    return 0;
}
