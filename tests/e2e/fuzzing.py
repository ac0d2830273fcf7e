"""Fuzz the parsers under AddressSanitizer and UndefinedBehaviorSanitizer.

    scripts/fuzz                        every target, for ten minutes each
    scripts/fuzz worker --seconds 60

Findings, logs and the growing corpora are kept in build/fuzz/work. Put an input that has found a
bug in tests/fuzz/corpus/TARGET/, where the tests replay it.
"""

import argparse
import hashlib
import json
import os
import random
import re
import shutil
import struct
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import calling
import channels
import cued
import gguf
import make_model
import numpy as np
import random_templates
import rewriting
import schemas
import storm
import translation_seeds
from families import FAMILIES
from models import model_file, tiny_model
from programs import BUILD, ROOT
from seeded.files import write_header
from wire import PROTOCOL, Fixed64, Op, Port, Request, State, double, field, operation, pack, words

SMALL = {"width": 32, "ffn": 64, "heads": 2, "kv_heads": 2, "head_size": 16}
PREPARING = threading.Lock()  # the targets share their models' files
NO_TOKENS = dict.fromkeys(make_model.vocabulary(400))


def gguf_seeds():
    mixes = ["q4_0", "q8_0", "q4_1", "f16"]
    hybrid = {"rotated": 16, "key_heads": 2, "value_heads": 2, "state_size": 16, "shared_ffn": 32}
    shapes = {arch: {} for arch in ["llama", "qwen2", "qwen3moe", "ernie4_5", "gpt-oss", "gemma3"]}
    shapes |= {"qwen35moe": hybrid | {"layers": 4}, "qwen3next": hybrid}
    for index, (arch, shape) in enumerate(shapes.items()):
        mix = mixes[index % len(mixes)]
        scaling = {f"{arch}.rope.scaling.type": "yarn", f"{arch}.rope.scaling.factor": 4.0}
        metadata = NO_TOKENS | scaling | {"general.sampling.temp": 0.5, "list": ["a", "b"]}
        embedding = {"token_embd.weight": make_model.Tensor((4, 32)), "output.weight": None}
        if make_model.SHAPES[f"tiny-{arch}"].tied:
            del embedding["output.weight"]
        options = {"metadata": metadata, "tensors": embedding, "layers": 1, "vocab": 400}
        yield tiny_model(arch, mix, **options | SMALL | {"ffn": 32} | shape).read_bytes()
    yield tiny_model(mix="q4_0", layers=1, vocab=400, parts=2, **SMALL).read_bytes()
    for name in FAMILIES:  # the target takes what a file lacks at its end as zeros
        model = rewriting.edited(name)
        model.metadata = {k: v for k, v in model.metadata.items() if not k.startswith("tokenizer")}
        with tempfile.NamedTemporaryFile() as file:
            write_header(model, Path(file.name))
            yield file.read()


def tokenizer_seeds():
    text = "<s>ab abc  12345\r\n\t水's<|x|> é🙂".encode() + b"\xff\xe6"
    pieces = ["<unk>", "<s>", "</s>", "<|x|>", "<0x0A>", *"abc1▁ĠĊ", "ab", "abc", "Ġa", "▁a"]
    common = {
        "general.architecture": "llama",
        "tokenizer.ggml.tokens": pieces,
        "tokenizer.ggml.token_type": [2, 3, 3, 4, 6] + [1] * (len(pieces) - 5),
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_id": 2,
        "tokenizer.ggml.add_bos_token": True,
    }
    scores = [-float(index) for index in range(len(pieces))]
    kinds = [{"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": scores}]
    merges = {"tokenizer.ggml.model": "gpt2", "tokenizer.ggml.merges": ["a b", "ab c", "Ġ a"]}
    for name in ("default", "gpt-2", "llama-bpe", "qwen2", "smollm", "tekken", "gpt-4o"):
        kinds.append(merges | {"tokenizer.ggml.pre": name})
    kinds.append({"tokenizer.ggml.model": "gemma4", "tokenizer.ggml.merges": ["a b", "▁ a"]})
    roles = {"tokenizer.ggml.unknown_token_id": 0, "tokenizer.ggml.seperator_token_id": 2}
    kinds.append({"tokenizer.ggml.model": "bert", **roles})
    for options, kind in enumerate(kinds):
        file = model_file(make_model.Model(common | kind, {}, 1)).read_bytes()
        yield struct.pack("<BH", options + 3, len(text)) + text + file


