/* Puts the example's batches in GPU memory, where a real model would leave them.
 * On a CUDA error, each of these prints it and exits. */
#ifndef EXAMPLES_DIGITS_GPU_H
#define EXAMPLES_DIGITS_GPU_H

#include <muster/worker.h>

/* Chooses this rank's GPU, and allocates memory on it for one batch. */
void gpu_open(int rank, int column_count, int max_rows);

/* The GPU's number, and the name that the driver gives it. */
const char *gpu_name(void);

/* Copies MUSTER_I32 and MUSTER_F64 columns to the GPU on its default stream, and points the columns
 * at the copies. That overwrites the last batch, which is safe: its push is ahead on the stream. */
void gpu_upload_columns(struct muster_column *columns, int column_count, int rows);

#endif
