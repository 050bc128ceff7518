/* The rates that a traffic meter gives. */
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
