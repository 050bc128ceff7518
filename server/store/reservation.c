/* Where a store's bytes lie: slabs of memory, and files with views of them. */
#include "common/compute/budget.h"
#include "server/store/store.h"

/* Slabs double between these, so that a small dataset stays small and a large one is few pieces.
 * Each asks for a little less, which leaves room for the headers within whole pages. */
#define MIN_SLAB_BYTES (4 * KIB)
#define MAX_SLAB_BYTES (16 * MIB)
#define HEADER_ROOM_BYTES 256

/* A view reaches at least this far past the end of its file, since a process may have only some
 * 65,000 mappings. What is not yet written costs nothing. */
#define MIN_VIEW_BYTES (64 * MIB)

struct slab {
    struct slab *previous;
    size_t capacity;
    size_t used;
    _Alignas(8) uint8_t bytes[];
};

struct view {
    uint64_t file;
    uint64_t offset;
    size_t size;
    const uint8_t *bytes;
    bool written; /* all of it was in the file when it was made, so any of it may be read */
};

static uint8_t *reserve_memory(struct store *store, size_t size)
{
    struct slab *slab = store->slabs;
    if (!slab || size > slab->capacity - slab->used) {
        size_t planned = slab ? 2 * floor_power_of_two(slab->capacity + HEADER_ROOM_BYTES) : 0;
        size_t capacity = MIN(MAX(planned, MIN_SLAB_BYTES), MAX_SLAB_BYTES) - HEADER_ROOM_BYTES;
        capacity = MAX(capacity, size);
        slab = budget_alloc_if_ample(sizeof *slab + capacity);
        if (!slab)
            return NULL;
        *slab = (struct slab){.previous = store->slabs, .capacity = capacity};
        store->slabs = slab;
    }
    slab->used += size;
    return slab->bytes + slab->used - size;
}

static void drop_slab(struct store *store)
{
    struct slab *slab = store->slabs;
    store->slabs = slab->previous;
    budget_free(slab);
}

static bool covers(const struct view *view, const struct view *wanted)
{
    return view->file == wanted->file && view->written == wanted->written &&
           wanted->offset >= view->offset && wanted->size <= view->size &&
           wanted->offset - view->offset <= view->size - wanted->size;
}

/* The newest is the likeliest. */
static const uint8_t *find_in_views(const struct store *store, struct view wanted)
{
    const struct view *views = (const struct view *)store->views.data;
    for (size_t i = store->views.size / sizeof *views; i-- > 0;)
        if (covers(&views[i], &wanted))
            return views[i].bytes + (wanted.offset - views[i].offset);
    return NULL;
}

static int add_view(struct store *store, int descriptor, struct view view,
                    struct muster_error *error)
{
    store->views.failed = false; /* a refused push must not fail those of other ranks */
    if (!buffer_reserve(&store->views, sizeof view))
        return FAIL_MEMORY(error);
    size_t lead = view.offset % DISK_MAP_ALIGNMENT;
    view.offset -= lead;
    view.size += lead;
    TRY(store->disk->map(store->disk, descriptor, view.offset, view.size, &view.bytes, error));
    buffer_append(&store->views, &view, sizeof view);
    return 0;
}

static int open_file(struct store *store, struct muster_error *error)
{
    struct journal_file *file = &store->file;
    if (file->journal)
        return journal_open(file, error);
    if (!file->is_open)
        TRY(store->disk->open(store->disk, NULL, &file->descriptor, error));
    file->is_open = true;
    return 0;
}

int store_reserve_at(struct store *store, uint64_t offset, size_t size, struct reservation *out,
                     struct muster_error *error)
{
    struct view wanted = {store->file.id.number, offset, size};
    struct view ample = {wanted.file, offset, size + MAX(offset, MIN_VIEW_BYTES)};
    TRY(open_file(store, error));
    if (!find_in_views(store, wanted))
        TRY(add_view(store, store->file.descriptor, ample, error));
    *out = (struct reservation){find_in_views(store, wanted), NULL, offset, size};
    store->file.size = MAX(store->file.size, offset + align8(size));
    store->writers++;
    return 0;
}

int store_reserve(struct store *store, size_t size, struct reservation *out,
                  struct muster_error *error)
{
    uint8_t *memory = store->file.journal ? NULL : reserve_memory(store, align8(size));
    if (!memory)
        return store_reserve_at(store, store->file.size, size, out, error);
    *out = (struct reservation){memory, memory, 0, size};
    return 0;
}

void store_release(struct store *store, const struct reservation *room, bool holds_chunk)
{
    struct slab *slab = store->slabs;
    size_t size = align8(room->size);
    if (!room->writable) {
        store->writers--;
        /* The journal may have told of these bytes, so there they are never written twice. */
        if (!holds_chunk && !store->file.journal && room->offset + size == store->file.size)
            store->file.size = room->offset;
    } else if (!holds_chunk && room->writable + size == slab->bytes + slab->used) {
        slab->used -= size;
        if (slab->used == 0)
            drop_slab(store);
    }
}

int store_write(struct store *store, const struct reservation *room, size_t at, const void *bytes,
                size_t size, struct muster_error *error)
{
    TRY(store->disk->write(store->disk, store->file.descriptor, room->offset + at, bytes, size,
                           error));
    journal_note(&store->file);
    return 0;
}

static int view_whole_file(struct store *store, uint64_t number, struct muster_error *error)
{
    struct journal_file file = {store->file.journal, {number, FILE_ROWS}};
    TRY(journal_open(&file, error));
    int status = store->disk->measure(store->disk, file.descriptor, &file.size, error);
    if (status == 0 && file.size)
        status = add_view(store, file.descriptor,
                          (struct view){number, 0, file.size, .written = true}, error);
    journal_close(&file);
    if (number == store->file.id.number) {
        store->file.size = MAX(store->file.size, align8(file.size));
        journal_note(&store->file); /* its writer may have been killed before it could sync */
    }
    return status;
}

int store_locate(struct store *store, uint64_t file, uint64_t offset, size_t size,
                 const uint8_t **out, struct muster_error *error)
{
    if (!find_in_views(store, (struct view){file, .written = true}))
        TRY(view_whole_file(store, file, error));
    *out = find_in_views(store, (struct view){file, offset, size, .written = true});
    return 0;
}

void store_close_idle_file(struct store *store)
{
    if (store->file.journal && !store->writers)
        journal_close(&store->file);
}

void store_free_bytes(struct store *store)
{
    while (store->slabs)
        drop_slab(store);
    const struct view *views = (const struct view *)store->views.data;
    for (size_t i = 0; i < store->views.size / sizeof *views; i++)
        store->disk->unmap(store->disk, views[i].bytes, views[i].size);
    buffer_free(&store->views);
    if (store->file.is_open)
        store->disk->close(store->disk, store->file.descriptor);
}
