"""The stack of layers and its heads. They share one file because `trust_remote_code` finds every class through it."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache, EncoderDecoderCache, GenerationMixin, PreTrainedModel
from transformers import initialization as init
from transformers.modeling_outputs import (
    BaseModelOutputWithPooling,
    CausalLMOutputWithPast,
    MaskedLMOutput,
    MultipleChoiceModelOutput,
    QuestionAnsweringModelOutput,
    Seq2SeqLMOutput,
    SequenceClassifierOutput,
    TokenClassifierOutput,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
from transformers.utils import can_return_tuple

from .batching_transposer import Batch
from .configuration_transposer import TransposerConfig
from .decoding_transposer import CausalBatch
from .layers_transposer import (
    TransposerCrossLayer,
    TransposerEmbeddings,
    TransposerLayer,
    activation,
    head_transform,
    layer_norm,
)
from .mixers_transposer import Linear, Slots
from .pieces_transposer import run_in_pieces
from .texts_transposer import upcast

# BERT accepts these, and ignoring one would silently give another result.
REFUSED_ARGUMENTS = (
    *("head_mask", "encoder_hidden_states", "encoder_attention_mask", "past_key_values", "cache", "is_causal"),
    *("cu_seq_lens_q", "cu_seq_lens_k", "seq_idx"),  # several texts packed into one row
)
# With `same_scale` at 0 some runs never learn to use that branch, and at 1 it slows the start of pretraining.
INITIAL_VALUES = {"shift": 0.5, "far_scale": 0.5, "same_scale": 0.25, "same_bias": 0.0}
POOLING_MARK = "pooling="
PADDING_LOGIT = -1e4  # no probability, and finite in float16


class Encoded(NamedTuple):
    """The encoder's result before padding is put back, so that heads do not pay for it."""

    states: Tensor  # [N, D]
    batch: Batch
    hidden_states: tuple[Any, ...] | None = None  # each [B, L, D]
    attentions: tuple[Any, ...] | None = None  # each mixer's `weights`


def label_count(labelled: Tensor, given: Tensor | int | None = None) -> Tensor:
    """The divisor of a summed loss: the labels in `Trainer`'s whole step if `given`, else in this batch. At least 1."""
    return torch.as_tensor(labelled.sum() if given is None else given).clamp(min=1)


def vocabulary_logits(transform: nn.Module, head: nn.Module, encoded: Encoded, keep: int | Tensor = 0) -> Any:
    """[B, L, vocabulary], or only for the last `keep` places, or those that it lists."""
    batch = encoded.batch
    if isinstance(keep, int) and keep == 0:
        return batch.unpack(head(transform(encoded.states)))
    states = batch.unpack(encoded.states)
    if isinstance(keep, int) and keep == 1:  # `generate` wants each text's last real token, whatever the padding
        states = states.take_along_dim(batch.mask.cumsum(1).argmax(1)[:, None, None], 1)
    else:
        states = states[:, slice(-keep, None) if isinstance(keep, int) else keep]
    return head(transform(states.flatten(0, 1))).unflatten(0, states.shape[:2])


def checked_words(
    input_ids: Tensor | None, inputs_embeds: Tensor | None, mask: Tensor | None, others: dict[str, Any], past: int = 0
) -> Tensor:
    """The ids or the embeddings, whichever was given. `others` are the keyword arguments that have no use here."""
    words = input_ids if inputs_embeds is None else inputs_embeds
    if words is None or (input_ids is not None and inputs_embeds is not None):
        raise ValueError("Give exactly one of `input_ids` and `inputs_embeds`.")
    if words.ndim != (2 if inputs_embeds is None else 3) or 0 in words.shape:
        raise ValueError(f"Expected a batch of texts with at least one token, but got the shape {list(words.shape)}.")
    if not isinstance(mask, Tensor | None):
        raise ValueError("`attention_mask` must be one tensor. Attention layers here cannot use a static cache.")
    if mask is not None and list(mask.shape) != (shape := [words.shape[0], past + words.shape[1]]):
        raise ValueError(f"`attention_mask` is {list(mask.shape)}, but must be {shape}.")
    for name in REFUSED_ARGUMENTS:
        if others.get(name) is not None and others[name] is not False:
            raise ValueError(f"This Transposer does not support `{name}`. Leave it out.")
    return words


