"""The encoder and its heads. They share one file because `trust_remote_code` finds every class through it."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import (
    BaseModelOutputWithPooling,
    MaskedLMOutput,
    MultipleChoiceModelOutput,
    QuestionAnsweringModelOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)
from transformers.utils import can_return_tuple

from .configuration_transposer import TransposerConfig
from .layers_transposer import TransposerEmbeddings, TransposerLayer, activation, layer_norm
from .layout_transposer import Layout
from .mixers_transposer import Transposition
from .operations_transposer import widen
from .pieces_transposer import cut

# BERT accepts these, and ignoring one would silently give another result.
REFUSED_ARGUMENTS = (
    *("head_mask", "encoder_hidden_states", "encoder_attention_mask", "cache", "past_key_values", "is_causal"),
    *("cu_seq_lens_q", "cu_seq_lens_k", "seq_idx"),  # several texts packed into one row
)
PADDING_LOGIT = -1e4  # no probability, and finite in float16


class Encoded(NamedTuple):
    """The encoder's result before padding is put back, so that heads pay for real tokens only."""

    states: Tensor  # [N, D]
    layout: Layout
    hidden_states: tuple[Any, ...] | None = None  # each [B, L, D]
    attentions: tuple[Any, ...] | None = None  # each mixer's `weights`


def counted(labelled: Tensor, given: Tensor | int | None = None) -> Tensor:
    """What a summed loss is divided by: `Trainer`'s count over a whole step, else this batch's, and never 0."""
    return torch.as_tensor(labelled.sum() if given is None else given).clamp(min=1)


def classifier_dropout(config: TransposerConfig) -> nn.Dropout:
    return nn.Dropout(config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout)


class TransposerPreTrainedModel(PreTrainedModel):
    config: TransposerConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["TransposerEmbeddings", "TransposerLayer"]  # noqa: RUF012
    _supports_sdpa = True

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, Transposition):
            # Random, so that from the first step each feature tells one neighbour from another.
            init.copy_(module.kernel, torch.randn_like(module.kernel) * 0.7**module.distances)
            init.constant_(module.shift, 0.5)
            init.constant_(module.far_scale, 0.5)
            init.zeros_(module.same_scale)
            init.zeros_(module.same_bias)


class TransposerModel(TransposerPreTrainedModel):
    """The encoder. It takes BERT's inputs and gives BERT's outputs, with zeros as the states of padding."""

    def __init__(self, config: TransposerConfig, add_pooling_layer: bool = True) -> None:
        super().__init__(config)
        config.validate_architecture()
        self.embeddings = TransposerEmbeddings(config)
        self.layers = nn.ModuleList(TransposerLayer(config, mixer) for mixer in config.layer_mixers)
        self.norm = layer_norm(config, config.final_norm)
        self.pooler = nn.Sequential()
        if add_pooling_layer and config.pooler_activation:
            self.pooler = nn.Sequential(
                nn.Linear(config.hidden_size, config.hidden_size), activation(config.pooler_activation)
            )
        self.post_init()

    def get_input_embeddings(self) -> nn.Embedding:
        return self.embeddings.words

    def set_input_embeddings(self, value: Any) -> None:
        self.embeddings.words = value

    def encode(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        **kwargs: Any,
    ) -> Encoded:
        words = input_ids if inputs_embeds is None else inputs_embeds
        if words is None or (input_ids is not None and inputs_embeds is not None):
            raise ValueError("Give exactly one of `input_ids` and `inputs_embeds`.")
        if words.ndim != (2 if inputs_embeds is None else 3) or 0 in words.shape:
            raise ValueError(
                f"Expected a batch of texts with at least one token, but got the shape {list(words.shape)}."
            )
        if attention_mask is not None and attention_mask.shape != words.shape[:2]:
            raise ValueError(f"`attention_mask` is {list(attention_mask.shape)}, but must be {list(words.shape[:2])}.")
        for name in REFUSED_ARGUMENTS:
            if kwargs.get(name) is not None and kwargs[name] is not False:
                raise ValueError(f"A Transposer does not support `{name}`. Leave it out.")
        keep = self.config.output_hidden_states if output_hidden_states is None else output_hidden_states
        weigh = self.config.output_attentions if output_attentions is None else output_attentions

        layout = Layout(words, attention_mask, self.config)
        pieces = cut(layout, self.config.kernel_size // 2) if "transposition" in self.config.layer_mixers else []
        x = self.embeddings(words, token_type_ids, position_ids, layout)
        inputs, weights = [], []
        layer: Any
        for layer in self.layers:
            if keep:
                inputs.append(x)
            if weigh:
                weights.append(layer.mixer.weights(x, layout))
            x = layer(x, layout, pieces)
        x = self.norm(x)
        return Encoded(x, layout, tuple(map(layout.unpack, [*inputs, x])) if keep else None, tuple(weights) or None)

    def pool(self, encoded: Encoded) -> Tensor:
        return self.pooler(encoded.layout.pool(encoded.states, self.config.pooling))

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPooling:
        encoded = self.encode(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, **kwargs)
        states: Any = encoded.hidden_states[-1] if encoded.hidden_states else encoded.layout.unpack(encoded.states)
        pooled: Any = self.pool(encoded)
        return BaseModelOutputWithPooling(states, pooled, encoded.hidden_states, encoded.attentions)


class TransposerHead(TransposerPreTrainedModel):
    """An encoder with a linear classifier on its pooled vector, or on each token."""

    def __init__(self, config: TransposerConfig, pooled: bool, loss_type: str, outputs: int | None = None) -> None:
        super().__init__(config)
        self.loss_type = loss_type  # left alone, it is guessed from the class's name, and wrongly for a subclass
        self.model = TransposerModel(config, add_pooling_layer=pooled)
        self.dropout = classifier_dropout(config)
        self.num_labels = outputs or len(config.id2label or ())
        self.classifier = nn.Linear(config.hidden_size, self.num_labels)
        self.post_init()

    def text_logits(self, encoded: Encoded) -> Any:
        return self.classifier(self.dropout(self.model.pool(encoded)))

    def token_logits(self, encoded: Encoded, fill: float = 0.0) -> Any:
        return encoded.layout.unpack(self.classifier(self.dropout(encoded.states)), fill)


class TransposerForSequenceClassification(TransposerHead):
    """Labels or scores a text or a pair. `config.problem_type` chooses single-label, multi-label or regression."""

    accepts_loss_kwargs = False  # the loss is a mean over rows, so `Trainer` must average accumulated batches itself

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config, pooled=True, loss_type="ForSequenceClassification")

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> SequenceClassifierOutput:
        encoded = self.model.encode(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, **kwargs)
        logits, loss = self.text_logits(encoded), None
        if labels is not None:
            loss = self.loss_function(labels, widen(logits), self.config, num_items_in_batch=counted(labels != -100))
        return SequenceClassifierOutput(loss, logits, encoded.hidden_states, encoded.attentions)


