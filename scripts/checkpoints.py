"""Tiny seeded models in Hugging Face's layout, to convert."""

import json
import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from make_model import Stream
from numpy.typing import NDArray
from safetensors.numpy import save

Json = dict[str, Any]
Weights = dict[str, NDArray[Any]]
Shapes = Iterator[tuple[str, tuple[int, ...]]]

WIDTH, FFN, HEADS, KV_HEADS, HEAD_SIZE, LAYERS, VOCAB = 64, 80, 4, 2, 16, 2, 300
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
MERGES = [("t", "h"), ("th", "e"), ("1", "2"), ("12", "3"), ("123", "4"), ("i", "n"), ("in", "g")]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
SPECIALS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
LETTERS = "▁theing1234"
MARKED_MERGES = [*MERGES, ("▁", "the"), ("e", "i")]
MARK_SPACES = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}


def tokenizer_json(
    alphabet: Sequence[str],
    merges: Sequence[tuple[str, str]],
    specials: Sequence[str],
    model: Json | None = None,
    **stages: Json,
) -> Json:
    tokens = [*specials, *alphabet, *("".join(pair) for pair in merges)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": index, "content": text, "special": True, **flags}
            for index, text in enumerate(specials)
        ],
        "model": {
            "type": "BPE",
            "vocab": {text: index for index, text in enumerate(tokens)},
            "merges": [list(pair) for pair in merges],
            **(model or {}),
        },
        **stages,
    }


def byte_level_tokenizer(*steps: Json) -> Json:
    """GPT-2's kind. `steps` split the text in place of its pattern."""
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*kept, *range(256, 512 - len(kept)))]
    stages = [*steps, {**BYTE_LEVEL, "use_regex": not steps}]
    return tokenizer_json(
        alphabet,
        [*MERGES, ("Ġ", "the")],
        SPECIALS,
        pre_tokenizer={"type": "Sequence", "pretokenizers": stages},
    )


