import json

import pytest
import sacrebleu

import muster.metrics

SAID = ["The dog bit the man.", "It wasn't surprising.", "the man had just bitten him.", ""]
FIRST = ["The dog bit the man.", "It was not unexpected.", "The man bit him first.", "Oh."]
SECOND = ["The dog had bit the man.", None, "The man had bitten the dog.", None]


def test_bleu_is_over_the_corpus(tmp_path, job, sealed):
    rows = [
        {"id": i, "prediction": SAID[i], "reference": [r for r in (FIRST[i], SECOND[i]) if r]}
        for i in range(4)
    ]
    (tmp_path / "rows").write_text(json.dumps(rows))
    found = job(3, 2, "records", tmp_path / "rows", "bleu", '{"lowercase": true}')
    assert found == sacrebleu.corpus_bleu(SAID, [FIRST, SECOND], lowercase=True).score

    result = sealed(prediction=SAID, reference=FIRST, tokens=[[1, 2]] * 4).result
    assert result.eval(muster.metrics.bleu()) == sacrebleu.corpus_bleu(SAID, [FIRST]).score
    with pytest.raises(muster.MetricError, match="decode tokens first"):
        result.eval(muster.metrics.bleu("tokens"))


def test_references_padded_with_empty_text_give_the_ragged_value(sealed):
    padded = [[first, second or ""] for first, second in zip(FIRST, SECOND, strict=True)]
    found = sealed(prediction=SAID, reference=padded).result.eval(muster.metrics.bleu())
    assert found == sacrebleu.corpus_bleu(SAID, [FIRST, SECOND]).score


def test_text_with_no_spaces_needs_a_tokenizer(sealed):
    text = ["今天的天气非常好。", "我们用 GPU 训练这个模型。"]
    result = sealed(prediction=text, reference=text).result
    with pytest.raises(muster.MetricError, match='give tokenize="zh"'):
        result.eval(muster.metrics.bleu())
    for options in {"tokenize": "zh"}, {"trg_lang": "zh"}:
        assert result.eval(muster.metrics.bleu(**options)) == pytest.approx(100)
