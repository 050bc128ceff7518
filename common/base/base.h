/* Small things that every file needs. */
#ifndef COMMON_BASE_BASE_H
#define COMMON_BASE_BASE_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire format is little-endian");
_Static_assert(sizeof(size_t) == 8, "sizes on the wire are 64 bits wide");

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* The struct of that type whose `member` lies at `pointer`. */
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
/* For a function that is called with constant arguments, so that each caller gets a specialised
 * copy. */
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* The monotonic clock, in nanoseconds. */
static inline int64_t clock_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* A time, in clock_ms's milliseconds, that is later than any deadline. */
#define NEVER INT64_MAX

/* The monotonic clock, in milliseconds. */
static inline int64_t clock_ms(void)
{
    return clock_ns() / 1000000;
}

/* The host's date, in milliseconds since 1970. */
static inline int64_t clock_date_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* The time on `clock` that lies delay_ms ahead, as the deadline of a timed wait. */
static inline struct timespec time_from_now(clockid_t clock, int64_t delay_ms)
{
    struct timespec time;
    clock_gettime(clock, &time);
    int64_t nanoseconds = time.tv_nsec + delay_ms * 1000000;
    return (struct timespec){time.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

/* Converts milliseconds to seconds. */
static inline double seconds_of(int64_t duration_ms)
{
    return (double)duration_ms / 1000;
}

/* Rounds a size up to a multiple of 8. */
static inline size_t align8(size_t size)
{
    return (size + 7) & ~(size_t)7;
}

/* The largest power of two that is at most `value`, which must not be zero. */
static inline uint64_t floor_power_of_two(uint64_t value)
{
    return (uint64_t)1 << (63 - __builtin_clzll(value));
}

#endif
