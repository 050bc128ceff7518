#include "common/columns/json_typed.h"

#include "tests/support/c/expect.h"

static void check_plain(const char *typed, const char *expected)
{
    struct buffer out = {0};
    json_put_plain(&out, (const uint8_t *)typed, strlen(typed));
    SAME_TEXT(buffer_text(&out), expected);
    buffer_free(&out);
}

Test(json_typed, typed_values_become_plain_json)
{
    check_plain("[\036tdD 1\036, \036d:3,2 -1.5\036]", "[\"1970-01-02\", -1.50]");
}

Test(json_typed, a_malformed_typed_value_is_copied)
{
    const char *const bad[] = {
        "\036",
        "\036\036",
        "\036tdD 1",
        "\036tdD\036",
        "\036tdD \036",
        "\036tdD 1x\036",
        "\036x 1\036",
        "\036tdD 2147483648\036",
        "\036tsu: 9223372036854775808\036",
        "\036d:3,2 100\036",
    };
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        check_plain(bad[i], bad[i]);
}

Test(json_typed, comparable_text_has_no_spaces_or_final_zeros_outside_strings)
{
    const char *const cases[][2] = {
        {"[\036d:4,2 10\036, 1.50, \"1.0 \\\" \", 2.0]", "[10,1.5,\"1.0 \\\" \",2]"},
        {"\036tsn:UTC 0\036", "1970-01-01T00:00:00Z"},
        {"\036x 1.\"\\", "\036x1\"\\"},
        {"", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer out = {0};
        json_put_comparable(&out, (const uint8_t *)cases[i][0], strlen(cases[i][0]));
        SAME_TEXT(buffer_text(&out), cases[i][1]);
        buffer_free(&out);
    }
}
