# The frameworks' tests again, with the oldest release of each that Muster accepts.
# shellcheck shell=bash
build_tests
use_oldest_python
# One job under torchrun is enough, since each takes seconds to start.
# The oldest torch has no in_order, and no fully_shard for CPUs.
pytest -q -k 'not batches_that_overtake and not model_that_fsdp_shards' \
    tests/python/test_iterate*.py \
    tests/python/test_distributed.py::test_passes_of_several_kinds_on_two_ranks \
    tests/python/frameworks/test_{adapter,huggingface,iterate,lightning,torchmetrics}*.py
