/* Keeps Muster's files and sockets off descriptors 0 to 2. A new descriptor takes the lowest free
 * number, so in a process that has closed its standard error, any library's log line could be
 * written among the rows. */
#ifndef COMMON_BASE_STANDARD_DESCRIPTORS_H
#define COMMON_BASE_STANDARD_DESCRIPTORS_H

/* Opens /dev/null as each of the standard input, output and error that is closed. Writing to that
 * standard output fails, as it did before, and a program that is executed finds all three as they
 * were. Call it before work that opens descriptors, or that has another library open them. */
void standard_descriptors_reserve(void);

#endif
