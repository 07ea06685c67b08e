"""The model classes, registered with the Auto classes. The files here are also saved beside each checkpoint."""

import transformers

from .configuration_transposer import TransposerConfig
from .modeling_transposer import (
    TransposerForMaskedLM,
    TransposerForMultipleChoice,
    TransposerForQuestionAnswering,
    TransposerForSequenceClassification,
    TransposerForTokenClassification,
    TransposerModel,
    TransposerPreTrainedModel,
)

__all__ = [
    "TransposerConfig",
    "TransposerForMaskedLM",
    "TransposerForMultipleChoice",
    "TransposerForQuestionAnswering",
    "TransposerForSequenceClassification",
    "TransposerForTokenClassification",
    "TransposerModel",
    "TransposerPreTrainedModel",
]

transformers.AutoConfig.register(TransposerConfig.model_type, TransposerConfig)
transformers.AutoModel.register(TransposerConfig, TransposerModel)
transformers.AutoModelForMaskedLM.register(TransposerConfig, TransposerForMaskedLM)
transformers.AutoModelForMultipleChoice.register(TransposerConfig, TransposerForMultipleChoice)
transformers.AutoModelForQuestionAnswering.register(TransposerConfig, TransposerForQuestionAnswering)
transformers.AutoModelForSequenceClassification.register(TransposerConfig, TransposerForSequenceClassification)
transformers.AutoModelForTokenClassification.register(TransposerConfig, TransposerForTokenClassification)