def config_for(config: TransposerConfig, decoder: bool, paired: bool = False) -> TransposerConfig:
    """The config of one stack of layers. It is a copy, since another model may hold the same config."""
    config = copy.deepcopy(config)
    config.is_decoder, config.is_encoder_decoder = decoder, paired
    return config


def classifier_dropout(config: TransposerConfig) -> nn.Dropout:
    return nn.Dropout(config.hidden_dropout_prob if config.classifier_dropout is None else config.classifier_dropout)


class TransposerPreTrainedModel(PreTrainedModel):
    config: TransposerConfig
    base_model_prefix = "model"
    supports_gradient_checkpointing = True
    _no_split_modules = ["TransposerEmbeddings", "TransposerLayer", "TransposerCrossLayer"]  # noqa: RUF012
    _supports_sdpa = True

    @torch.no_grad()
    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        for name, weight in module.named_parameters(recurse=False) if isinstance(module, Slots) else ():
            if name == "kernel":  # random, so that from the first step each feature tells one neighbour from another
                init.copy_(weight, torch.randn_like(weight) * 0.7**module.distances)  # type: ignore[operator]
            else:
                init.constant_(weight, INITIAL_VALUES[name])


class TransposerModel(TransposerPreTrainedModel):
    """The encoder. It takes BERT's inputs and gives BERT's outputs, with zeros as the states of padding.

    With `config.is_decoder`, each token sees only those before it.
    """

    def __init__(self, config: TransposerConfig, add_pooling_layer: bool = True) -> None:
        super().__init__(config)
        config.validate_architecture()
        self.embeddings = TransposerEmbeddings(config)
        layer = TransposerCrossLayer if config.is_decoder and config.is_encoder_decoder else TransposerLayer
        self.layers = nn.ModuleList(layer(config, index) for index in range(config.num_hidden_layers))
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
        **kwargs: Any,
    ) -> Encoded:
        if self.config.is_decoder:
            return decode(self, input_ids, attention_mask, token_type_ids, position_ids, inputs_embeds, **kwargs)
        words = checked_words(input_ids, inputs_embeds, attention_mask, kwargs)
        batch = Batch(words, attention_mask, self.config, self.dtype)
        return self.run(batch, words, token_type_ids, position_ids, **kwargs)

    def embed(self, batch: Batch, words: Tensor, types: Tensor | None = None, places: Tensor | None = None) -> Tensor:
        """[N, D]"""
        if places is not None and self.config.positions == "none":
            raise ValueError('`position_ids` were given, but this model has `positions="none"`. Leave them out.')
        if self.config.positions == "learned":
            batch.check_length(self.config.num_positions)
        places = batch.places if places is None else places
        if not batch.is_mostly_padding:
            return batch.pack(self.embeddings(words, types, places))
        rows = (
            x if x is None else batch.pack(x.expand(len(words), *x.shape[1:]))[None] for x in (words, types, places)
        )
        return self.embeddings(*rows)[0]

    def run(
        self,
        batch: Batch,
        words: Tensor,
        types: Tensor | None,
        places: Tensor | None,
        *context: Tensor,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        **_: Any,
    ) -> Encoded:
        """The embeddings and every layer. The `context` goes to each layer."""
        keep_states = self.config.output_hidden_states if output_hidden_states is None else output_hidden_states
        keep_weights = self.config.output_attentions if output_attentions is None else output_attentions
        x, states, weights = self.embed(batch, words, types, places), [], []
        layer: Any
        for layer in self.layers:
            if keep_states:
                states.append(batch.unpack(x))
            if keep_weights:
                weights.append(layer.mixer.weights(layer.mixer_input(x), batch))
            x = run_in_pieces(layer, x, batch) if batch.piece_tokens else layer(x, batch, *context)
        x = self.norm(x)
        return Encoded(x, batch, (*states, batch.unpack(x)) if keep_states else None, tuple(weights) or None)

    def pool(self, encoded: Encoded) -> Tensor:
        return self.pooler(encoded.batch.pool(encoded.states, self.config.pooling))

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
        states: Any = encoded.hidden_states[-1] if encoded.hidden_states else encoded.batch.unpack(encoded.states)
        pooled: Any = self.pool(encoded)
        return BaseModelOutputWithPooling(states, pooled, encoded.hidden_states, encoded.attentions)


