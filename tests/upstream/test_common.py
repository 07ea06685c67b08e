"""transformers' own suite for models. `make upstream` fetches it from the library's source distribution."""

import re
import sys
import unittest
from pathlib import Path
from types import ModuleType
from unittest.mock import patch

import torch
import transformers

import transposer_hf
from transposer_hf.model.configuration_transposer import HEADS

SUITE = Path(__file__).parents[2] / "build" / f"transformers-{transformers.__version__}" / "tests"


def package(name, **members):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(members)


# The distribution leaves out the two mixins that the suite imports. Export has tests of its own here.
package("suite", __path__=[str(SUITE)])
package("suite.exporters.test_export", ExportTesterMixin=type("ExportTesterMixin", (), {}))
package("suite.generation.test_utils", GenerationTesterMixin=type("GenerationTesterMixin", (), {}))
from suite import test_modeling_common as common  # noqa: E402

# The suite looks a class's kind of labels up in the library's own tables.
common.MODEL_MAPPING_NAMES["transposer"] = "TransposerModel"
for head in HEADS:
    table = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", head).upper()
    getattr(common, f"MODEL_FOR_{table}_MAPPING_NAMES")["transposer"] = f"TransposerFor{head}"


class Tester:
    batch_size, seq_length, num_choices, num_labels, type_sequence_label_size = 13, 7, 4, 3, 2
    vocab_size, hidden_size, num_hidden_layers, num_attention_heads, is_training = 99, 32, 2, 4, True

    def get_config(self):
        shape = {name: getattr(self, name) for name in ("vocab_size", "hidden_size", "num_hidden_layers")}
        return transposer_hf.TransposerConfig(**shape, num_heads=4, num_slots=6, intermediate_size=37)

    def prepare_config_and_inputs_for_common(self):
        shape = [self.batch_size, self.seq_length]
        inputs = {"input_ids": common.ids_tensor(shape, self.vocab_size), "token_type_ids": common.ids_tensor(shape, 2)}
        return self.get_config(), inputs | {"attention_mask": common.random_attention_mask(shape)}


class TransposerTest(common.ModelTesterMixin, unittest.TestCase):
    all_model_classes = (transposer_hf.TransposerModel, *(getattr(transposer_hf, f"TransposerFor{h}") for h in HEADS))

    def setUp(self):
        torch.manual_seed(0)
        self.model_tester = Tester()

    def test_torch_save_load(self):
        """The suite also saves in the format from before torch 1.6, which torch now refuses to load for any model."""
        save = torch.save
        with patch("torch.save", lambda weights, path, **_: save(weights, path)):
            super().test_torch_save_load()

    @unittest.skip("A transposition layer's weights are tokens by slots, not tokens by tokens.")
    def test_attention_outputs(self):
        pass

    @unittest.skip("Returned states and weights are padded copies, so the loss does not pass through them.")
    def test_retain_grad_hidden_states_attentions(self):
        pass
