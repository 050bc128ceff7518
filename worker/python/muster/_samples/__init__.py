"""Works out which samples a loader's batches hold: their ids, their padding and their total."""