def decode(
    model: TransposerModel,
    input_ids: Tensor | None = None,
    attention_mask: Tensor | None = None,
    token_type_ids: Tensor | None = None,
    position_ids: Tensor | None = None,
    inputs_embeds: Tensor | None = None,
    cache: Cache | None = None,
    source: tuple[Tensor, ...] = (),
    **kwargs: Any,
) -> Encoded:
    """A decoder's forward pass. In an encoder-decoder, `source` is the encoder's states and mask."""
    past = 0 if cache is None else int(cache.get_seq_length())
    words = checked_words(input_ids, inputs_embeds, attention_mask, kwargs, past)
    if kwargs.get("output_attentions") or model.config.output_attentions:
        raise ValueError("A decoder does not support `output_attentions`. Leave it out.")
    if position_ids is not None:  # they would mark texts packed into one row, which would then see each other
        raise ValueError("A decoder does not support `position_ids`, or packed rows. Give each text its own row.")
    if cache is not None and model.training and model.is_activation_checkpointing and torch.is_grad_enabled():
        raise ValueError("Activation checkpointing would write the `cache` twice. Leave one of them out.")
    if cache is not None and len(cache) != len(model.layers):
        raise ValueError("The `cache` does not have this model's layers. Use `DynamicCache(config=model.config)`.")
    batch = CausalBatch(words, attention_mask, model.config, model.dtype, cache)
    return model.run(batch, words, token_type_ids, None, *source, **kwargs)


class TransposerHead(TransposerPreTrainedModel):
    """An encoder with a linear classifier on its pooled vector, or on each token."""

    def __init__(self, config: TransposerConfig, pooled: bool, loss_type: str, outputs: int | None = None) -> None:
        super().__init__(config)
        self.loss_type = loss_type  # left alone, it is guessed from the class's name, and wrongly for a subclass
        self.model = TransposerModel(config, add_pooling_layer=pooled)
        self.transform = head_transform(config, config.hidden_size) if config.head_activation else nn.Sequential()
        self.dropout = classifier_dropout(config)
        self.num_labels = outputs or len(config.id2label or ())
        self.classifier = nn.Linear(config.hidden_size, self.num_labels)
        self.post_init()

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "peft_config":  # PEFT sets this when it adds an adapter, or loads one
            self.share_pooling_with_adapters()

    def share_pooling_with_adapters(self) -> None:
        """An adapter holds a head, but not the config with the pooling that the head was trained on.

        So the pooling is named among the adapter's `modules_to_save`, and a loaded adapter's becomes the model's.
        """
        active = getattr(self.classifier, "active_adapters", ())
        for name, adapter in getattr(self, "peft_config", {}).items():
            saved = list(getattr(adapter, "modules_to_save", None) or ())
            poolings = [entry.removeprefix(POOLING_MARK) for entry in saved if entry.startswith(POOLING_MARK)]
            if not poolings:
                adapter.modules_to_save = [*saved, POOLING_MARK + self.config.pooling]
            elif name in active or not active:
                self.config.pooling = poolings[0]

    def classify(self, x: Tensor) -> Tensor:
        """Pooled vectors or tokens' states -> logits"""
        return self.classifier(self.dropout(self.transform(x)))

    def text_logits(self, encoded: Encoded) -> Any:
        self.share_pooling_with_adapters()  # another adapter may have become the active one
        return self.classify(self.model.pool(encoded))

    def token_logits(self, encoded: Encoded) -> Any:
        return encoded.batch.unpack(self.classify(encoded.states))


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
            loss = self.loss_function(
                labels, upcast(logits), self.config, num_items_in_batch=label_count(labels != -100)
            )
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
            loss = self.loss_function(logits, labels, choices, num_items_in_batch=label_count(labels != -100))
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
            count = label_count(labels != -100, kwargs.get("num_items_in_batch"))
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
        start, end = (x.where(encoded.batch.mask, PADDING_LOGIT) for x in self.token_logits(encoded).unbind(2))
        loss = None
        if start_positions is not None and end_positions is not None:
            count = label_count(torch.cat([start_positions, end_positions]) < start.shape[1]) / 2
            loss = self.loss_function(
                upcast(start), upcast(end), start_positions, end_positions, num_items_in_batch=count
            )
        return QuestionAnsweringModelOutput(loss, start, end, encoded.hidden_states, encoded.attentions)


