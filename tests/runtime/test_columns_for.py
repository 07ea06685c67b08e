from types import SimpleNamespace

import pytest
from datasets import Dataset

from transposer_hf.runtime.predictor import columns_for


@pytest.mark.parametrize("trained_on", ["toxic", ["toxic", "rude"]])
def test_the_trained_label_columns_outrank_a_likelier_name(trained_on):
    table = Dataset.from_dict({"text": ["a b", "c d"], "label": ["x", "y"], "toxic": [0, 1], "rude": [1, 1]})
    config = SimpleNamespace(columns={"text": ["text"], "pair": None, "label": trained_on})
    assert columns_for(config, table, "the table", (), None, labelled=True).to_dict()["label"] == trained_on
    assert columns_for(config, table.remove_columns("toxic"), "the table", (), None, labelled=True).label == "label"
