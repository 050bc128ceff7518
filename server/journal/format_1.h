/* Reads the records that only journal format 1 has, by turning each into today's. */
#ifndef SERVER_JOURNAL_FORMAT_1_H
#define SERVER_JOURNAL_FORMAT_1_H

#include "server/journal/record.h"

/* If the record is of a type that only journal format 1 wrote, converts its type and body to the
 * current format, and otherwise leaves it alone. The new body lies in `storage`, whose contents it
 * replaces. If the old body is malformed, or there is no memory, the new one is marked as
 * failed. */
void format_1_upgrade(struct record *record, struct buffer *storage);

#endif