class TransposerForMaskedLM(TransposerPreTrainedModel):
    """Predicts masked tokens with BERT's head. The label -100 is ignored."""

    _tied_weights_keys = {"decoder.weight": "model.embeddings.words.weight"}  # noqa: RUF012

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config)
        self.loss_type = "ForMaskedLM"
        self.model = TransposerModel(config, add_pooling_layer=False)
        self.transform = head_transform(config, config.word_size)
        self.decoder = nn.Linear(config.word_size, config.vocab_size)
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
        logits = vocabulary_logits(self.transform, self.decoder, encoded)
        loss = None
        if labels is not None:
            count = label_count(labels != -100, kwargs.get("num_items_in_batch"))
            loss = self.loss_function(logits, labels, logits.shape[-1], num_items_in_batch=count)
        return MaskedLMOutput(loss, logits, encoded.hidden_states, encoded.attentions)


class TransposerGenerator(TransposerPreTrainedModel, GenerationMixin):
    """A stack of layers, and an output layer that shares its words."""

    _tied_weights_keys = {"lm_head.weight": "model.embeddings.words.weight"}  # noqa: RUF012

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config)
        self.loss_type = "ForCausalLM"
        self.model = TransposerModel(config, add_pooling_layer=False)  # so named that a saved encoder loads into it
        is_projected = config.word_size != config.hidden_size
        self.transform = head_transform(config, config.word_size) if is_projected else nn.Sequential()
        self.lm_head = Linear(config.word_size, config.vocab_size, bias=False)

    def adjust_generation_fn(self, *args: Any, **kwargs: Any) -> None:
        """The library reads these ids from the saved files alone, and misses those given to `from_pretrained`."""
        super().adjust_generation_fn(*args, **kwargs)  # type: ignore[misc]
        for name in ("bos_token_id", "eos_token_id"):
            if getattr(self.generation_config, name) is None:
                setattr(self.generation_config, name, getattr(self.config, name))
        if self.config.decoder_start_token_id is not None:  # which training starts from
            self.generation_config.decoder_start_token_id = self.config.decoder_start_token_id

    def next_token_loss(self, logits: Tensor, following: Tensor, given: Tensor | int | None) -> Any:
        count = label_count(following != -100, given)
        return self.loss_function(logits, None, logits.shape[-1], count, shift_labels=following.contiguous())


