"""What attention must multiply and read for a token, in each layer of a shape."""

from collections.abc import Iterator
from typing import NamedTuple

from seeded.families import deepseek2, deepseek4, gemma4, glm5_next, qwen4exp
from seeded.family import Family
from seeded.llama_like import Shape


class Work(NamedTuple):
    macs: float
    values: float  # that it reads from the cache
    is_of_rows: bool = False  # the heads share a cached row, and multiply it in 16 bits


def plain(shape: Shape | Family, kv_heads: int, size: int, n_seen: float) -> Work:
    return Work(2 * shape.heads * size * n_seen, 2 * kv_heads * size * n_seen)


def indexer(n_heads: int, size: int, n_keys: float, top_k: float) -> Work:
    """It has nothing to choose until there are more keys than it takes."""
    n_values = size * n_keys * (n_keys > top_k)
    return Work(n_heads * n_values, n_values, is_of_rows=True)


def latent(shape: deepseek2.Latent, layer: int, length: float) -> Iterator[Work]:
    block = 1
    if isinstance(shape, glm5_next.Glm5Next):
        block = glm5_next.POOL_TOKENS
        if not shape.attends(layer):
            return
    if shape.index_heads:
        yield indexer(shape.index_heads, shape.index_size, length / block, shape.top_k / block)
        length = min(length, shape.top_k)
    row = shape.head_size + shape.rotated
    yield Work(shape.heads * (row + shape.head_size) * length, row * length, is_of_rows=True)


def pooled(shape: deepseek4.DeepSeek4, layer: int, length: float) -> Iterator[Work]:
    ratio = shape.ratio(layer)
    n_pooled = length / ratio if ratio else 0
    if ratio == deepseek4.INDEXED_RATIO:
        yield indexer(shape.index_heads, shape.index_size, n_pooled, shape.top_k)
        n_pooled = min(n_pooled, shape.top_k)
    n_values = shape.head_size * (min(length, shape.window) + n_pooled)
    yield Work(2 * shape.heads * n_values, n_values, is_of_rows=True)


def layer_work(shape: Shape | Family, layer: int, length: float) -> Iterator[Work]:
    """For a token that has `length` positions to look at. Recurrent state is left out."""
    if isinstance(shape, deepseek2.Latent):
        yield from latent(shape, layer, length)
    elif isinstance(shape, deepseek4.DeepSeek4):
        yield from pooled(shape, layer, length)
    elif isinstance(shape, qwen4exp.Qwen4Exp):
        if shape.attends(layer):
            block, n_seen = qwen4exp.BLOCK_TOKENS, min(length, shape.top_k)
            yield indexer(shape.index_heads, shape.index_size, length / block, shape.top_k / block)
            yield plain(shape, shape.kv_heads, shape.head_size, n_seen)._replace(is_of_rows=True)
    elif isinstance(shape, gemma4.Gemma4) and shape.is_windowed(layer):
        n_seen = min(length, shape.window)
        yield plain(shape, shape.window_kv_heads, shape.window_head_size, n_seen)
    elif isinstance(shape, Family) or not shape.key_heads or (layer + 1) % shape.interval == 0:
        yield plain(shape, shape.kv_heads, shape.head_size, length)
