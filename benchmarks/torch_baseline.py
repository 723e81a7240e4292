"""The PyTorch baseline of accelerator.py: our Transformer, compiled, in bfloat16, on batches of like lengths."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nmt_jax.config.model import TransformerConfig

Pair = tuple[Sequence[int], Sequence[int]]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.RMSNorm(width)
        self.query, self.key_value = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, mask: Tensor | None, source: Tensor | None = None) -> Tensor:
        x = self.norm(x)
        parts = (self.query(x), *self.key_value(x if source is None else source).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if source is None:
            query, key = _apply_rope(query), _apply_rope(key)
        context = functional.scaled_dot_product_attention(query, key, value, mask, is_causal=mask is None)
        return self.out(context.transpose(1, 2).flatten(2))


def _apply_rope(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    frequencies = 10_000 ** (-torch.arange(first.shape[-1], device=x.device) / first.shape[-1])
    angles = torch.arange(x.shape[2], device=x.device)[:, None] * frequencies
    sin, cos = angles.sin(), angles.cos()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, decoder: bool) -> None:
        super().__init__()
        self.self_attention = Attention(config.width, config.heads)
        self.cross_attention = Attention(config.width, config.heads) if decoder else None
        self.norm, self.dropout = nn.RMSNorm(config.width), nn.Dropout(config.dropout)
        self.up = nn.Linear(config.width, 2 * config.ffn_width, bias=False)
        self.down = nn.Linear(config.ffn_width, config.width, bias=False)

    def forward(self, x: Tensor, mask: Tensor, source: Tensor | None = None) -> Tensor:
        x = x + self.dropout(self.self_attention(x, None if self.cross_attention else mask))
        if self.cross_attention:
            x = x + self.dropout(self.cross_attention(x, mask, source))
        gate, up = self.up(self.norm(x)).chunk(2, -1)
        return x + self.dropout(self.down(functional.silu(gate) * up))


def _loss(features: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    logits = functional.linear(features.flatten(0, 1), table).float()
    return functional.cross_entropy(logits, labels.flatten(), ignore_index=0, label_smoothing=0.1)


class Transformer(nn.Module):
    """Returns the loss of a batch. Each layer is compiled by itself, so that all share one program."""

    def __init__(self, config: TransformerConfig, vocab_size: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(vocab_size, config.width) * config.width**-0.5)
        self.encoder = nn.ModuleList(Layer(config, False) for _ in range(config.encoder_layers))
        self.decoder = nn.ModuleList(Layer(config, True) for _ in range(config.decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.RMSNorm(config.width), nn.RMSNorm(config.width)
        self.dropout, self.loss = nn.Dropout(config.dropout), torch.compile(_loss, dynamic=True)
        for layer in (*self.encoder, *self.decoder):
            layer.compile(dynamic=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        mask, scale = (source > 0)[:, None, None], self.table.shape[1] ** 0.5
        decoder_input = functional.pad(target[:, :-1], (1, 0), value=1)
        x, y = (self.dropout(functional.embedding(ids, self.table) * scale) for ids in (source, decoder_input))
        for layer in self.encoder:
            x = layer(x, mask)
        x = self.encoder_norm(x)
        for layer in self.decoder:
            y = layer(y, mask, x)
        return self.loss(self.decoder_norm(y), self.table, target)


def _batches(pairs: Sequence[Pair], tokens: int) -> Iterator[list[np.ndarray]]:
    """Yields padded batches of similar lengths, in random order, each with about `tokens` real target tokens."""
    ordered = sorted(pairs, key=lambda pair: (max(map(len, pair)), len(pair[1])))
    ends = np.cumsum([len(target) for _, target in ordered])
    cuts = np.searchsorted(ends, np.arange(0, ends[-1], tokens))
    for number in np.random.default_rng(0).permutation(len(cuts) - 1):
        sides = list(zip(*ordered[cuts[number] : cuts[number + 1]], strict=True))
        arrays = [np.zeros((len(side), max(map(len, side))), np.int64) for side in sides]
        for array, side in zip(arrays, sides, strict=True):
            for row, ids in zip(array, side, strict=True):
                row[: len(ids)] = ids
        yield arrays


def tokens_per_second(
    config: TransformerConfig, vocab_size: int, pairs: Sequence[Pair], batch_tokens: int, steps: int
) -> float:
    """Returns the target tokens trained on in a second. The steps run twice, and are timed once all is compiled."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Transformer(config, vocab_size).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    batches = [
        [torch.from_numpy(side).to(device) for side in batch]
        for batch, _ in zip(_batches(pairs, batch_tokens), range(steps), strict=False)
    ]
    for _ in range(2):
        start = time.perf_counter()
        for source, target in batches:
            with torch.autocast(device.type, torch.bfloat16):
                loss = model(source, target)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
    seconds = time.perf_counter() - start
    return sum(int((target > 0).sum()) for _, target in batches) / seconds