def template_seeds():
    yield from (source.encode() for source in calling.TEMPLATES.values())
    for path in sorted((ROOT / "tests/fixtures/templates").glob("*.txt")):
        for line in path.read_bytes().splitlines():
            yield b"{{ " + line + b" }}" if path.stem == "expressions" else line
    maker = random_templates.Maker(random.Random(1))
    for make in [maker.expression, maker.program, maker.layout, maker.formatting] * 10:
        yield make().encode()
    yield (
        b"{{ bos_token }}{{ tools|tojson(indent=1) }}{% for m in messages %}<{{ m.role }}>"
        b"{{ m.content }}{{ m.tool_calls|map(attribute='id')|join }}{{ eos_token }}{% endfor %}"
    )


def message(kind, *values, frames=(), lease=None):
    """As tests/fuzz/worker.c reads it. A frame may be bytes and how often they stand."""
    parts = [(pack(lease) + field(kind, pack(*values)), 1)]
    parts += [frame if isinstance(frame, tuple) else (frame, 1) for frame in frames]
    return bytes([len(parts)]) + b"".join(
        struct.pack("<HB", len(data), count - 1) + data for data, count in parts
    )


MATRIX, VECTOR, TALL_MATRIX, TAPS, HEAD_VECTOR, SCALES, BASES = range(1, 8)
PAGES, RINGS, CONVOLVED, SUMMARIES, ROWS, RING_ROWS, BLOCKS, MEANS = range(1, 9)


def attend_to_rows(add, x, width):
    x = add(Op.TEMPERATURE, [add(Op.PART_ROPE, [x], parameters=[0, 16, 4, 2, 1])], [], 0, [0.5, 9])
    means = add(Op.POOL, [x, x], [TAPS], MEANS, [4, True])
    row, block = (
        add(Op.SLICE, [value], parameters=[width, 0, 32])
        for value in (x, add(Op.JOIN, [means, means]))
    )
    rows, ring = (add(Op.STORE, [row], [], state) for state in (ROWS, RING_ROWS))
    blocks = add(Op.STORE, [block], [], BLOCKS)
    best = add(Op.INDEX, [x, blocks, add(Op.DOT, [x, x], parameters=[32])], parameters=[5])
    x = add(Op.ROW_ATTENTION, [x, rows, rows, x, ring, 0, best], parameters=[0.5, 0, 4])
    inputs = [x, ring, ring, 0, 0, blocks, best]
    return add(Op.ROW_ATTENTION, inputs, [HEAD_VECTOR], parameters=[0.5, 70, 4])


def mix_streams(add, x, width):
    x = add(Op.GROUP_NORM, [x], [VECTOR, VECTOR], parameters=[0.5, 16, True])
    x = add(Op.ACTIVATE, [add(Op.SCALE, [x], [VECTOR], 0, [0.5]), x], parameters=[1, 1.0, 0.0, 1.0])
    streams = add(Op.GROUPED_MATMUL, [add(Op.JOIN, [x, x])], [TALL_MATRIX], parameters=[2])
    numbers = add(Op.SLICE, [x], parameters=[width, 0, 8])
    weights = add(Op.STREAM_WEIGHTS, [numbers], [SCALES, BASES], parameters=[2, 3, 0.01])
    before, after = (add(Op.SLICE, [weights], parameters=[8, *part]) for part in ((0, 2), (2, 6)))
    streams = add(Op.EXPAND, [x, after, streams], parameters=[2])
    x = add(Op.COLLAPSE, [streams, before], parameters=[2])
    for named in (0, before):
        routes = add(Op.BIASED_ROUTE, [x, named], [VECTOR], parameters=[2, 2, 4, 2, True, 1.5])
        x = add(Op.EXPERTS, [x, routes], [MATRIX, 0, MATRIX, 0, MATRIX], parameters=[0, 0, 0, 2.0])
    return x


