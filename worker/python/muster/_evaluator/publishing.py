"""Gives the aggregator the value of a promised metric, or its error."""

import math

from muster._base.arguments import is_name
from muster._base.messages import to_c_string
from muster._convert import metric_values
from muster._convert.flat_array import MAX_EXACT_IN_F64
from muster._native import ResultHandle


def publish_value(result: ResultHandle, name: str, value_json: str) -> None:
    """Sends the aggregator the value of a Python metric, as JSON, for every reader to get.

    The value's top-level numbers also go separately, for the dashboard to chart.
    """
    main_value, parts = math.nan, []
    for keys, number in metric_values.find_numbers(metric_values.loads(value_json)):
        is_exact = isinstance(number, float) or abs(number) <= MAX_EXACT_IN_F64
        match keys:
            case ():
                main_value = float(number)
            case (str(key),) if key and is_name(key) and is_exact:
                parts.append((key, float(number)))
    result.publish(name, main_value, value_json, parts)


def publish_failure(result: ResultHandle, name: str, note: str) -> None:
    """Tells the aggregator that a Python metric failed. Readers get `note` as a MetricError."""
    result.publish(name, error=to_c_string(note))
