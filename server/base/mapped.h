/* Finds out whether bytes that are mapped from a file can be read, without dying of SIGBUS. */
#ifndef SERVER_BASE_MAPPED_H
#define SERVER_BASE_MAPPED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Reads a byte of each page in the range. Returns false if the disk cannot supply one, as when a
 * lost write has left the file too short. The first call sets the process's handler of SIGBUS. */
bool mapped_bytes_are_readable(const uint8_t *bytes, size_t size);

#endif