def every_operation(width, is_partial):
    """The operations, and the values of the hidden state and of the logits."""
    ops = []

    def add(*details, **named):
        ops.append(operation(*details, **named))
        return len(ops)

    x = add(Op.MATMUL, [add(Op.NORM, [0], [VECTOR], parameters=[0.5])], [MATRIX, VECTOR])
    turned = add(Op.ROPE, [x])
    x = add(Op.ATTENTION, [turned, turned, x], [], PAGES, [0.5])
    x = add(Op.ADD, [add(Op.SHARED_ATTENTION, [turned, x]), 0])
    x = add(Op.LENT_ATTENTION, [x], [], PAGES, [0.5, 70, 1])
    x = add(Op.GATE, [x], [MATRIX, 0, MATRIX, VECTOR])
    x = add(Op.REDUCE, [x], parameters=[False, True]) if is_partial else add(Op.PAD, [x], [MATRIX])
    x = add(Op.CONVOLVE, [add(Op.ATTENTION, [x, x, x], [], RINGS, [0.5, 70])], [TAPS], CONVOLVED)
    gates, keys = (add(Op.SLICE, [x], parameters=[32, 3, count]) for count in (1, 5))
    inputs = [keys, keys, x, gates, gates]
    x = add(Op.DELTA_NET, inputs, [HEAD_VECTOR] * 2, SUMMARIES, [is_partial])
    x = add(Op.MODULATE, [x, 0], parameters=[is_partial])
    routes = add(Op.ROUTE, [0], parameters=[3])
    x = add(Op.EXPERTS, [x, routes], [MATRIX, VECTOR, MATRIX, 0, MATRIX], parameters=[2, 1])
    x = add(Op.EXPERTS, [x, routes], [TALL_MATRIX, 0, 0, 0, MATRIX], parameters=[0, 0, True])
    hidden = add(Op.PICK, [mix_streams(add, attend_to_rows(add, x, width), width)])
    return ops, hidden, add(Op.CAP, [add(Op.MATMUL, [hidden], [MATRIX])], parameters=[0.5])


