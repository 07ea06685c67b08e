"""First weights with which BERT learns from a small budget.

From its usual random weights, BERT has to learn its positions, queries and keys together before any token can tell
its neighbours apart, and stays at the loss of a bag of words for millions of tokens. A Transposer has its convolution
from the first step, and ModernBERT its rotary positions.
"""

from functools import partial
from itertools import cycle

import torch
from transformers import BertModel

from ..model.layers_transposer import sinusoids

OFFSETS = (-1, 1, -2, 2)  # from a token to the one that a head reads, for one head after another
# In radians a token, from the fastest wave to the slowest. Such short waves make each position unlike the next.
HIGHEST_FREQUENCY, FREQUENCY_RANGE = 2.5, 50
POSITION_SCALE = 5  # times the words' deviation, so that positions are about half of an embedding
PROJECTION_SCALE = 0.7  # of the queries and keys. It leaves attention soft enough to change


@torch.no_grad()
def attend_to_neighbours(bert: BertModel) -> None:
    """Put sinusoidal positions in the first features, and aim each head of the first layer at one neighbour.

    Only first values change. The architecture is still BERT's, and every weight trains.
    """
    config, positions = bert.config, bert.get_parameter("embeddings.position_embeddings.weight")
    queries, keys = (
        bert.get_parameter(f"encoder.layer.0.attention.self.{name}.weight").zero_().chunk(config.num_attention_heads)
        for name in ("query", "key")
    )
    size = len(queries[0]) // 2 * 2
    waves = partial(sinusoids, size=size, base=FREQUENCY_RANGE)
    places = HIGHEST_FREQUENCY * torch.arange(len(positions))
    positions.zero_()[:, :size] = POSITION_SCALE * config.initializer_range * waves(places)
    for query, key, offset in zip(queries, keys, cycle(OFFSETS)):
        # Turning each wave by its angle at `offset` gives the position that many tokens on.
        angles = waves(torch.tensor(HIGHEST_FREQUENCY * offset)).view(-1, 2).tolist()
        turn = torch.block_diag(*(torch.tensor([[cos, sin], [-sin, cos]]) for sin, cos in angles))
        query[:size, :size] = PROJECTION_SCALE * turn
        key[:size, :size] = PROJECTION_SCALE * torch.eye(size)