class TransposerForMultipleChoice(TransposerHead):
    """Picks one of each row's choices. Inputs are [B, choices, L]."""

    accepts_loss_kwargs = False

    def __init__(self, config: TransposerConfig) -> None:
        # The masked loss is the library's plain cross-entropy over any number of classes.
        super().__init__(config, pooled=True, loss_type="ForMaskedLM", outputs=1)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> MultipleChoiceModelOutput:
        inputs = (input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds)
        encoded = self.model.encode(*(x if x is None else x.flatten(0, 1) for x in inputs), **kwargs)
        choices = next(x.shape[1] for x in inputs if x is not None)
        logits, loss = self.text_logits(encoded).view(-1, choices), None
        if labels is not None:
            loss = self.loss_function(logits, labels, choices, num_items_in_batch=counted(labels != -100))
        return MultipleChoiceModelOutput(loss, logits, encoded.hidden_states, encoded.attentions)


class TransposerForTokenClassification(TransposerHead):
    """Labels each token. The label -100 is ignored."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config, pooled=False, loss_type="ForTokenClassification")

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> TokenClassifierOutput:
        encoded = self.model.encode(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, **kwargs)
        logits, loss = self.token_logits(encoded), None
        if labels is not None:
            count = counted(labels != -100, kwargs.get("num_items_in_batch"))
            loss = self.loss_function(logits, labels, self.config, num_items_in_batch=count)
        return TokenClassifierOutput(loss, logits, encoded.hidden_states, encoded.attentions)


class TransposerForQuestionAnswering(TransposerHead):
    """Scores each token as the start and the end of the answer. A position past the batch's length is ignored."""

    accepts_loss_kwargs = False

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config, pooled=False, loss_type="ForQuestionAnswering", outputs=2)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        start_positions: Tensor | None = None,
        end_positions: Tensor | None = None,
        **kwargs: Any,
    ) -> QuestionAnsweringModelOutput:
        encoded = self.model.encode(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, **kwargs)
        start, end = (x.contiguous() for x in self.token_logits(encoded, PADDING_LOGIT).unbind(2))
        loss = None
        if start_positions is not None and end_positions is not None:
            count = counted(torch.cat([start_positions, end_positions]) < start.shape[1]) / 2
            loss = self.loss_function(
                widen(start), widen(end), start_positions, end_positions, num_items_in_batch=count
            )
        return QuestionAnsweringModelOutput(loss, start, end, encoded.hidden_states, encoded.attentions)


class TransposerForMaskedLM(TransposerPreTrainedModel):
    """Predicts masked tokens with BERT's head. The label -100 is ignored."""

    _tied_weights_keys = {"decoder.weight": "model.embeddings.words.weight"}  # noqa: RUF012

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config)
        size, self.loss_type = config.hidden_size, "ForMaskedLM"
        self.model = TransposerModel(config, add_pooling_layer=False)
        self.transform = nn.Sequential(nn.Linear(size, size), activation(config.hidden_act), layer_norm(config))
        self.decoder = nn.Linear(size, config.vocab_size)
        self.post_init()

    def get_output_embeddings(self) -> nn.Linear:
        return self.decoder

    def set_output_embeddings(self, new_embeddings: nn.Linear) -> None:
        self.decoder = new_embeddings

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        **kwargs: Any,
    ) -> MaskedLMOutput:
        encoded = self.model.encode(input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, **kwargs)
        logits: Any = encoded.layout.unpack(self.decoder(self.transform(encoded.states)))
        loss = None
        if labels is not None:
            count = counted(labels != -100, kwargs.get("num_items_in_batch"))
            loss = self.loss_function(logits, labels, logits.shape[-1], num_items_in_batch=count)
        return MaskedLMOutput(loss, logits, encoded.hidden_states, encoded.attentions)
