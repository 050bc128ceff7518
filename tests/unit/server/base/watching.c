/* Rates, and the writing of JSON. */
#include <math.h>

#include "common/base/emit.h"
#include "server/base/traffic.h"
#include "tests/support/c/expect.h"

Test(rates, are_right_from_the_first_second_and_fade_after_the_last)
{
    struct traffic_meter meter = {0};
    int64_t now = 1000300;
    for (int64_t end = now + 20000; now < end; now += 100) {
        if (meter.pushes >= 10)
            TRUE(traffic_meter_read(&meter, now).rows_per_second == 70);
        traffic_meter_add(&meter, (struct traffic){1, 7, 56}, now);
    }
    TRUE(meter.rows == 1400 && traffic_meter_read(&meter, now).bytes_per_second == 560);
    TRUE(traffic_meter_read(&meter, now + 2000).rows_per_second < 70);
    TRUE(traffic_meter_read(&meter, now + 5000).rows_per_second == 0);
    traffic_meter_add(&meter, (struct traffic){1, 3, 24}, now + 60000);
    TRUE(traffic_meter_read(&meter, now + 60000).rows_per_second == 3);
}

Test(rates, lose_nothing_when_a_thread_has_an_older_time)
{
    struct traffic_meter meter = {0};
    traffic_meter_add(&meter, (struct traffic){1, 1, 8}, 9000);
    traffic_meter_add(&meter, (struct traffic){1, 1, 8}, 8999);
    TRUE(traffic_meter_read(&meter, 8999).rows_per_second == 2);
}

Test(json, is_valid_whatever_it_is_given)
{
    struct emitter out = {0};
    emit_object(&out, NULL);
    emit_list(&out, "\"\\\n");
    emit_double(&out, NULL, NAN);
    emit_double(&out, NULL, -INFINITY);
    emit_double(&out, NULL, -0.0);
    emit_double(&out, NULL, 0.1 + 0.2);
    emit_float(&out, NULL, 0.1F);
    emit_integer(&out, NULL, INT64_MIN);
    emit_list_end(&out);
    emit_sized_text(&out, "cut", "\xED\xA0\x80\x7F\xC2\x9B\xE2\x80\xA9\xC3\xA9\xC3\xA9", 12);
    emit_object_end(&out);
    SAME_TEXT(buffer_text(&out.text),
              "{\"\\\"\\\\\\u000a\":[null,\"-inf\",-0.0,0.30000000000000004,0.1,"
              "\"-9223372036854775808\"],"
              "\"cut\":\"\\ufffd\\ufffd\\ufffd\\u007f\\u009b\\u2029\xC3\xA9\\ufffd\"}");
    buffer_free(&out.text);
}
