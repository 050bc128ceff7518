/* Tensors that are not contiguous, against a plain loop over their indices. */
#include <stdlib.h>

#include "tests/gpu/standin/tensors.h"

enum { ELEMENTS = 1 << 20, MAX_AXES = 4 };

struct view {
    int64_t first;
    uint32_t axes;
    int64_t shape[MAX_AXES];
    int64_t strides[MAX_AXES];
};

/* Returns a tensor on the GPU whose element i holds i. */
static const int32_t *upload_indices(CUstream stream)
{
    int32_t *indices = malloc(ELEMENTS * sizeof *indices);
    TRUE(indices);
    for (int32_t i = 0; i < ELEMENTS; i++)
        indices[i] = i;
    const int32_t *tensor = upload(indices, ELEMENTS * sizeof *indices, stream);
    free(indices);
    return tensor;
}

/* Where in the tensor the view's nth element lies, counting in row-major order. */
static int64_t index_at(const struct view *view, int64_t element)
{
    int64_t index = view->first;
    for (uint32_t axis = view->axes; axis-- > 0; element /= view->shape[axis])
        index += element % view->shape[axis] * view->strides[axis];
    return index;
}

/* Pushes the view and checks every element. Returns how many copies the push took. */
static size_t check_view(muster_worker *worker, const int32_t *tensor, struct view view)
{
    muster_dataset *dataset = open_unkeyed(worker);
    size_t before = standin.copies;
    PUSH(dataset, view.shape[0],
         COLUMN("x", MUSTER_I32, tensor + view.first, MUSTER_DEVICE, view.axes - 1, view.shape + 1,
                .strides = view.strides));
    size_t copies = standin.copies - before;
    muster_result *result = finish_and_wait(dataset);
    int64_t row_elements = 1;
    for (uint32_t axis = 1; axis < view.axes; axis++)
        row_elements *= view.shape[axis];
    for (int64_t row = 0; row < view.shape[0];) {
        struct muster_batch *batch = NULL;
        OK(muster_read(result, row, NULL, 0, &batch, &error));
        const int32_t *values = batch->columns[0].data;
        for (int64_t i = 0; i < batch->rows * row_elements; i++)
            TRUE(values[i] == index_at(&view, row * row_elements + i));
        row += batch->rows;
        muster_batch_free(batch);
    }
    return copies;
}

SERVED(strides, common_views_take_few_copies, LONG_LEASE)
{
    use_gpu(0);
    const int32_t *tensor = upload_indices(NULL);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = MIB));
    /* Contiguous; x[:, 1]; x[:, -1, :]; a transpose; x[..., :5]; and rows beyond any pitch. */
    EQUAL(check_view(worker, tensor, (struct view){0, 3, {8, 1, 6}, {6, 99, 1}}), 1);
    EQUAL(check_view(worker, tensor, (struct view){1, 1, {1000}, {2}}), 1);
    EQUAL(check_view(worker, tensor, (struct view){900, 2, {32, 100}, {1000, 1}}), 1);
    EQUAL(check_view(worker, tensor, (struct view){0, 2, {5000, 2}, {1, 5000}}), 2);
    EQUAL(check_view(worker, tensor, (struct view){0, 3, {8, 9, 5}, {90, 10, 1}}), 1);
    EQUAL(check_view(worker, tensor, (struct view){0, 2, {3, 4}, {300000, 1}}), 3);
}

/* Axes are permuted, stepped, reversed and broadcast, and frames cut across all of them. */
SERVED(strides, random_views_arrive_in_row_major_order, LONG_LEASE)
{
    use_gpu(0);
    const int32_t *tensor = upload_indices(NULL);
    muster_worker *worker = connect_with(MUSTER_OPTIONS(.world_size = 1, .ring_size = 64 * KIB));
    static const int64_t longest[MAX_AXES] = {9000, 150, 30, 13};
    for (uint64_t seed = 0, draws = 0; seed < 60; seed++) {
        struct view view = {.axes = 1 + seed % MAX_AXES};
        int64_t extent = 1;
        uint64_t turn = scramble(draws++) % MAX_AXES;
        for (uint32_t i = view.axes; i-- > 0;) {
            uint64_t axis = (i + turn) % view.axes;
            int64_t step = VALUES(int64_t, 1, 1, 1, 2, -1, 0)[scramble(draws++) % 6];
            view.shape[axis] = 1 + (int64_t)(scramble(draws++) % (uint64_t)longest[view.axes - 1]);
            view.strides[axis] = step * extent;
            view.first += step < 0 ? (view.shape[axis] - 1) * extent : 0;
            extent *= view.shape[axis] * MAX(step, 1);
        }
        check_view(worker, tensor, view);
    }
}
