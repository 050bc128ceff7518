/* The linked lists. */
#include "common/base/list.h"
#include "tests/support/c/expect.h"

struct item {
    int digit;
    struct item *prev, *next;
};

/* The items' digits, in order, as a number. */
static int digits_of(const struct item *list)
{
    int digits = 0;
    for (; list; list = list->next)
        digits = digits * 10 + list->digit;
    return digits;
}

static void expect_doubly_linked(const struct item *list, int digits)
{
    TRUE(digits_of(list) == digits);
    for (const struct item *at = list; at; at = at->next)
        TRUE((at->next ? at->next : list)->prev == at);
}

Test(list, a_singly_linked_one_is_changed_at_any_place)
{
    struct item one = {1}, two = {2}, three = {3}, *list = NULL, *found;
    SINGLY_REMOVE(list, &one);
    SINGLY_APPEND(list, &two);
    SINGLY_PREPEND(list, &one);
    SINGLY_REMOVE(list, &three);
    SINGLY_APPEND(list, &three);
    TRUE(digits_of(list) == 123);
    size_t count;
    SINGLY_COUNT(list, count);
    TRUE(count == 3);
    SINGLY_FIND(list, found, digit, 3);
    TRUE(found == &three);
    SINGLY_REMOVE(list, &two);
    SINGLY_FIND(list, found, digit, 2);
    TRUE(!found);
    SINGLY_REMOVE(list, &one);
    SINGLY_APPEND(list, &one);
    TRUE(digits_of(list) == 31);
}

Test(list, a_doubly_linked_one_is_changed_at_any_place)
{
    struct item one = {1}, two = {2}, three = {3}, four = {4}, *list = NULL;
    DOUBLY_APPEND(list, &two);
    expect_doubly_linked(list, 2);
    DOUBLY_PREPEND(list, &one);
    DOUBLY_APPEND(list, &four);
    DOUBLY_INSERT(list, &two, &three);
    expect_doubly_linked(list, 1234);
    DOUBLY_REMOVE(list, &two);
    expect_doubly_linked(list, 134);
    DOUBLY_REMOVE(list, &four);
    expect_doubly_linked(list, 13);
    DOUBLY_REMOVE(list, &one);
    expect_doubly_linked(list, 3);
    DOUBLY_REMOVE(list, &three);
    TRUE(!list);
}
