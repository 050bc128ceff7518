#include "common/base/json_string.h"

#include "tests/support/c/expect.h"

static void check_escaped(const char *text, enum json_escaping escaping, const char *expected)
{
    struct buffer out = {0};
    json_put_string(&out, text, strlen(text), escaping);
    SAME_TEXT(buffer_text(&out), expected);
    buffer_free(&out);
}

Test(json_string, escapes_only_what_json_requires_for_files)
{
    check_escaped("eight bytes \"\\\n\x01\x7F\xC2\x9B\xE2\x80\xA8", JSON_ESCAPE_REQUIRED,
                  "\"eight bytes \\\"\\\\\\n\\u0001\x7F\xC2\x9B\xE2\x80\xA8\"");
}

Test(json_string, tells_a_malformed_byte_from_a_real_replacement_character)
{
    check_escaped("\n\xFF\xEF\xBF\xBD\xF0\x9F\x98\x80", JSON_ESCAPE_UNPRINTABLE,
                  "\"\\u000a\\ufffd\xEF\xBF\xBD\xF0\x9F\x98\x80\"");
}
