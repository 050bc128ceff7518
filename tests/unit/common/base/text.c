#include "common/base/text.h"

#include "common/base/limits.h"
#include "tests/support/c/expect.h"

Test(text, utf8_excludes_overlong_forms_surrogates_and_cut_characters)
{
    const char *const good[] = {"", "plain ASCII, longer than a word", "\xC2\x80", "\xED\x9F\xBF",
                                "\xF4\x8F\xBF\xBF"};
    const char *const bad[] = {"\x80",
                               "\xC0\xAF",
                               "\xE0\x9F\xBF",
                               "\xED\xA0\x80",
                               "\xF0\x8F\xBF\xBF",
                               "\xF4\x90\x80\x80",
                               "12345678\xE2\x82",
                               "\xE2\x82z"};
    for (size_t i = 0; i < COUNT_OF(good); i++)
        TRUE(text_is_utf8(good[i], strlen(good[i])));
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        TRUE(!text_is_utf8(bad[i], strlen(bad[i])));
}

Test(text, a_name_may_reach_its_limit_but_not_pass_it)
{
    char name[MAX_NAME_BYTES + 2] = "";
    memset(name, 'n', MAX_NAME_BYTES);
    OK(text_check_name(name, "it", &error));
    name[MAX_NAME_BYTES] = 'n';
    FAILS(text_check_name(name, "it", &error), MUSTER_E_LIMIT, "255 bytes");
    FAILS(text_check_name("a\xC2\x9B", "it", &error), MUSTER_E_INVALID, "control");
}

Test(text, numbers_are_listed_as_ranges)
{
    struct buffer out = {0};
    text_list_numbers(&out, (const int64_t[]){1, 2, 4, 5, 6, 9}, 6, 10);
    SAME_TEXT(buffer_text(&out), "1, 2, 4-6, 9 and 4 more");
    buffer_free(&out);
}

Test(text, a_long_error_is_cut_between_characters)
{
    struct buffer long_text = {0};
    for (int i = 0; i < 600; i++)
        buffer_printf(&long_text, "\xE2\x82\xAC");
    error_set(&error, MUSTER_E_INVALID, "%s", buffer_text(&long_text));
    TRUE(text_is_utf8(error.message, strlen(error.message)));
    CONTAINS(error.message, "\xAC...");
    buffer_free(&long_text);
}

Test(text, an_error_cannot_control_a_terminal)
{
    // NOLINTNEXTLINE(misc-misleading-bidirectional): the input under test
    error_set(&error, MUSTER_E_INVALID, "%s", "\x1B[2J\n\x7F\xC2\x9B\xFF\xE2\x80\xAE é\\");
    error_prefix(&error, "%s: ", "\a");
    SAME_TEXT(error.message, "\\x07: \\x1B[2J\\x0A\\x7F\\xC2\\x9B\\xFF\\u202E é\\");
}

Test(text, escaped_text_is_cut_between_escapes)
{
    char out[9];
    text_escape_to_fit(out, sizeof out, "\a\a");
    SAME_TEXT(out, "\\x07\\x07");
    text_escape_to_fit(out, sizeof out, "\a\ax");
    SAME_TEXT(out, "\\x07...");
}
