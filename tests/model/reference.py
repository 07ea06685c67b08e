"""The equations of the docs in float64 NumPy, for one text, a token and a head at a time."""

import numpy as np
from scipy.special import erf, expit, softmax


def weights(module):
    return {name: value.detach().double().numpy() for name, value in module.state_dict().items()}


def linear(w, name, x):
    return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)


def transposition(w, config, x, ids):
    length, heads, half = len(x), config.num_heads, config.kernel_size // 2
    value, write, read = (linear(w, name, x).reshape(length, heads, -1) for name in ("value", "write", "read"))
    gates = 2 * expit(linear(w, "gates", x)).reshape(length, 3, heads)
    kernel = w["kernel"].reshape(heads, -1, config.kernel_size)
    shift, far_scale, same_scale, same_bias = (
        w[name].reshape(heads, -1) for name in ("shift", "far_scale", "same_scale", "same_bias")
    )
    window = np.arange(length) // config.window_size
    y = np.zeros_like(value)
    for t, h in np.ndindex(length, heads):
        near = sum(kernel[h, :, s - t + half] * value[s, h] for s in range(max(t - half, 0), min(t + half + 1, length)))
        reach = (abs(window - window[t]) <= 1) | (h < config.num_global_heads)
        w1 = softmax(write[reach, h].clip(-30, 30), axis=0).T
        slots = np.maximum(w1 @ value[reach, h] + shift[h], 0) - shift[h]
        far = softmax(read[t, h]) @ slots * far_scale[h]
        others = (ids == ids[t]) & (np.arange(length) != t)
        same = value[others, h].mean(0) * same_scale[h] + same_bias[h] if others.any() else 0
        y[t, h] = gates[t, 0, h] * near + gates[t, 1, h] * far + gates[t, 2, h] * same
    return linear(w, "output", y.reshape(length, -1))


def causal_transposition(w, config, x, ids):
    length, heads, width = len(x), config.num_heads, config.kernel_size
    value, write, read = (linear(w, name, x).reshape(length, heads, -1) for name in ("value", "write", "read"))
    gates = 2 * expit(linear(w, "gates", x)).reshape(length, 2, heads)
    kernel, y = w["kernel"].reshape(heads, -1, width), np.zeros_like(value)
    for t, h in np.ndindex(length, heads):
        near = sum(kernel[h, :, -1 - back] * value[t - back, h] for back in range(min(width, t + 1)))
        slots = softmax(write[: t + 1, h].clip(-30, 30), axis=0).T @ value[: t + 1, h]
        y[t, h] = gates[t, 0, h] * near + gates[t, 1, h] * softmax(read[t, h]) @ slots * w["far_scale"][h, 0]
    return linear(w, "output", y.reshape(length, -1))


def source_slots(w, config, x, source):
    heads = config.num_heads
    value, write = (linear(w, name, source).reshape(len(source), heads, -1) for name in ("value", "write"))
    read = linear(w, "read", x).reshape(len(x), heads, -1)
    far = np.einsum("thk,shk,shd->thd", softmax(read, axis=2), softmax(write, axis=0), value) * w["far_scale"][:, 0]
    return linear(w, "output", (2 * expit(linear(w, "gates", x))[..., None] * far).reshape(len(x), -1))


def encoder(model, ids):
    """The last states of a transposition model, causal or not, with the default positions and activation."""
    config, ids = model.config, ids.numpy()
    mixer = causal_transposition if config.is_decoder else transposition

    def norm(w, name, x):
        scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + config.layer_norm_eps)
        return scaled * w[f"{name}.weight"] + w[f"{name}.bias"]

    def feed_forward(w, x):
        inner, gate = np.split(linear(w, "up", x), [config.intermediate_size], axis=1)
        inner = inner * (1 + erf(inner / np.sqrt(2))) / 2
        return linear(w, "down", inner * gate if config.gated_feed_forward else inner)

    w = weights(model.embeddings)
    x = w["words.weight"][ids] + w["types.weight"][0] + w["positions.weight"][np.arange(len(ids)).clip(max=1)]
    x = linear(w, "project", norm(w, "norm", x)) if config.embedding_size else norm(w, "norm", x)
    for number, layer in enumerate(model.layers):
        w = weights(layer)
        if config.norm_first:
            x = x + mixer(weights(layer.mixer), config, norm(w, "mixer_norm", x) if number else x, ids)
            x = x + feed_forward(w, norm(w, "norm", x))
        else:
            x = norm(w, "mixer_norm", x + mixer(weights(layer.mixer), config, x, ids))
            x = norm(w, "norm", x + feed_forward(w, x))
    return norm(weights(model), "norm", x) if config.final_norm else x
