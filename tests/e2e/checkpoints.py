"""Tiny seeded models in Hugging Face's layout, to convert."""

import json
from dataclasses import dataclass, field

import numpy as np
from safetensors.numpy import save

WIDTH, FFN, HEADS, KV_HEADS, HEAD_SIZE, LAYERS, VOCAB = 64, 80, 4, 2, 16, 2, 300
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}"
MERGES = [("t", "h"), ("th", "e"), ("1", "2"), ("12", "3"), ("123", "4"), ("i", "n"), ("in", "g")]
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}


def tokenizer_json(alphabet, merges, specials, model=None, **stages):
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


def byte_level_tokenizer(*steps):
    """GPT-2's kind. `steps` split the text in place of its pattern."""
    kept = [*range(33, 127), *range(161, 173), *range(174, 256)]
    alphabet = [chr(code) for code in (*kept, *range(256, 512 - len(kept)))]
    steps = [*steps, {**BYTE_LEVEL, "use_regex": not steps}]
    return tokenizer_json(
        alphabet,
        [*MERGES, ("Ġ", "the")],
        ["<unk>", "<s>", "</s>"],
        pre_tokenizer={"type": "Sequence", "pretokenizers": steps},
    )


def sentencepiece_tokenizer():
    """Llama 2's kind."""
    bos, text = {"id": "<s>", "type_id": 0}, {"id": "A", "type_id": 0}
    return tokenizer_json(
        [*(f"<0x{byte:02X}>" for byte in range(256)), *"▁theing1234"],
        [*MERGES, ("▁", "the"), ("e", "i")],
        ["<unk>", "<s>", "</s>"],
        model={"unk_token": "<unk>", "byte_fallback": True},
        normalizer={
            "type": "Sequence",
            "normalizers": [
                {"type": "Prepend", "prepend": "▁"},
                {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
            ],
        },
        post_processor={
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": bos}, {"Sequence": text}],
            "pair": [{"Sequence": text}, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}},
        },
    )


def weight_shapes(has_biases):
    yield "model.embed_tokens.weight", (VOCAB, WIDTH)
    yield "model.norm.weight", (WIDTH,)
    yield "lm_head.weight", (VOCAB, WIDTH)
    for layer in (f"model.layers.{index}" for index in range(LAYERS)):
        yield f"{layer}.input_layernorm.weight", (WIDTH,)
        yield f"{layer}.post_attention_layernorm.weight", (WIDTH,)
        for part, heads in (("q", HEADS), ("k", KV_HEADS), ("v", KV_HEADS)):
            yield f"{layer}.self_attn.{part}_proj.weight", (heads * HEAD_SIZE, WIDTH)
            if has_biases:
                yield f"{layer}.self_attn.{part}_proj.bias", (heads * HEAD_SIZE,)
        yield f"{layer}.self_attn.o_proj.weight", (WIDTH, HEADS * HEAD_SIZE)
        yield f"{layer}.mlp.gate_proj.weight", (FFN, WIDTH)
        yield f"{layer}.mlp.up_proj.weight", (FFN, WIDTH)
        yield f"{layer}.mlp.down_proj.weight", (WIDTH, FFN)


def safetensors_bytes(weights, dtype):
    if dtype != "BF16":
        return save({name: w.astype(f"f{int(dtype[1:]) // 8}") for name, w in weights.items()})
    # numpy has no BF16, so store the upper halves as integers and change the label.
    data = save({name: (w.view("u4") >> 16).astype("u2") for name, w in weights.items()})
    end = 8 + int.from_bytes(data[:8], "little")
    header = data[8:end].replace(b'"U16"', b'"BF16"')
    return len(header).to_bytes(8, "little") + header + data[end:]


@dataclass
class Checkpoint:
    """Edit the fields, then take `files` or `write`."""

    config: dict
    weights: dict
    tokenizer: dict = field(default_factory=byte_level_tokenizer)
    settings: dict = field(
        default_factory=lambda: {"bos_token": "<s>", "eos_token": "</s>", "chat_template": TEMPLATE}
    )

    def files(self, dtype="F32", shards=1):
        texts = {
            "config.json": self.config,
            "tokenizer.json": self.tokenizer,
            "tokenizer_config.json": self.settings,
        }
        names = [f"model-{index + 1:05}-of-{shards:05}.safetensors" for index in range(shards)]
        names = names if shards > 1 else ["model.safetensors"]
        places = {name: names[index % shards] for index, name in enumerate(self.weights)}
        if shards > 1:
            texts["model.safetensors.index.json"] = {"weight_map": places}
        files = {name: json.dumps(value, indent=1).encode() for name, value in texts.items()}
        for file in names:
            share = {name: w for name, w in self.weights.items() if places[name] == file}
            files[file] = safetensors_bytes(share, dtype)
        return files

    def write(self, folder, **layout):
        folder.mkdir(exist_ok=True)
        for name, data in self.files(**layout).items():
            (folder / name).write_bytes(data)
        return folder


def checkpoint(model_type="llama", *, has_biases=False, **config):
    random = np.random.default_rng(1)
    return Checkpoint(
        {
            "model_type": model_type,
            "hidden_size": WIDTH,
            "intermediate_size": FFN,
            "num_attention_heads": HEADS,
            "num_key_value_heads": KV_HEADS,
            "num_hidden_layers": LAYERS,
            "vocab_size": VOCAB,
            "max_position_embeddings": 512,
            "rms_norm_eps": 1e-5,
            "rope_theta": 50000,
            "tie_word_embeddings": False,
            **config,
        },
        {
            name: random.normal(0, 0.2, shape).astype("f4")
            for name, shape in weight_shapes(has_biases)
        },
    )
