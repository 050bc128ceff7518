#include "server/dataset/metric_list.h"

#include <string.h>

void metric_list_add(struct metric_list *list, const struct muster_metric_spec *spec)
{
    buffer_append(&list->text, spec->name, strlen(spec->name) + 1);
    buffer_append(&list->text, spec->expression, strlen(spec->expression) + 1);
    list->count++;
}

struct metric_list metric_list_copy(const struct metric_list *list)
{
    struct metric_list copy = {.count = list->count};
    if (list->count)
        buffer_append(&copy.text, list->text.data, list->text.size);
    return copy;
}

struct muster_metric_spec metric_list_next(const struct metric_list *list, size_t *at)
{
    const char *name = (const char *)list->text.data + *at;
    const char *expression = name + strlen(name) + 1;
    *at += (size_t)(expression - name) + strlen(expression) + 1;
    return (struct muster_metric_spec){name, expression};
}

const char *metric_list_find(const struct metric_list *list, const char *name)
{
    for (size_t at = 0; at < list->text.size;) {
        struct muster_metric_spec spec = metric_list_next(list, &at);
        if (strcmp(spec.name, name) == 0)
            return spec.expression;
    }
    return NULL;
}

void metric_list_free(struct metric_list *list)
{
    buffer_free(&list->text);
    list->count = 0;
}
