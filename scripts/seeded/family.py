"""What the families that have a file of their own here share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from seeded.mixes import Mix, gets_more_bits, matrix
from seeded.tensors import Tensor

Tensors = Iterator[tuple[str, Tensor]]
SIGMOID, ROOT_OF_SOFTPLUS = 2, 4  # values of expert_gating_func


def near(count: int, centre: float) -> Tensor:
    """A vector whose values are within a fifth of `centre`."""
    return Tensor((count,), gain=abs(centre), centre=centre)


def stacked(count: int, one: Tensor) -> Tensor:
    return replace(one, dims=(count, *one.dims))


@dataclass(frozen=True, kw_only=True)
class Family(ABC):
    arch: ClassVar[str]
    tied: ClassVar[bool] = False
    layers: int
    width: int
    vocab: int
    context: int
    heads: int
    kv_heads: int
    head_size: int
    epsilon: float = 1e-6
    ffn: int = 0  # of the dense layers
    dense_layers: int = 0  # that come before those with experts
    experts: int = 0
    used_experts: int = 0
    expert_ffn: int = 0
    shared_experts: int = 0
    nextn: bool = False  # a layer for drafting follows the others
    # Random layers add much the same vector to every token, which would send all tokens to the
    # same few experts. Beside an embedding this large, that vector hardly counts.
    embedding_rms: float = 32.0

    @property
    def blocks(self) -> int:
        return self.layers + self.nextn

    @abstractmethod
    def own_settings(self) -> dict[str, Any]: ...

    @abstractmethod
    def layer_tensors(self, layer: int, mix: Mix) -> Tensors:
        """Without `blk.N.`. The mix's sensitive type is the one for this layer."""

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "block_count": self.blocks,
            "context_length": self.context,
            "embedding_length": self.width,
            "attention.head_count": self.heads,
            "attention.head_count_kv": self.kv_heads,
            "attention.key_length": self.head_size,
            "attention.value_length": self.head_size,
            "attention.layer_norm_rms_epsilon": self.epsilon,
        }
        optional = {
            "feed_forward_length": self.ffn,
            "expert_count": self.experts,
            "expert_used_count": self.used_experts,
            "expert_feed_forward_length": self.expert_ffn,
            "nextn_predict_layers": int(self.nextn),
        }
        return settings | {k: v for k, v in optional.items() if v} | self.own_settings()

    def tensors(self, mix: Mix) -> Tensors:
        yield from self.outer_tensors(mix)
        for layer in range(self.blocks):
            own = mix if gets_more_bits(layer, self.blocks) else mix._replace(sensitive=mix.usual)
            for name, tensor in self.layer_tensors(layer, own):
                yield f"blk.{layer}.{name}", tensor

    def outer_tensors(self, mix: Mix) -> Tensors:
        embedding = matrix(self.vocab, self.width, mix.usual)
        gain = self.embedding_rms * math.sqrt(self.width)
        yield "token_embd.weight", replace(embedding, gain=gain)
        yield "output.weight", matrix(self.vocab, self.width, mix.output)
        yield from self.final_norm(mix)

    def final_norm(self, mix: Mix) -> Tensors:
        yield from self.norms("output_norm")

    def norms(self, *names: str) -> Tensors:
        for name in names:
            yield f"{name}.weight", Tensor((self.width,))

    def gated_ffn(self, rows: int, mix: Mix, suffix: str = "") -> Tensors:
        yield f"ffn_gate{suffix}.weight", matrix(rows, self.width, mix.usual)
        yield f"ffn_up{suffix}.weight", matrix(rows, self.width, mix.usual)
        yield f"ffn_down{suffix}.weight", matrix(self.width, rows, mix.sensitive)

    def mixture(self, mix: Mix) -> Tensors:
        yield "ffn_gate_inp.weight", Tensor((self.experts, self.width))
        for name, one in self.gated_ffn(self.expert_ffn, mix, "_exps"):
            yield name, stacked(self.experts, one)
        if self.shared_experts:
            yield from self.gated_ffn(self.shared_experts * self.expert_ffn, mix, "_shexp")

    def router_bias(self) -> Tensors:
        """The best scores lie close together, so a usual bias would pick the experts by itself."""
        yield "exp_probs_b.bias", Tensor((self.experts,), gain=0.02)

    def dense_or_biased_mixture(self, layer: int, mix: Mix) -> Tensors:
        if layer < self.dense_layers:
            yield from self.gated_ffn(self.ffn, mix)
        else:
            yield from self.mixture(mix)
            yield from self.router_bias()

    def nextn_tensors(self, layer: int, mix: Mix) -> Tensors:
        if layer == self.layers:
            yield "nextn.eh_proj.weight", matrix(self.width, 2 * self.width, mix.usual)
            yield from self.norms("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm")

    def router_settings(self, function: int, scale: float) -> dict[str, Any]:
        return {
            "expert_shared_count": self.shared_experts,
            "expert_gating_func": function,
            "expert_weights_scale": scale,
            "expert_weights_norm": True,
        }


def yarn_settings(factor: float, original_context: int) -> dict[str, Any]:
    return {
        "rope.scaling.type": "yarn",
        "rope.scaling.factor": factor,
        "rope.scaling.original_context_length": original_context,
    }


def indexer_settings(heads: int, head_size: int, top_k: int) -> dict[str, Any]:
    return {
        "attention.indexer.head_count": heads,
        "attention.indexer.key_length": head_size,
        "attention.indexer.top_k": top_k,
    }


TINY: dict[str, Any] = {"width": 256, "vocab": 1024, "context": 32768, "embedding_rms": 1.0}
TINY_MIXTURE: dict[str, Any] = TINY | {"experts": 8, "used_experts": 2, "expert_ffn": 256}