def worker_session(send, mix, cache_types, n_rows, is_partial):
    """Weights, offered or plain, a segment with every operation on them, and three steps."""
    kind = make_model.MIXES[mix].usual
    width = max(32, gguf.GGML_QUANT_SIZES[kind][0])
    row = make_model.tensor_data(1, "w", make_model.Tensor((1, width), kind)).tobytes()
    ones = np.ones(width // 8, "<f4").tobytes()
    shape = (MATRIX, 0, int(kind), width, width)
    if is_partial:
        strip = words(width) + hashlib.blake2b(row * width, digest_size=32).digest()
        yield send(Request.OFFER_WEIGHT, pack(*shape), False, b"w", 0, 0, frames=[strip])
        yield send(Request.WRITE_STRIP, MATRIX, 0, frames=[(row, width)])
    else:
        yield send(Request.ADD_WEIGHT, *shape)
        yield send(Request.WRITE_WEIGHT, MATRIX, 0, frames=[(row, width)])
    yield send(Request.ADD_WEIGHT, TALL_MATRIX, 0, int(kind), 2 * width, width)
    for first_row in (0, width):
        yield send(Request.WRITE_WEIGHT, TALL_MATRIX, first_row, frames=[(row, width)])
    n_heads = width // 32
    for handle, length in ((VECTOR, 32), (TAPS, 4 * 32), (HEAD_VECTOR, 1)):
        yield send(Request.ADD_WEIGHT, handle, 1, 0, 1, n_heads * length)
        yield send(Request.WRITE_WEIGHT, handle, 0, frames=[(ones[: 4 * n_heads], length)])
    for handle, length in ((SCALES, 3), (BASES, 8)):
        yield send(Request.ADD_WEIGHT, handle, 1, 0, 1, length)
        yield send(Request.WRITE_WEIGHT, handle, 0, frames=[(ones[:4], length)])
    key_type, value_type = cache_types
    for handle, state, ratio in (
        (ROWS, State.PAGED, 1),
        (RING_ROWS, State.RING, 1),
        (BLOCKS, State.PAGED, 4),
    ):
        yield send(Request.ADD_STATE, handle, state, key_type, 1, 32, 0, 6, key_type, ratio)
    yield send(Request.ADD_STATE, MEANS, State.RECURRENT, 0, 1, 6, width // 2, 2, 0)
    yield send(Request.ADD_STATE, PAGES, State.PAGED, key_type, n_heads, 32, 32, 6, value_type)
    yield send(Request.ADD_STATE, RINGS, State.RING, key_type, n_heads, 32, 32, 6, value_type)
    yield send(Request.ADD_STATE, CONVOLVED, State.RECURRENT, 0, 1, 3, width, 2, 0)
    yield send(Request.ADD_STATE, SUMMARIES, State.RECURRENT, 0, n_heads, 5, 32, 2, 0)
    ops, hidden, logits = every_operation(width, is_partial)
    turns = [pack(int(is_partial), 32, 1.0, struct.pack("<2f", 1, 0.1))]
    limits = (n_rows, 1, 2, 6, width, False, bytes([0, hidden, logits]), 0, n_rows > 32)
    yield send(Request.ADD_SEGMENT, 1, *limits, turns, ops, 3, 2)
    pages = b"".join(words(1, index, 5 - index) for index in range(5))
    copies = words(State.PAGED, 5, 0, State.RING, 4, 1)
    for first, port, tables in (
        (0, Port.LOGITS, [pages, b"", words(n_rows, 2**32 - 1, 0)]),
        (256, Port.LOGITS, [b"", copies, words(n_rows, 0, 1)]),
        (0, Port.HIDDEN, [b"", b"", words(n_rows, 1, 0)]),
    ):
        rows = b"".join(words(1, first + index) for index in range(n_rows))
        arrays = [rows, words(n_rows - 1, 2 * bool(first), bool(first)), words(3) * bool(first)]
        frames = [(ones * n_rows, 8), *arrays, *tables]
        yield send(Request.RUN, 1, None, None, port, frames=frames)
        if is_partial:
            yield send(Request.RESUME, 1, True, True, frames=[(ones * n_rows, 4)])
    yield send(Request.TRANSFER, False, frames=[words(PAGES, 5, RINGS, 0, SUMMARIES, 1), b""])
    yield send(Request.TRANSFER, True, frames=[words(CONVOLVED, 0), (ones, 24)])
    yield send(Request.RELEASE, bytes([1]))


def worker_sessions(send):
    """For each session, what `send` makes of its requests."""
    for index, mix in enumerate(make_model.MIXES):
        n_rows = 33 if "q" not in mix and mix != "mxfp4" else (1, 3, 9)[index % 3]
        cache_types = [(0, 1, 8, 2)[digit % 4] for digit in (index, index // 4)]
        yield list(worker_session(send, mix, cache_types, n_rows, index % 2 == 1))


def link_session():
    """Steps whose peers never come."""
    yield from list(worker_session(message, "f32", (0, 0), 1, True))[:-1]
    yield message(Request.OPEN_LINKS, True)
    yield message(Request.CONNECT_LINKS, [pack(1, bytes(32), True, True)], double(0.1))
    yield message(Request.QUERY_LINKS)
    frames = [(np.ones(4, "<f4").tobytes(), 8), words(1, 0), b"", b"", b"", b"", words(1, 1, 0)]
    for input_tag in (0, 1):
        path = struct.pack("<3Q10I", 1, input_tag, 0, 1, 0, 2, 0, 0, 1, 1, 1, 0, 0)
        yield message(Request.RUN, 1, None, None, Port.HIDDEN, path, frames=frames)


def transfer_session(cache_types):
    """Exports from each kind of state, and an import of a slot."""
    yield from list(worker_session(message, "f32", cache_types, 1, False))[:-1]
    blocks = b"".join(words(state, 1) for state in range(PAGES, MEANS + 1))
    yield message(Request.TRANSFER, False, frames=[blocks, b""])
    slot = (np.ones(32, "<f4").tobytes(), 5)
    yield message(Request.TRANSFER, True, frames=[words(SUMMARIES, 0), slot])


def copy_session():
    """Strips to give and to take, with peers that never come."""
    send = partial(message, lease=Fixed64(0))
    name = hashlib.blake2b(b"strip", digest_size=32).digest()
    yield send(Request.TAKE_STOCK, frames=[name + bytes(32)])
    yield send(Request.OPEN_LINKS, True)
    yield send(Request.COPY_STRIPS, frames=[words(1, 5) + name, words(2, 5) + name])
    yield send(Request.QUERY_COPY)
    yield send(Request.CONNECT_LINKS, [pack(1, bytes(32), True, False)], double(0.1))
    yield send(Request.QUERY_COPY)


def worker_seeds():
    yield from map(b"".join, worker_sessions(message))
    yield message(Request.STATUS, pack(PROTOCOL, b"x")) + message(Request.ECHO, frames=[b"a"])
    yield message(Request.MEASURE, 8, 1000)
    cancel = field(Request.CANCEL, 1)
    yield struct.pack("<BHB", 1, len(cancel), 0) + cancel
    yield b"".join(link_session())
    yield b"".join(copy_session())
    yield from (b"".join(transfer_session(types)) for types in ((0, 1), (8, 2)))
    yield message(Request.HELLO, pack(PROTOCOL, b"x"), 0, 1, b"m", None, True)


def master_seeds():
    chance = random.Random(1)
    spoilers = [struct.pack("<f", float("nan")), field(3, b"no"), field(1, 99), b"\xff\xff\xff\x7f"]
    for options in [*range(32), 0xF0]:
        data = chance.choice(spoilers)
        where = (chance.randrange(2), chance.randrange(60), chance.randrange(18), 0, len(data))
        yield bytes([options, *where]) + data


def schema_seeds():
    for schema, _ in [*schemas.CASES.values(), *schemas.REFUSED]:
        yield json.dumps(schema, ensure_ascii=False).encode()
    yield b'# sums\r\nroot ::= sum ("=" [0-9]{1,3})?\r\nsum ::= [a-z]+ |\n "(" sum "+" sum ")"'
    yield r'root ::= ([^\]"\x00-\x1F水-\U0001F600] | . "\u00e9\n"){ 2, } [+-]*'.encode()
    yield b'root ::= <[70]> !<[390]>* <[390]> !<[300]>+ rest\nrest ::= | "a"? "b" rest'


def request_seeds():
    call = {"id": "a", "function": {"name": "weather", "arguments": '{"a": 1}'}}
    history = [
        {"role": "developer", "content": [{"type": "text", "text": "水"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "<think>", "tool_call_id": "a"},
        {"role": "assistant", "content": "".join(channels.SCRIPTS["1"]), "tool_calls": [call] * 2},
    ]
    tools = [
        {"function": {"name": name, "strict": True, "parameters": schemas.TREE}}
        for name in ("weather", "clock")
    ]
    chat = {"messages": history, "tools": tools, "chat_template_kwargs": {"a": 1}, "stop": ["END"]}
    for index, pieces in enumerate([*cued.SCRIPTS.values(), *channels.SCRIPTS.values()]):
        text = b"".join(piece if isinstance(piece, bytes) else piece.encode() for piece in pieces)
        choice = ["auto", "required", "none", tools[0]][index % 4]
        for tool_format in range(3) if index < len(cued.SCRIPTS) else [3]:
            yield (
                bytes([8 * tool_format])
                + json.dumps(chat | {"tool_choice": choice}).encode()
                + b"\0"
                + text
            )
    in_pairs = {
        2: "<do>\n<call=weather>\n<arg=a>\n{'b': [None]}\n</arg><arg=c>水</arg></call></do>",
        4: "<think>Hm</think><do>call:weather{a:{b:[1.5,<q>]<q>]},c:<q>水<q>}</do>",
        5: "<do>[weather(a=\"\\n\", b={'c': True}), clock()]</do>",
    }
    for style, text in in_pairs.items():
        for members in (chat, {"messages": history[:1], "tools": [{"function": call["function"]}]}):
            body = json.dumps(members | {"thinking_budget_tokens": 2})
            yield bytes([8 * style]) + f"{body}\0{text}".encode()
    formats = [{}, {"reasoning_format": "none"}, {"response_format": {"type": "json_object"}}]
    for index, pieces in enumerate(channels.SCRIPTS.values()):
        body = json.dumps({"messages": history[:1]} | formats[index % 3])
        yield bytes([8 * 3]) + f"{body}\0{''.join(pieces)}".encode()
    others = {"prompt": ["a", [5, "b"]], "logit_bias": [[5, False], ["a", 1]], "n_probs": 2}
    others |= {"tokens": [1, 300], "content": "é", "with_pieces": True, "logprobs": 1}
    others |= {
        "response_format": {"type": "json_object"},
        "stream_options": {"include_usage": True},
    }
    for number in range(8):
        for route in range(7):
            yield (
                bytes([route])
                + json.dumps((others if number % 2 else {}) | storm.question(number)[1]).encode()
            )


SEEDS = {
    "gguf": gguf_seeds,
    "tokenizer": tokenizer_seeds,
    "template": template_seeds,
    "worker": worker_seeds,
    "master": master_seeds,
    "request": request_seeds,
    "translation": translation_seeds.seeds,
    "schema": schema_seeds,
}


def prepare(target, folder):
    """Fills the folder, and returns the environment and the inputs to start from."""
    seeds = folder / "seeds"
    seeds.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]()):
        (seeds / str(index)).write_bytes(seed)
    for finding in (ROOT / "tests/fuzz/corpus" / target).glob("*"):
        shutil.copy(finding, seeds)
    keys = translation_seeds.FILL_KEYS if target == "translation" else None
    model = tiny_model(mix="q8_0", layers=2, vocab=400, metadata=keys, **SMALL)
    shutil.copy(model, folder / "model.gguf")
    return {**os.environ, "SHOAL_FUZZ_DATA": str(folder), "XDG_CACHE_HOME": str(folder)}, seeds


def program(target):
    return BUILD / "tests" / "fuzz" / target


def fuzz(target, seconds):
    folder = BUILD.resolve() / "work" / target
    with PREPARING:
        environment, seeds = prepare(target, folder)
    (folder / "corpus").mkdir(exist_ok=True)
    flags = [f"-max_total_time={seconds}", "-timeout=120", "-rss_limit_mb=4096", "-close_fd_mask=2"]
    flags += [f"-artifact_prefix={folder}/", "-print_final_stats=1"]
    with (folder / "log").open("wb") as log:
        command = [program(target), *flags, folder / "corpus", seeds]
        status = subprocess.run(command, stdout=log, stderr=log, env=environment).returncode
    done = re.search(r"#(\d+)\s+DONE\s+cov: (\d+)", (folder / "log").read_text(errors="replace"))
    is_clean = status == 0 and done is not None
    outcome = f"clean, {done[1]} inputs, {done[2]} edges" if is_clean else f"see {folder}/log"
    print(f"{target}: {outcome}")
    return is_clean


def main():
    parser = argparse.ArgumentParser(
        "scripts/fuzz", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(SEEDS))
    parser.add_argument("--seconds", type=int, default=600, help="for each (default: 600)")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="targets at a time")
    args = parser.parse_args()
    if unknown := set(args.targets) - set(SEEDS):
        parser.error(f"there is no target {unknown.pop()}")
    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(lambda name: fuzz(name, args.seconds), args.targets or SEEDS))
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
