/* Validates and copies the text in a column of JSON, which is whatever a rank pushed. Copied
 * unchecked, one row could end its line and forge others. Nothing here recurses, so a value may
 * nest to any depth. */
#include "common/columns/json.h"

struct scanner {
    const uint8_t *at, *end;
};

/* Advances past the next byte if it is in `set`, and returns whether it was. */
static bool consume_one_of(struct scanner *scanner, const char *set)
{
    bool found = scanner->at < scanner->end && *scanner->at && strchr(set, *scanner->at);
    scanner->at += found;
    return found;
}

/* Advances past every next byte that is in `set`. Returns false if there was none. */
static bool consume_run_of(struct scanner *scanner, const char *set)
{
    const uint8_t *start = scanner->at;
    while (consume_one_of(scanner, set))
        continue;
    return scanner->at > start;
}

/* Advances past `word` if it comes next, and returns whether it did. */
static bool consume_literal(struct scanner *scanner, const char *word)
{
    size_t size = strlen(word);
    bool found =
        (size_t)(scanner->end - scanner->at) >= size && memcmp(scanner->at, word, size) == 0;
    scanner->at += found ? size : 0;
    return found;
}

/* Advances past what follows a backslash in a JSON string. Returns false if it is no valid
 * escape. */
static bool consume_escape(struct scanner *scanner)
{
    if (!consume_literal(scanner, "u"))
        return consume_one_of(scanner, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++)
        if (!consume_one_of(scanner, "0123456789abcdefABCDEF"))
            return false;
    return true;
}

/* Advances past a quoted JSON string. Returns false if there is no valid one. */
static bool consume_string(struct scanner *scanner)
{
    if (!consume_literal(scanner, "\""))
        return false;
    while (scanner->at < scanner->end) {
        uint8_t byte = *scanner->at++;
        if (byte == '"')
            return true;
        if (byte < ' ' || (byte == '\\' && !consume_escape(scanner)))
            return false;
    }
    return false;
}

/* Advances past a JSON number or an infinity. Returns false if there is no valid one. */
static bool consume_number(struct scanner *scanner)
{
    static const char digits[] = "0123456789";
    consume_literal(scanner, "-");
    if (consume_literal(scanner, "Infinity"))
        return true;
    if (!consume_literal(scanner, "0") && !consume_run_of(scanner, digits))
        return false;
    if (consume_literal(scanner, ".") && !consume_run_of(scanner, digits))
        return false;
    if (!consume_one_of(scanner, "eE"))
        return true;
    consume_one_of(scanner, "+-");
    return consume_run_of(scanner, digits);
}

/* Advances past a string, number, boolean, null or NaN. Returns false if there is no valid one. */
static bool consume_scalar(struct scanner *scanner)
{
    if (scanner->at < scanner->end && *scanner->at == '"')
        return consume_string(scanner);
    return consume_literal(scanner, "true") || consume_literal(scanner, "false") ||
           consume_literal(scanner, "null") || consume_literal(scanner, "NaN") ||
           consume_number(scanner);
}

static void skip_whitespace(struct scanner *scanner)
{
    consume_run_of(scanner, " \t\r\n");
}

/* Skips whitespace, and appends to `out` the token that `consume` passes over. Returns whether the
 * token was valid. */
static bool copy_token(struct scanner *scanner, bool (*consume)(struct scanner *),
                       struct buffer *out)
{
    skip_whitespace(scanner);
    const uint8_t *start = scanner->at;
    bool found = consume(scanner);
    buffer_put(out, start, (size_t)(scanner->at - start));
    return found;
}

/* Skips whitespace, and copies that character to `out` if it comes next. Returns whether it did. */
static bool copy_punctuation(struct scanner *scanner, char punctuation, struct buffer *out)
{
    skip_whitespace(scanner);
    if (scanner->at == scanner->end || *scanner->at != (uint8_t)punctuation)
        return false;
    buffer_put(out, scanner->at++, 1);
    return true;
}

/* The bracket that would close the innermost open list or object, or NUL outside any. */
static char expected_closer(const struct buffer *closers)
{
    return (char)(closers->size ? closers->data[closers->size - 1] : '\0');
}

/* Copies the text to `out` without its whitespace. Returns false unless it is exactly one JSON
 * value. `closers` is an empty buffer, used as the stack of open lists and objects. */
static bool copy_value(struct scanner *scanner, struct buffer *closers, struct buffer *out)
{
    while (!closers->failed) {
        if (expected_closer(closers) == '}' &&
            !(copy_token(scanner, consume_string, out) && copy_punctuation(scanner, ':', out)))
            return false;
        bool is_list = copy_punctuation(scanner, '[', out);
        if (is_list || copy_punctuation(scanner, '{', out)) {
            char closer = is_list ? ']' : '}';
            if (!copy_punctuation(scanner, closer, out)) {
                buffer_put(closers, &closer, 1);
                continue;
            }
        } else if (!copy_token(scanner, consume_scalar, out)) {
            return false;
        }
        while (closers->size && copy_punctuation(scanner, expected_closer(closers), out))
            closers->size--;
        if (closers->size == 0 || !copy_punctuation(scanner, ',', out))
            break;
    }
    skip_whitespace(scanner);
    return closers->size == 0 && scanner->at == scanner->end;
}

bool json_put_checked(struct buffer *out, const uint8_t *text, size_t size)
{
    struct buffer closers = {0};
    bool valid = copy_value(&(struct scanner){text, text + size}, &closers, out) || closers.failed;
    out->failed |= closers.failed;
    buffer_free(&closers);
    return valid;
}
