#include "common/transport/port_tables.h"

#include <arpa/inet.h>
#include <netpacket/packet.h>

#include "tests/support/c/expect.h"
#include "tests/unit/common/transport/mock_sysfs.h"

/* The port is as Linux 6.1 shows Soft-iWARP's: it names no interface, and has no PCI device. */
Test(port_tables, an_iwarp_port_finds_its_interface_by_the_mac_address_in_its_gid)
{
    const char *sysfs = mock_sysfs_create();
    mock_sysfs_write("class/infiniband/siw0/ports/1/gids", "0",
                     "0200:0000:0007:0000:0000:0000:0000:0000");
    struct sockaddr_ll macs[] = {{AF_PACKET, .sll_halen = 6, .sll_addr = {2, 0, 0, 0, 0, 6}},
                                 {AF_PACKET, .sll_halen = 6, .sll_addr = {2, 0, 0, 0, 0, 7}}};
    struct sockaddr_in ip = {AF_INET, .sin_addr = {htonl(0xC0000201)}};
    struct sockaddr_in mask = {AF_INET, .sin_addr = {htonl(0xFFFFFF00)}};
    struct ifaddrs interfaces[] = {
        {&interfaces[1], "eth0", .ifa_addr = (struct sockaddr *)&macs[0]},
        {&interfaces[2], "eth1", .ifa_addr = (struct sockaddr *)&macs[1]},
        {&interfaces[3], "eth0", 0, (struct sockaddr *)&ip, (struct sockaddr *)&mask},
        {NULL, "eth1", 0, (struct sockaddr *)&ip, (struct sockaddr *)&mask}};

    struct rdma_port port = {"siw0", 1, .kind = PORT_IWARP};
    char directory[PATH_MAX];
    port_directory(sysfs, &port, directory);
    static struct port_entries found;
    port_read_entries(directory, &port, &(struct rdma_settings){0}, interfaces, &found);
    EQUAL(found.count, 2);
    SAME_TEXT(found.entries[1].interface, "eth1");
    EQUAL(found.entries[1].prefix_bits, 24);
    mock_sysfs_remove();
}
