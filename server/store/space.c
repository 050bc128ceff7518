#include "server/store/space.h"

#include "common/base/limits.h"
#include "common/compute/budget.h"
#include "server/journal/write_back.h"

/* Slabs double between these, so that a small dataset stays small and a large one is few pieces.
 * Each asks for a little less, which leaves room for the headers within whole pages. */
#define MIN_SLAB_BYTES (4 * KIB)
#define MAX_SLAB_BYTES (16 * MIB)
#define HEADER_ROOM_BYTES 256

/* A mapping reaches at least this far past the end of its file, since a process may have only some
 * 65,000 mappings. What is not yet written costs nothing. */
#define MIN_MAPPING_BYTES (64 * MIB)

struct slab {
    struct slab *previous;
    size_t capacity;
    size_t used;
    _Alignas(8) uint8_t bytes[];
};

/* Takes `size` bytes from the newest slab of memory, or from a new one. Returns NULL if that needs
 * more than the memory budget can spare. */
static uint8_t *reserve_memory(struct space *space, size_t size)
{
    struct slab *slab = space->slabs;
    if (!slab || size > slab->capacity - slab->used) {
        size_t planned = slab ? 2 * floor_power_of_two(slab->capacity + HEADER_ROOM_BYTES) : 0;
        size_t capacity = MIN(MAX(planned, MIN_SLAB_BYTES), MAX_SLAB_BYTES) - HEADER_ROOM_BYTES;
        capacity = MAX(capacity, size);
        slab = budget_alloc_if_ample(sizeof *slab + capacity);
        if (!slab)
            return NULL;
        *slab = (struct slab){.previous = space->slabs, .capacity = capacity};
        space->slabs = slab;
        space->memory_bytes += capacity;
    }
    slab->used += size;
    return slab->bytes + slab->used - size;
}

static void free_newest_slab(struct space *space)
{
    struct slab *slab = space->slabs;
    space->slabs = slab->previous;
    space->memory_bytes -= slab->capacity;
    budget_free(slab);
}

/* Whether `mapping` includes the whole range `wanted` of the same file, and is of the same kind:
 * both of bytes that were written before the mapping, or both of room for new rows. */
static bool mapping_covers(const struct mapping *mapping, const struct mapping *wanted)
{
    return mapping->file == wanted->file && mapping->written == wanted->written &&
           wanted->offset >= mapping->offset && wanted->size <= mapping->size &&
           wanted->offset - mapping->offset <= mapping->size - wanted->size;
}

/* Returns the address at which the range of a file that `wanted` describes is already mapped, or
 * NULL. It searches from the newest mapping, which is the likeliest. */
static const uint8_t *find_mapped(const struct space *space, struct mapping wanted)
{
    const struct mapping *mappings = (const struct mapping *)space->mappings.data;
    for (size_t i = space->mappings.size / sizeof *mappings; i-- > 0;)
        if (mapping_covers(&mappings[i], &wanted))
            return mappings[i].bytes + (wanted.offset - mappings[i].offset);
    return NULL;
}

/* Makes room for one more entry in the list of a dataset's file mappings, or fails if there is no
 * memory. */
static int reserve_mapping_slot(struct space *space, struct muster_error *error)
{
    space->mappings.failed = false; /* a refused push must not fail those of other ranks */
    return buffer_reserve(&space->mappings, sizeof(struct mapping)) ? 0 : FAIL_MEMORY(error);
}

int space_reserve_at(struct space *space, uint64_t offset, size_t size, struct reservation *out,
                     struct space_growth *growth)
{
    struct journal_file *file = &space->file;
    const uint8_t *bytes = find_mapped(space, (struct mapping){file->id.number, offset, size});
    space->file_users++;
    if (file->is_open && bytes) {
        *out = (struct reservation){bytes, NULL, offset, size};
        file->size = MAX(file->size, offset + align8(size));
        return 0;
    }
    size_t lead = offset % DISK_MAP_ALIGNMENT;
    *growth = (struct space_growth){
        .opens = !file->is_open,
        .descriptor = file->descriptor,
        .mapping = {file->id.number, offset - lead, lead + size + MAX(offset, MIN_MAPPING_BYTES)}};
    return SPACE_MUST_GROW;
}

int space_reserve(struct space *space, size_t size, struct reservation *out,
                  struct space_growth *growth)
{
    uint8_t *memory = space->file.journal ? NULL : reserve_memory(space, align8(size));
    if (!memory)
        return space_reserve_at(space, space->file.size, size, out, growth);
    *out = (struct reservation){memory, memory, 0, size};
    return 0;
}

void space_run_growth(const struct space *space, struct space_growth *growth,
                      struct muster_error *error)
{
    struct disk *disk = space->disk;
    struct mapping *mapping = &growth->mapping;
    char name[FILE_NAME_BYTES];
    if (growth->opens)
        growth->status =
            disk->open(disk, space->file.journal ? journal_name(space->file.id, name) : NULL,
                       &growth->descriptor, error);
    else
        growth->status = disk->map(disk, growth->descriptor, mapping->offset, mapping->size,
                                   &mapping->bytes, error);
}

int space_end_growth(struct space *space, struct space_growth *growth, struct muster_error *error)
{
    space->file_users--;
    TRY(growth->status);
    if (growth->opens && !space->file.is_open) {
        space->file.descriptor = growth->descriptor;
        space->file.is_open = true;
        growth->opens = false;
    } else if (!growth->opens && !find_mapped(space, growth->mapping)) {
        TRY(reserve_mapping_slot(space, error));
        buffer_append(&space->mappings, &growth->mapping, sizeof growth->mapping);
        growth->mapping.bytes = NULL;
    }
    return 0;
}

