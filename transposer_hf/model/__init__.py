"""The model classes, registered with the Auto classes. The files here are also saved beside each checkpoint."""

import transformers

from .configuration_transposer import TransposerConfig
from .modeling_transposer import (
    TransposerForCausalLM,
    TransposerForConditionalGeneration,
    TransposerForMaskedLM,
    TransposerForMultipleChoice,
    TransposerForQuestionAnswering,
    TransposerForSequenceClassification,
    TransposerForTokenClassification,
    TransposerModel,
)

transformers.AutoConfig.register(TransposerConfig.model_type, TransposerConfig)
transformers.AutoModel.register(TransposerConfig, TransposerModel)
transformers.AutoModelForCausalLM.register(TransposerConfig, TransposerForCausalLM)
transformers.AutoModelForSeq2SeqLM.register(TransposerConfig, TransposerForConditionalGeneration)
transformers.AutoModelForMaskedLM.register(TransposerConfig, TransposerForMaskedLM)
transformers.AutoModelForMultipleChoice.register(TransposerConfig, TransposerForMultipleChoice)
transformers.AutoModelForQuestionAnswering.register(TransposerConfig, TransposerForQuestionAnswering)
transformers.AutoModelForSequenceClassification.register(TransposerConfig, TransposerForSequenceClassification)
transformers.AutoModelForTokenClassification.register(TransposerConfig, TransposerForTokenClassification)
