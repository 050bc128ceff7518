/* Linked lists whose links are members of the items. A list is a pointer to its first item, or
 * NULL, and the last item's `next` is NULL. In a doubly linked one, the first item's `prev` is the
 * last item. Removing an item leaves its own links as they were.
 *
 * The macros that end in _BY take the names of the links, for an item that is in several lists.
 * Arguments may be evaluated more than once. */
#ifndef COMMON_BASE_LIST_H
#define COMMON_BASE_LIST_H

#include <stddef.h>

#define SINGLY_PREPEND_BY(list, item, next) ((item)->next = (list), (list) = (item))
#define SINGLY_PREPEND(list, item) SINGLY_PREPEND_BY(list, item, next)

/* Takes time in proportion to the list's length. */
#define SINGLY_APPEND(list, item)                                                                  \
    do {                                                                                           \
        __typeof__(list) *end_ = &(list);                                                          \
        while (*end_)                                                                              \
            end_ = &(*end_)->next;                                                                 \
        (item)->next = NULL;                                                                       \
        *end_ = (item);                                                                            \
    } while (0)

/* Does nothing if the item is not in the list. */
#define SINGLY_REMOVE_BY(list, item, next)                                                         \
    do {                                                                                           \
        __typeof__(list) *link_ = &(list);                                                         \
        while (*link_ && *link_ != (item))                                                         \
            link_ = &(*link_)->next;                                                               \
        if (*link_)                                                                                \
            *link_ = (*link_)->next;                                                               \
    } while (0)
#define SINGLY_REMOVE(list, item) SINGLY_REMOVE_BY(list, item, next)

/* Sets `found` to the first item whose `member` equals `value`, or to NULL. */
#define SINGLY_FIND(list, found, member, value)                                                    \
    do {                                                                                           \
        (found) = (list);                                                                          \
        while ((found) && (found)->member != (value))                                              \
            (found) = (found)->next;                                                               \
    } while (0)

/* Sets `count` to the list's length. */
#define SINGLY_COUNT(list, count)                                                                  \
    do {                                                                                           \
        (count) = 0;                                                                               \
        for (__typeof__(list) at_ = (list); at_; at_ = at_->next)                                  \
            (count)++;                                                                             \
    } while (0)

/* Inserts the item after `earlier`, or first if that is NULL. */
#define DOUBLY_INSERT_BY(list, earlier, item, prev, next)                                          \
    do {                                                                                           \
        __typeof__(list) earlier_ = (earlier), item_ = (item);                                     \
        __typeof__(list) *link_ = earlier_ ? &earlier_->next : &(list);                            \
        item_->prev = earlier_ ? earlier_ : (list) ? (list)->prev : item_;                         \
        item_->next = *link_;                                                                      \
        *link_ = item_;                                                                            \
        (item_->next ? item_->next : (list))->prev = item_;                                        \
    } while (0)
#define DOUBLY_INSERT(list, earlier, item) DOUBLY_INSERT_BY(list, earlier, item, prev, next)

#define DOUBLY_PREPEND_BY(list, item, prev, next) DOUBLY_INSERT_BY(list, NULL, item, prev, next)
#define DOUBLY_PREPEND(list, item) DOUBLY_PREPEND_BY(list, item, prev, next)

#define DOUBLY_APPEND_BY(list, item, prev, next)                                                   \
    DOUBLY_INSERT_BY(list, (list) ? (list)->prev : NULL, item, prev, next)
#define DOUBLY_APPEND(list, item) DOUBLY_APPEND_BY(list, item, prev, next)

/* The item must be in the list. */
#define DOUBLY_REMOVE_BY(list, item, prev, next)                                                   \
    do {                                                                                           \
        __typeof__(list) item_ = (item);                                                           \
        (item_->next ? item_->next : (list))->prev = item_->prev;                                  \
        *(item_ == (list) ? &(list) : &item_->prev->next) = item_->next;                           \
    } while (0)
#define DOUBLY_REMOVE(list, item) DOUBLY_REMOVE_BY(list, item, prev, next)

#endif
