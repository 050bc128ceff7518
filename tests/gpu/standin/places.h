/* Places in a PCIe tree for the stand-in's GPUs and for software NICs, which have none. A program
 * that is linked with this has libc's realpath replaced. */
#ifndef TESTS_GPU_STANDIN_PLACES_H
#define TESTS_GPU_STANDIN_PLACES_H

/* Puts GPU 0 and this NIC under one PCIe switch, and every other NIC under another host bridge. */
void place_gpu_beside(const char *nic);

#endif
