/* A temporary directory that stands in for sysfs. Each test's process may make one. */
#ifndef TESTS_UNIT_COMMON_TRANSPORT_MOCK_SYSFS_H
#define TESTS_UNIT_COMMON_TRANSPORT_MOCK_SYSFS_H

/* Creates the empty mock sysfs, and returns its path. "../dev" in it stands in for /dev. */
const char *mock_sysfs_create(void);

/* Deletes the mock sysfs, and all that is in it. */
void mock_sysfs_remove(void);

/* The path of a file in the mock sysfs, whose directories this creates. The next call overwrites
 * the path. */
const char *mock_sysfs_path(const char *directory, const char *name);

/* Writes a file of one line in the mock sysfs. */
void mock_sysfs_write(const char *directory, const char *name, const char *text);

#endif
