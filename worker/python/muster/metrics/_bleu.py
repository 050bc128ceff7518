"""Corpus BLEU, by sacreBLEU."""

import itertools
import math
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from muster._base.errors import Invalid
from muster._base.optional import needs_package
from muster._results.table import Table

if TYPE_CHECKING:
    from sacrebleu.metrics.bleu import BLEU

# Thai and Lao, Burmese, Khmer, Japanese kana, and Chinese characters.
_UNSPACED_SCRIPTS = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]"
)


def bleu(
    prediction: str = "prediction", reference: str = "reference", **options: Any
) -> Callable[[Table], float]:
    """Makes a metric that gives BLEU, from 0 to 100, over all rows.

    Args:
        prediction: The column of detokenized text.
        reference: The column of references: for each row one text, or a list of any length.
            An empty text beside others is padding.
        options: For sacrebleu.BLEU, such as `tokenize="zh"` or `lowercase=True`.
    """

    def make_scorer() -> "BLEU":
        """A sacreBLEU scorer with the options. Raises Unsupported if that is not installed."""
        with needs_package("sacrebleu", "muster.metrics.bleu"):
            from sacrebleu.metrics.bleu import BLEU
        return BLEU(**options)

    def bleu(table: Table) -> float:
        """The corpus BLEU of the table's predictions, from 0 to 100, or NaN if it has no rows."""
        if not len(table):
            return math.nan
        predictions = [_texts(cell, prediction, row) for row, cell in enumerate(table[prediction])]
        if any(len(texts) > 1 for texts in predictions):
            raise Invalid(f"column {prediction!r} must hold one text in each row")
        references = [_texts(cell, reference, row) for row, cell in enumerate(table[reference])]
        # An empty reference could be the closest in length, and lift the penalty for brevity.
        references = [[text for text in texts if text.strip()] or [""] for texts in references]
        if not (options.get("tokenize") or options.get("trg_lang") in ("zh", "ja")):
            _require_spaces([texts[0] for texts in references], reference)
        # sacreBLEU takes a stream for each nth reference, with None where a row has fewer.
        streams = list(itertools.zip_longest(*references))
        return float(make_scorer().corpus_score([texts[0] for texts in predictions], streams).score)

    make_scorer()  # so that a wrong option, or a missing package, shows before the model runs
    return bleu


def _require_spaces(texts: list[str], column: str) -> None:
    """Raises Invalid if most of the text is in a script that has no spaces between its words."""
    joined = "".join(texts)
    if 2 * len(_UNSPACED_SCRIPTS.findall(joined)) > len(joined):
        raise Invalid(
            f"column {column!r} is in a script with no spaces, where the default tokenizer takes a "
            'sentence for one word; give tokenize="zh", "ja-mecab" or "char", or "13a" if you have '
            "split the words"
        )


def _texts(cell: Any, column: str, row: int) -> list[str]:
    """Returns a table cell that holds a text, or a list of texts, as a list.

    Raises Invalid, naming the row and column, for an empty list or any other value.
    """
    texts = cell if isinstance(cell, list) else [cell]
    if not texts or not all(isinstance(text, str) for text in texts):
        raise Invalid(f"in row {row}, column {column!r} must hold text; decode tokens first")
    return texts
