/* A column of JSON holds whatever text a rank gave it. Copied unchecked, one row could end its line
 * and make up others. This does not recurse, so a value may nest to any depth. */
#include "worker/formats/json.h"

struct scanner {
    const uint8_t *at, *end;
};

static bool take_one_of(struct scanner *scanner, const char *set)
{
    bool found = scanner->at < scanner->end && *scanner->at && strchr(set, *scanner->at);
    scanner->at += found;
    return found;
}

static bool take_run_of(struct scanner *scanner, const char *set)
{
    const uint8_t *start = scanner->at;
    while (take_one_of(scanner, set))
        continue;
    return scanner->at > start;
}

static bool take_word(struct scanner *scanner, const char *word)
{
    size_t size = strlen(word);
    bool found =
        (size_t)(scanner->end - scanner->at) >= size && memcmp(scanner->at, word, size) == 0;
    scanner->at += found ? size : 0;
    return found;
}

static bool take_escape(struct scanner *scanner)
{
    if (!take_word(scanner, "u"))
        return take_one_of(scanner, "\"\\/bfnrt");
    for (int i = 0; i < 4; i++)
        if (!take_one_of(scanner, "0123456789abcdefABCDEF"))
            return false;
    return true;
}

static bool take_string(struct scanner *scanner)
{
    if (!take_word(scanner, "\""))
        return false;
    while (scanner->at < scanner->end) {
        uint8_t byte = *scanner->at++;
        if (byte == '"')
            return true;
        if (byte < ' ' || (byte == '\\' && !take_escape(scanner)))
            return false;
    }
    return false;
}

static bool take_number(struct scanner *scanner)
{
    static const char digits[] = "0123456789";
    take_word(scanner, "-");
    if (take_word(scanner, "Infinity"))
        return true;
    if (!take_word(scanner, "0") && !take_run_of(scanner, digits))
        return false;
    if (take_word(scanner, ".") && !take_run_of(scanner, digits))
        return false;
    if (!take_one_of(scanner, "eE"))
        return true;
    take_one_of(scanner, "+-");
    return take_run_of(scanner, digits);
}

static bool take_scalar(struct scanner *scanner)
{
    if (scanner->at < scanner->end && *scanner->at == '"')
        return take_string(scanner);
    return take_word(scanner, "true") || take_word(scanner, "false") ||
           take_word(scanner, "null") || take_word(scanner, "NaN") || take_number(scanner);
}

static void skip_blanks(struct scanner *scanner)
{
    take_run_of(scanner, " \t\r\n");
}

static bool copy_token(struct scanner *scanner, bool (*take)(struct scanner *), struct buffer *out)
{
    skip_blanks(scanner);
    const uint8_t *start = scanner->at;
    bool found = take(scanner);
    buffer_put(out, start, (size_t)(scanner->at - start));
    return found;
}

static bool copy_mark(struct scanner *scanner, char mark, struct buffer *out)
{
    skip_blanks(scanner);
    if (scanner->at == scanner->end || *scanner->at != (uint8_t)mark)
        return false;
    buffer_put(out, scanner->at++, 1);
    return true;
}

/* The mark that would close the innermost list or object, or NUL outside any. */
static char awaited(const struct buffer *closers)
{
    return (char)(closers->size ? closers->data[closers->size - 1] : '\0');
}

static bool copy_value(struct scanner *scanner, struct buffer *closers, struct buffer *out)
{
    while (!closers->failed) {
        if (awaited(closers) == '}' &&
            !(copy_token(scanner, take_string, out) && copy_mark(scanner, ':', out)))
            return false;
        bool is_list = copy_mark(scanner, '[', out);
        if (is_list || copy_mark(scanner, '{', out)) {
            char closer = is_list ? ']' : '}';
            if (!copy_mark(scanner, closer, out)) {
                buffer_put(closers, &closer, 1);
                continue;
            }
        } else if (!copy_token(scanner, take_scalar, out)) {
            return false;
        }
        while (closers->size && copy_mark(scanner, awaited(closers), out))
            closers->size--;
        if (closers->size == 0 || !copy_mark(scanner, ',', out))
            break;
    }
    skip_blanks(scanner);
    return closers->size == 0 && scanner->at == scanner->end;
}

bool json_put_checked(struct buffer *out, const uint8_t *text, size_t size)
{
    struct buffer closers = {0};
    bool sound = copy_value(&(struct scanner){text, text + size}, &closers, out) || closers.failed;
    out->failed |= closers.failed;
    buffer_free(&closers);
    return sound;
}