class TransposerForCausalLM(TransposerGenerator):
    """Predicts each next token. `labels` are the input's ids, which the loss shifts; -100 is ignored."""

    def __init__(self, config: TransposerConfig) -> None:
        if config.is_encoder_decoder:
            raise ValueError("This is an encoder-decoder. Open it with AutoModelForSeq2SeqLM.")
        super().__init__(config_for(config, decoder=True))
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        cache: Cache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        if use_cache and cache is None:
            cache = DynamicCache(config=self.config)
        encoded = decode(
            self.model, input_ids, attention_mask, token_type_ids, inputs_embeds=inputs_embeds, cache=cache, **kwargs
        )
        logits, loss = vocabulary_logits(self.transform, self.lm_head, encoded, logits_to_keep), None
        if labels is not None:
            following, count = kwargs.get("shift_labels"), kwargs.get("num_items_in_batch")
            if following is None:
                shifted = nn.functional.pad(labels[:, 1:], (0, 1), value=-100)
                following = shifted.where(encoded.batch.mask, -100)  # padding does not predict the token after it
                if count is not None:  # `Trainer` has counted those tokens too, so take their share out
                    count = count * label_count(following != -100) / label_count(shifted != -100)
            loss = self.next_token_loss(logits, following, count)
        return CausalLMOutputWithPast(loss, logits, cache, encoded.hidden_states)


# With label smoothing, `Trainer` shifts the labels only for the classes named here. Unshifted, it learns to copy.
MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[TransposerConfig.model_type] = TransposerForCausalLM.__name__


class TransposerForConditionalGeneration(TransposerGenerator):
    """An encoder, and a decoder of the same shape that reads it. They share their words, also with the output layer."""

    def __init__(self, config: TransposerConfig) -> None:
        super().__init__(config_for(config, decoder=False, paired=True))
        causal = config_for(self.config, decoder=True, paired=True)
        causal.type_vocab_size, causal.pooling = 0, "mean"
        self.decoder = TransposerModel(causal, add_pooling_layer=False)
        self.decoder.set_input_embeddings(None)  # `forward` passes it the encoder's embeddings
        self.post_init()

    def get_encoder(self, modality: str | None = None) -> TransposerModel:
        return self.model

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor:
        start = self.config.decoder_start_token_id
        if start is None:
            raise ValueError("Set `config.decoder_start_token_id`, the token that each output starts from.")
        ids = nn.functional.pad(labels[:, :-1], (1, 0), value=start)
        return ids.masked_fill(ids == -100, self.config.pad_token_id or 0)

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        token_type_ids: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        encoder_outputs: Any = None,
        inputs_embeds: Tensor | None = None,
        decoder_inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        cache: EncoderDecoderCache | None = None,
        use_cache: bool | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput:
        if encoder_outputs is None:
            encoder_outputs = self.model(input_ids, attention_mask, token_type_ids, None, inputs_embeds, **kwargs)
        if decoder_inputs_embeds is None:
            if decoder_input_ids is None and labels is not None:
                decoder_input_ids = self.prepare_decoder_input_ids_from_labels(labels)
            if decoder_input_ids is None:
                raise ValueError("Give `labels`, `decoder_input_ids` or `decoder_inputs_embeds`.")
            decoder_inputs_embeds = self.model.embeddings.words(decoder_input_ids)
        if use_cache and cache is None:
            cache = EncoderDecoderCache(DynamicCache(config=self.config), DynamicCache())
        if cache is not None and not cache.get_seq_length():  # `generate` shapes this part like the mixers' own
            cache.cross_attention_cache = DynamicCache()

        states = encoder_outputs[0]
        mask = states.new_ones(states.shape[:2]) if attention_mask is None else attention_mask
        kwargs.setdefault("output_hidden_states", self.config.output_hidden_states)  # the decoder's config is a copy
        decoded = decode(
            self.decoder,
            attention_mask=decoder_attention_mask,
            inputs_embeds=decoder_inputs_embeds,
            cache=cache,
            source=(states, mask != 0),
            **kwargs,
        )
        logits = vocabulary_logits(self.transform, self.lm_head, decoded)
        return Seq2SeqLMOutput(
            loss=None if labels is None else self.next_token_loss(logits, labels, kwargs.get("num_items_in_batch")),
            logits=logits,
            cache=cache,
            decoder_hidden_states=decoded.hidden_states,
            encoder_last_hidden_state=states,
            encoder_hidden_states=getattr(encoder_outputs, "hidden_states", None),
        )