void space_discard_growth(const struct space *space, const struct space_growth *growth)
{
    if (growth->status == 0 && growth->opens)
        space->disk->close(space->disk, growth->descriptor, NULL);
    else if (growth->status == 0 && growth->mapping.bytes)
        space->disk->unmap(space->disk, growth->mapping.bytes, growth->mapping.size);
}

void space_release(struct space *space, const struct reservation *reservation, bool holds_chunk)
{
    struct slab *slab = space->slabs;
    size_t size = align8(reservation->size);
    if (!reservation->writable) {
        space->file_users--;
        /* A record may refer to these bytes, so in the journal they are never written twice. */
        if (!holds_chunk && !space->file.journal && reservation->offset + size == space->file.size)
            space->file.size = reservation->offset;
    } else if (!holds_chunk && reservation->writable + size == slab->bytes + slab->used) {
        slab->used -= size;
        if (slab->used == 0)
            free_newest_slab(space);
    }
}

int space_write(struct space *space, const struct reservation *reservation, size_t at,
                const void *bytes, size_t size, struct muster_error *error)
{
    struct disk *disk = space->disk;
    struct muster_error cause;
    if (disk->write(disk, space->file.descriptor, reservation->offset + at, bytes, size, &cause) ==
        0)
        return 0;
    if (disk->writes_report_losses)
        write_back_doubt(disk, space->file.id.number, &cause);
    return error_copy(error, &cause);
}

/* Maps the range of an open file that `mapping` describes, and adds it to those of `space`. */
static int add_mapping(struct space *space, int descriptor, struct mapping *mapping,
                       struct muster_error *error)
{
    TRY(reserve_mapping_slot(space, error));
    TRY(space->disk->map(space->disk, descriptor, mapping->offset, mapping->size, &mapping->bytes,
                         error));
    buffer_append(&space->mappings, mapping, sizeof *mapping);
    return 0;
}

int space_map_written(struct space *space, int descriptor, uint64_t offset, size_t size,
                      const uint8_t **out, struct muster_error *error)
{
    size_t lead = offset % DISK_MAP_ALIGNMENT;
    struct mapping mapping = {0, offset - lead, lead + size, .written = true};
    TRY(add_mapping(space, descriptor, &mapping, error));
    *out = mapping.bytes + lead;
    return 0;
}

/* Measures an open file of rows and, unless it is empty, maps all of it and adds the mapping to
 * those of `space`. */
static int map_open_file(struct space *space, struct journal_file *file, struct muster_error *error)
{
    TRY(space->disk->measure(space->disk, file->descriptor, &file->size, error));
    if (!file->size)
        return 0;
    struct mapping mapping = {file->id.number, 0, file->size, .written = true};
    return add_mapping(space, file->descriptor, &mapping, error);
}

/* Maps all of the journal's file of rows that has that number, and adds the mapping to those of
 * `space`. If it is the file that `space` appends to, new rows will go after its end. */
static int map_whole_file(struct space *space, uint64_t number, struct muster_error *error)
{
    struct journal_file file = {space->file.journal, {number, FILE_ROWS}};
    TRY(journal_open(&file, error));
    /* Its writer may have been killed before a sync. The checksums tell which rows a failure cost.
     */
    struct muster_error cause;
    if (space->disk->sync_open(space->disk, file.descriptor, &cause) != 0)
        write_back_fail(space->disk, space->file.id.number, &cause);
    int status = map_open_file(space, &file, error);
    journal_close(&file);
    if (number == space->file.id.number)
        space->file.size = MAX(space->file.size, align8(file.size));
    return status;
}

int space_locate(struct space *space, uint64_t file, uint64_t offset, size_t size,
                 const uint8_t **out, struct muster_error *error)
{
    if (!find_mapped(space, (struct mapping){file, .written = true}))
        TRY(map_whole_file(space, file, error));
    *out = find_mapped(space, (struct mapping){file, offset, size, .written = true});
    return 0;
}

void space_close_idle_file(struct space *space)
{
    if (space->file_users)
        return;
    if (space->file.journal) {
        journal_close(&space->file);
    } else if (space->file.written) {
        write_back_close(space->disk, &space->file);
        /* A rank that comes late gets a new temporary file, so these have no room for its rows. */
        struct mapping *mappings = (struct mapping *)space->mappings.data;
        for (size_t i = 0; i < space->mappings.size / sizeof *mappings; i++)
            mappings[i].written = true;
    }
}

void space_free_memory(struct space *space)
{
    while (space->slabs)
        free_newest_slab(space);
}

void space_free_files(struct space *space)
{
    const struct mapping *mappings = (const struct mapping *)space->mappings.data;
    for (size_t i = 0; i < space->mappings.size / sizeof *mappings; i++)
        space->disk->unmap(space->disk, mappings[i].bytes, mappings[i].size);
    buffer_free(&space->mappings);
    struct journal_file *file = &space->file;
    if (file->written)
        write_back_close(space->disk, file);
    if (file->is_open)
        space->disk->close(space->disk, file->descriptor, NULL);
    if (!journal_syncs(file->journal))
        write_back_abandon(space->disk, file->id.number);
    if (!file->journal)
        write_back_forget(space->disk, file->id.number);
}
