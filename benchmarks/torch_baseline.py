"""The PyTorch baseline of accelerator.py: our Transformer, compiled, in bfloat16, on batches of like lengths."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Pair = tuple[Sequence[int], Sequence[int]]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.RMSNorm(width)
        self.query, self.both = nn.Linear(width, width, bias=False), nn.Linear(width, 2 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor, visible: Tensor | None, source: Tensor | None = None) -> Tensor:
        x = self.norm(x)
        parts = (self.query(x), *self.both(x if source is None else source).chunk(2, -1))
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if source is None:
            query, key = _rotated(query), _rotated(key)
        mixed = functional.scaled_dot_product_attention(query, key, value, visible, is_causal=visible is None)
        return self.out(mixed.transpose(1, 2).flatten(2))


def _rotated(x: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    rates = 10_000 ** (-torch.arange(first.shape[-1], device=x.device) / first.shape[-1])
    angles = torch.arange(x.shape[2], device=x.device)[:, None] * rates
    sin, cos = angles.sin(), angles.cos()
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, shape: Any, decoder: bool) -> None:
        super().__init__()
        self.own = Attention(shape.width, shape.heads)
        self.cross = Attention(shape.width, shape.heads) if decoder else None
        self.norm, self.drop = nn.RMSNorm(shape.width), nn.Dropout(shape.dropout)
        self.up = nn.Linear(shape.width, 2 * shape.ffn_width, bias=False)
        self.down = nn.Linear(shape.ffn_width, shape.width, bias=False)

    def forward(self, x: Tensor, visible: Tensor, source: Tensor | None = None) -> Tensor:
        x = x + self.drop(self.own(x, None if self.cross else visible))
        if self.cross:
            x = x + self.drop(self.cross(x, visible, source))
        gate, up = self.up(self.norm(x)).chunk(2, -1)
        return x + self.drop(self.down(functional.silu(gate) * up))


def _loss(features: Tensor, table: Tensor, labels: Tensor) -> Tensor:
    logits = functional.linear(features.flatten(0, 1), table).float()
    return functional.cross_entropy(logits, labels.flatten(), ignore_index=0, label_smoothing=0.1)


class Transformer(nn.Module):
    """Each layer is compiled by itself, so that all share one program and compiling fits the time."""

    def __init__(self, shape: Any, vocab_size: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(vocab_size, shape.width) * shape.width**-0.5)
        self.encoder = nn.ModuleList(Layer(shape, False) for _ in range(shape.encoder_layers))
        self.decoder = nn.ModuleList(Layer(shape, True) for _ in range(shape.decoder_layers))
        self.encoder_norm, self.decoder_norm = nn.RMSNorm(shape.width), nn.RMSNorm(shape.width)
        self.drop, self.loss = nn.Dropout(shape.dropout), torch.compile(_loss, dynamic=True)
        for layer in (*self.encoder, *self.decoder):
            layer.compile(dynamic=True)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        visible, scale = (source > 0)[:, None, None], self.table.shape[1] ** 0.5
        previous = functional.pad(target[:, :-1], (1, 0), value=1)
        x, y = (self.drop(functional.embedding(ids, self.table) * scale) for ids in (source, previous))
        for layer in self.encoder:
            x = layer(x, visible)
        x = self.encoder_norm(x)
        for layer in self.decoder:
            y = layer(y, visible, x)
        return self.loss(self.decoder_norm(y), self.table, target)


def _batches(pairs: Sequence[Pair], tokens: int) -> Iterator[list[np.ndarray]]:
    """Each has about `tokens` real target tokens."""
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


def tokens_per_second(shape: Any, vocab_size: int, pairs: Sequence[Pair], batch_tokens: int, steps: int) -> float:
    """`shape` is a ModelConfig. The steps are taken twice, and timed the second time, when all is compiled."""
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = Transformer(shape, vocab_size).to(device)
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
