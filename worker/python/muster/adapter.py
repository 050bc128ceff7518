"""What it takes to connect Muster to a training framework, beside the names in `muster` itself.

muster.lightning and muster.huggingface use nothing else. docs/adapters.md has an example.
"""

from muster._api.adapters import check_options, open_among, prepare
from muster._base.escaping import escape
from muster._base.messages import warn
from muster._base.optional import needs_package
from muster._convert.columns import as_columns, count_rows
from muster._convert.torch_tensors import to_dense
from muster._results.metric_forms import Metrics
from muster._samples.batch_samples import BatchSamples
from muster._samples.combined_samples import CombinedSamples
from muster._samples.fingerprints import fingerprint
from muster._samples.samples import Samples

__all__ = [
    "BatchSamples",
    "CombinedSamples",
    "Metrics",
    "Samples",
    "as_columns",
    "check_options",
    "count_rows",
    "escape",
    "fingerprint",
    "needs_package",
    "open_among",
    "prepare",
    "to_dense",
    "warn",
]
