/* Assertions on the aggregator's own invariants. They stay on in release builds, so no input from a
 * peer or a journal may be able to fail one. */
#ifndef SERVER_BASE_CHECK_H
#define SERVER_BASE_CHECK_H

/* Prints the condition and where it is, and aborts. */
_Noreturn void check_fail(const char *condition, const char *file, int line);

#define CHECK(condition) ((condition) ? (void)0 : check_fail(#condition, __FILE__, __LINE__))

#endif
