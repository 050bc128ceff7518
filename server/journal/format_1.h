/* Reads the records that only journal format 1 has, by turning each into today's. */
#ifndef SERVER_JOURNAL_FORMAT_1_H
#define SERVER_JOURNAL_FORMAT_1_H

#include "server/journal/record.h"

/* If the record is of a type that only format 1 wrote, replaces its type and body with today's, and
 * otherwise leaves it alone. The new body lies in `storage`, whose contents it replaces. A body
 * that is malformed, or for which there is no memory, becomes a codec that has failed. */
void format_1_upgrade(struct record *record, struct buffer *storage);

#endif
