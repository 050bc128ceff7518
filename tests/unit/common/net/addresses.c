#include "common/net/sockets.h"
#include "tests/support/c/expect.h"

Test(addresses, a_list_keeps_its_order)
{
    struct sockets sockets;
    OK(sockets_init(&sockets, "127.0.0.3:1, [::1] ,127.0.0.2:2", "it", &error));
    const char *const expected[] = {"127.0.0.3:1", "[::1]:7117", "127.0.0.2:2"};
    EQUAL(sockets.address_count, COUNT_OF(expected));
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        char text[ADDRESS_TEXT_BYTES];
        address_format(&sockets.addresses[i], text);
        SAME_TEXT(text, expected[i]);
    }
}

Test(addresses, a_malformed_entry_is_refused_before_any_name_is_looked_up)
{
    struct sockets sockets;
    const char *const wrong[] = {"127.0.0.1,", ",127.0.0.1", "a,,b", "a:1,b:x"};
    for (size_t i = 0; i < COUNT_OF(wrong); i++)
        FAILS(sockets_init_numeric(&sockets, wrong[i], "it", &error), MUSTER_E_INVALID, "a list");
    OK(sockets_init_numeric(&sockets, "127.0.0.1,node1", "it", &error));
    EQUAL(sockets.address_count, 0);
}