def split_by(pattern: str) -> Json:
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def words(digits: str) -> Json:
    """The step of Llama 3 and of Qwen, which differ in their digits."""
    return split_by(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits + r"| ?[^\s\p{L}\p{N}]+"
        r"[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def marked_words() -> Json:
    """The step of Qwen3.5, in which combining marks count as letters."""
    return split_by(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
        r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def cased_words() -> Json:
    """The step of o200k."""
    upper, lower = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
    lead, ending = r"[^\r\n\p{L}\p{N}]?", "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
    return split_by(
        f"{lead}{upper}*{lower}+{ending}|{lead}{upper}+{lower}*{ending}|"
        r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def adding(tokenizer: Json, *pieces: str) -> Json:
    """With a post-processor. The piece "A" is the text, and the others are added tokens."""
    ids = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    single = [
        {"SpecialToken" if piece in ids else "Sequence": {"id": piece, "type_id": 0}}
        for piece in pieces
    ]
    processor = {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [{"Sequence": {"id": name, "type_id": 0}} for name in "AB"],
        "special_tokens": {
            p: {"id": p, "ids": [ids[p]], "tokens": [p]} for p in pieces if p in ids
        },
    }
    return {**tokenizer, "post_processor": processor}


def with_token(tokenizer: Json, text: str, *, special: bool) -> Json:
    """With one more added token, which takes the next id."""
    added, vocab = tokenizer["added_tokens"], tokenizer["model"]["vocab"]
    index = max(len(vocab), added[-1]["id"] + 1)
    token = {**added[0], "id": index, "content": text, "special": special}
    return {**tokenizer, "added_tokens": [*added, token]}


def sentencepiece_tokenizer(**stages: Json) -> Json:
    """Llama 2's kind, unless `stages` replace its normalizer."""
    steps = [{"type": "Prepend", "prepend": "▁"}, MARK_SPACES]
    stages = stages or {"normalizer": {"type": "Sequence", "normalizers": steps}}
    model = {"unk_token": "<unk>", "byte_fallback": True}
    tokenizer = tokenizer_json([*BYTES, *LETTERS], MARKED_MERGES, SPECIALS, model, **stages)
    return adding(tokenizer, "<s>", "A")


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def protobuf(fields: dict[int, Any]) -> bytes:
    """A message, from its fields by number. A list is a repeated field."""
    out = b""
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, float):
                out += varint(number << 3 | 5) + struct.pack("<f", value)
            elif isinstance(value, int):
                out += varint(number << 3) + varint(value)
            else:
                data = value.encode() if isinstance(value, str) else protobuf(value)
                out += varint(number << 3 | 2) + varint(len(data)) + data
    return out


def sentencepiece_model(
    user_defined: Sequence[str] = (),
    trainer: dict[int, Any] | None = None,
    normalizer: dict[int, Any] | None = None,
) -> bytes:
    """A tokenizer.model: BPE (3) with byte fallback (35) that keeps runs of spaces (4)."""
    merged = ["".join(pair) for pair in MARKED_MERGES]
    pieces = [
        *({1: text, 3: 2 if text == "<unk>" else 3} for text in SPECIALS),
        *({1: text, 3: 6} for text in BYTES),
        *({1: text, 2: -100.0} for text in LETTERS),
        *({1: text, 2: -float(rank)} for rank, text in enumerate(merged)),
        *({1: text, 3: 4} for text in user_defined),
    ]
    return protobuf(
        {
            1: pieces,
            2: {3: 2, 35: True, 43: -1, **(trainer or {})},
            3: {1: "identity", 4: False, **(normalizer or {})},
        }
    )


def linear(name: str, n_rows: int, n_columns: int, has_bias: bool = False) -> Shapes:
    yield f"{name}.weight", (n_rows, n_columns)
    if has_bias:
        yield f"{name}.bias", (n_rows,)


def is_hybrid(model_type: str) -> bool:
    return model_type.startswith(("qwen3_5", "qwen3_next"))


def delta_net_shapes(config: Json) -> Shapes:
    width, n_heads = config["hidden_size"], config["linear_num_value_heads"]
    keys = config["linear_num_key_heads"] * config["linear_key_head_dim"]
    values = n_heads * config["linear_value_head_dim"]
    inputs = {"qkv": 2 * keys + values, "z": values, "b": n_heads, "a": n_heads}
    if config["model_type"] == "qwen3_next":
        inputs = {"qkvz": 2 * keys + 2 * values, "ba": 2 * n_heads}
    for name, n_rows in inputs.items():
        yield from linear(f"in_proj_{name}", n_rows, width)
    yield "conv1d.weight", (2 * keys + values, 1, config["linear_conv_kernel_dim"])
    yield "A_log", (n_heads,)
    yield "dt_bias", (n_heads,)
    yield "norm.weight", (config["linear_value_head_dim"],)
    yield from linear("out_proj", width, values)


def attention_shapes(config: Json, has_biases: bool) -> Shapes:
    kind, width = config["model_type"], config["hidden_size"]
    n_heads, n_kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config.get("head_dim", width // n_heads)
    has_all_biases = kind == "gpt_oss" or config.get("attention_bias", False)
    if kind == "phi3":
        yield from linear("qkv_proj", (n_heads + 2 * n_kv_heads) * size, width)
    else:
        n_queries = 2 * n_heads if is_hybrid(kind) else n_heads  # each has a gate
        for part, heads in (("q", n_queries), ("k", n_kv_heads), ("v", n_kv_heads)):
            yield from linear(f"{part}_proj", heads * size, width, has_biases or has_all_biases)
    yield from linear("o_proj", width, n_heads * size, has_all_biases)
    if kind in ("qwen3", "qwen3_moe", "gemma3_text") or is_hybrid(kind):
        yield from ((f"{part}_norm.weight", (size,)) for part in "qk")
    if kind == "gpt_oss":
        yield "sinks", (n_heads,)


def ffn_shapes(config: Json) -> Shapes:
    kind, width = config["model_type"], config["hidden_size"]
    ffn: int = config.get("moe_intermediate_size") or config["intermediate_size"]
    n_experts: int = config.get("num_experts") or config.get("num_local_experts", 0)
    if kind == "phi3":
        yield from linear("mlp.gate_up_proj", 2 * ffn, width)
        yield from linear("mlp.down_proj", width, ffn)
    elif kind == "gpt_oss":
        yield from linear("mlp.router", n_experts, width, has_bias=True)
        for name, n_inputs, n_outputs in (("gate_up", width, 2 * ffn), ("down", ffn, width)):
            yield f"mlp.experts.{name}_proj", (n_experts, n_inputs, n_outputs)
            yield f"mlp.experts.{name}_proj_bias", (n_experts, n_outputs)
    else:
        block, gate, up, down = ffn_names(kind)
        if n_experts:
            yield from linear(f"{block}.gate", n_experts, width)
        for owner in [f"{block}.experts.{index}" for index in range(n_experts)] or [block]:
            for name, (n_rows, n_columns) in (
                (gate, (ffn, width)),
                (up, (ffn, width)),
                (down, (width, ffn)),
            ):
                yield from linear(
                    f"{owner}.{name}", n_rows, n_columns, config.get("mlp_bias", False)
                )
    if shared := config.get("shared_expert_intermediate_size"):
        yield from linear("mlp.shared_expert_gate", 1, width)
        yield from linear("mlp.shared_expert.gate_proj", shared, width)
        yield from linear("mlp.shared_expert.up_proj", shared, width)
        yield from linear("mlp.shared_expert.down_proj", width, shared)


def ffn_names(model_type: str) -> tuple[str, str, str, str]:
    if model_type == "mixtral":
        return "block_sparse_moe", "w1", "w3", "w2"
    return "mlp", "gate_proj", "up_proj", "down_proj"


def layer_shapes(config: Json, layer: str, has_biases: bool, is_recurrent: bool) -> Shapes:
    norms = ["input", "post_attention"]
    if config["model_type"] == "gemma3_text":
        norms += ["pre_feedforward", "post_feedforward"]
    yield from ((f"{layer}.{norm}_layernorm.weight", (config["hidden_size"],)) for norm in norms)
    if is_recurrent:
        yield from ((f"{layer}.linear_attn.{n}", shape) for n, shape in delta_net_shapes(config))
    else:
        for name, shape in attention_shapes(config, has_biases):
            yield f"{layer}.self_attn.{name}", shape
    yield from ((f"{layer}.{name}", shape) for name, shape in ffn_shapes(config))


def weight_shapes(config: Json, has_biases: bool) -> Shapes:
    width, interval = config["hidden_size"], config.get("full_attention_interval", 1)
    yield from linear("model.embed_tokens", config["vocab_size"], width)
    yield "model.norm.weight", (width,)
    if not config["tie_word_embeddings"]:
        yield from linear("lm_head", config["vocab_size"], width)
    for index in range(config["num_hidden_layers"]):
        is_recurrent = (index + 1) % interval != 0
        yield from layer_shapes(config, f"model.layers.{index}", has_biases, is_recurrent)
    if config.get("mtp_num_hidden_layers"):
        yield from layer_shapes(config, "mtp.layers.0", has_biases, is_recurrent=False)
        yield from linear("mtp.fc", width, 2 * width)
        for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            yield f"mtp.{norm}.weight", (width,)


def seeded_weight(model_type: str, name: str, shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Matrices keep their input's RMS, but for gpt-oss's gate and up, which reach its clamp."""
    centre, reach = 0.0, math.sqrt(3 / shape[-1])
    if name.endswith("norm.weight"):
        is_less_one = model_type == "gemma3_text" or is_hybrid(model_type)
        centre, reach = float(not is_less_one or "linear_attn" in name), 0.5
    elif name.endswith(("A_log", "dt_bias")):  # so that a state lasts for tens of tokens
        centre, reach = -2, 1
    elif name.endswith("bias"):
        reach = 0.5
    elif name.endswith("sinks"):
        centre, reach = 2, 2
    elif len(shape) == 3 and "experts" in name:
        reach = math.sqrt(3 / shape[1]) * (4 if "gate_up" in name else 1 / 16)
    return Stream(1, name).uniform(math.prod(shape), centre, reach).reshape(shape)


def labelled(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """A tensor that is stored as it is under this type, which numpy need not know."""
    return array.view([(dtype, array.dtype)])


def safetensors_bytes(weights: Weights, dtype: str) -> bytes:
    """`dtype` is that of the floats that have no label."""

    def stored(weight: NDArray[Any]) -> NDArray[Any]:
        if weight.dtype.kind != "f":
            return weight
        if dtype == "BF16":
            return labelled(np.asarray(weight.view("u4") >> 16, "u2"), dtype)
        return weight.astype(f"f{int(dtype[1:]) // 8}")

    arrays = {name: np.asarray(stored(weight), order="C") for name, weight in weights.items()}
    labels = {name: array.dtype.names[0] for name, array in arrays.items() if array.dtype.names}
    data = save(
        arrays | {name: arrays[name][label] for name, label in labels.items()}, {"format": "pt"}
    )
    end = 8 + int.from_bytes(data[:8], "little")
    entries = json.loads(data[8:end])
    for name, label in labels.items():
        entries[name]["dtype"] = label
    header = json.dumps(entries, separators=(",", ":")).encode()
    return len(header).to_bytes(8, "little") + header + data[end:]


@dataclass
class Checkpoint:
    """Edit the fields, then take `files` or `write`."""

    config: Json
    weights: Weights
    tokenizer: Json | bytes = field(default_factory=byte_level_tokenizer)  # or a tokenizer.model
    settings: Json = field(
        default_factory=lambda: {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    )
    others: Json = field(default_factory=dict)  # more JSON files, by path

    def files(self, dtype: str = "F32", shards: int = 1) -> dict[str, bytes]:
        texts = {
            "config.json": self.config,
            "tokenizer.model"
            if isinstance(self.tokenizer, bytes)
            else "tokenizer.json": self.tokenizer,
            "tokenizer_config.json": self.settings,
            **self.others,
        }
        names = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
        names = names if shards > 1 else ["model.safetensors"]
        places = {name: names[index % shards] for index, name in enumerate(self.weights)}
        if shards > 1:
            texts["model.safetensors.index.json"] = {"metadata": {}, "weight_map": places}
        files = {
            name: value if isinstance(value, bytes) else json.dumps(value, indent=1).encode()
            for name, value in texts.items()
        }
        for file in names:
            share = {name: w for name, w in self.weights.items() if places[name] == file}
            files[file] = safetensors_bytes(share, dtype)
        return files

    def write(self, folder: Path, dtype: str = "F32", shards: int = 1) -> Path:
        for name, data in self.files(dtype, shards).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return folder


def checkpoint(
    model_type: str = "llama", *, has_biases: bool = False, **changes: Any
) -> Checkpoint:
    """`has_biases` is for queries, keys and values. `changes` go into config.json."""
    config = {
        "model_type": model_type,
        "hidden_size": WIDTH,
        "intermediate_size": FFN,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "num_hidden_layers": LAYERS,
        "vocab_size": VOCAB,
        "max_position_embeddings": 512,
        "rms_norm_eps": 1e-5,
        "rope_theta": 50000.0,
        "tie_word_embeddings": False,
        **changes,
    }
    shapes = weight_shapes(config, has_biases)
    return Checkpoint(config, {name: seeded_weight(model_type, name, s) for name, s in shapes})
