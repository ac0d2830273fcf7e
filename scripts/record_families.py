#!/usr/bin/env python3
"""Record transformers' and llama.cpp's logits for the checkpoints of family_cases.

    scripts/record_families.py PREFIX/lib/libllama.so NEWER/llama-server build/master/shoal [CASE…]

Named cases replace their own records, and leave the others. Needs torch, transformers 5 and
accelerate. See docs/internals/testing.md.
"""

import argparse
import hashlib
import json
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import gguf
import numpy as np
import servers
from checkpoints import VOCAB, Checkpoint, Json
from family_cases import CASES, CONTEXT, PROMPT, RECORDS_FILE, RESULTS_FILE, ROWS
from family_cases.encoders import DOCUMENTS, ENCODERS, QUERY, Encoder
from family_cases.narrow import E4M3, widened
from family_cases.parts import Case, as_modules_hold_them, is_for_images, trunk
from oracle_library import Logits, Oracle, load_library
from record_convert import Embedder, convert, require, torch, transformers
from record_oracle import REFERENCE, write_json
from safetensors import safe_open
from tooling import ToolError

# Between the last score that a router or an indexer takes and the first that it leaves, as a share
# of the scores' range. Rounding errors in F32 are a tenth of this.
SMALLEST_MARGIN = 1e-5


def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@contextmanager
def watching_choices() -> Iterator[list[float]]:
    """Yields a list that gets the smallest margin of each top-k selection."""
    margins, top_k = [math.inf], torch.topk

    def watched(scores: Any, k: int, *arguments: Any, **options: Any) -> Any:
        if k < scores.shape[-1]:
            ranked = scores.sort(descending=True).values
            lowest = ranked.where(ranked.isfinite(), ranked[..., :1]).amin(-1)
            gaps = (ranked[..., k - 1] - ranked[..., k]) / (ranked[..., 0] - lowest)
            margins.append(float(gaps.where(ranked[..., k].isfinite(), math.inf).min()))
        return top_k(scores, k, *arguments, **options)

    with patch.object(torch, "topk", watched), patch.object(torch.Tensor, "topk", watched):
        yield margins


def load(model: Checkpoint, folder: Path) -> Any:
    if model.config["model_type"] == "kimi_k2":  # its own code is DeepSeek's
        model = replace(model, config=model.config | {"model_type": "deepseek_v3"})
    has_images = "vision_config" in model.config
    kind = transformers.AutoModelForImageTextToText if has_images else None
    loaded, report = (kind or transformers.AutoModelForCausalLM).from_pretrained(
        model.write(folder),
        dtype=torch.float32,
        attn_implementation="eager",
        output_loading_info=True,
    )
    odd = [name for names in report.values() for name in names if not is_for_images(str(name))]
    require(not odd, f"transformers does not expect this layout: {odd}")
    return loaded.eval()


def run(loaded: Any, ids: list[int]) -> tuple[Logits, float]:
    """The logits of ROWS, and the smallest margin."""
    with torch.no_grad(), watching_choices() as margins:
        logits = loaded(torch.tensor([ids]), use_cache=False).logits[0]
    return logits[list(ROWS)].numpy(), min(margins)


def check_saved(loaded: Any, case: Case, model: Checkpoint, shoal: Path, scratch: Path) -> Json:
    """Both layouts that transformers saves must convert to the file that the model does."""
    expected = digest(convert(shoal, model.write(scratch / "plain")))
    for is_original in (True, False):
        folder = model.write(scratch / f"saved-{is_original}")
        (folder / "model.safetensors").unlink()
        loaded.save_pretrained(folder, save_original_format=is_original)
        (folder / "generation_config.json").unlink()
        for name, content in model.others.items():
            (folder / name).write_text(json.dumps(content))
        require(digest(convert(shoal, folder)) == expected, f"{folder.name} gives another file")
    with safe_open(folder / "model.safetensors", "np") as file:
        names = {name for name in file.keys() if not is_for_images(name)}  # noqa: SIM118
    odd = names ^ as_modules_hold_them(model.weights, case.renamings).keys()
    require(not odd, f"transformers saves other tensors: {sorted(odd)}")
    config = json.loads((folder / "config.json").read_text())
    return {"saved_sha256": expected, "saved_config": config}


def served_rows(server: Path, path: Path, ids: list[int], original: Logits) -> Logits:
    """A server tells only log probabilities, so each row is given the mean of transformers'."""
    exact = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "--no-warmup", "--no-repack"]
    rows = np.full_like(original, np.nan)
    with servers.started([server, "-m", path, "-c", CONTEXT, "-t", 1, "-np", 1, *exact]) as port:
        for row, last in zip(rows, ROWS, strict=True):
            request = {"prompt": ids[: last + 1], "n_predict": 1, "n_probs": VOCAB}
            request |= {"cache_prompt": False, "grammar": 'root ::= "a"'}  # whole characters
            reply = servers.ask(port, "/completion", request)
            for entry in reply["completion_probabilities"][0]["top_logprobs"]:
                row[entry["id"]] = entry["logprob"]
    shifted: Logits = rows + (original - rows).mean(axis=1, keepdims=True)
    return shifted


def record(case: Case, args: argparse.Namespace, scratch: Path) -> tuple[Json, Logits]:
    model = case.build()
    folder = model.write(scratch / "published", case.dtype, shards=3)
    path = convert(args.shoal, folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    ids = list(tokenizer.encode(PROMPT))
    require(len(ids) == len(PROMPT), "the prompt should have a token for each character")

    floats = trunk(widened(model))
    loaded = load(floats, scratch / "floats")
    original, margin = run(loaded, ids)
    theirs = np.full_like(original, np.nan)
    if case.llama_cpp == "newer":
        theirs = served_rows(args.server, path, ids, original)
    elif case.llama_cpp:
        oracle = Oracle(load_library(args.library), path)
        theirs = np.concatenate([oracle.logits(REFERENCE, ids[: last + 1], 1) for last in ROWS])
    error = np.abs(theirs - original).max()
    print(f"  deviation {original.std():.2f}, margin {margin:.1e}, llama.cpp's error {error:.1e}")
    require(margin >= SMALLEST_MARGIN, "a choice is nearly a tie; try another seed")
    bound = case.llama_cpp and case.llama_cpp_bound
    require(not bound or error <= bound, "llama.cpp does not give transformers' results")
    entry = {"sha256": digest(path), "ids": ids}
    entry |= check_saved(loaded, case, floats, args.shoal, scratch)
    return entry, np.stack([original, theirs])


def encode(loaded: Any, tokenizer: Any, ids: list[int], types: list[int]) -> Logits:
    """A text's mean state, or a pair's score."""
    inputs = {"input_ids": torch.tensor([ids]), "token_type_ids": torch.tensor([types])}
    with torch.no_grad():
        if loaded.config.model_type == "qwen3":
            answers = tokenizer.convert_tokens_to_ids(["yes", "no"])
            result = loaded(inputs["input_ids"]).logits[0, -1, answers].softmax(0)[:1]
        else:
            output = loaded(**inputs)[0][0]
            result = output.mean(0) if output.ndim == 2 else output
    return np.asarray(result)


def record_encoder(case: Encoder, args: argparse.Namespace, scratch: Path) -> tuple[Json, Logits]:
    model = case.build()
    folder = model.write(scratch / "published", case.dtype, shards=3)
    path = convert(args.shoal, folder)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    kind = getattr(transformers, model.config.get("architectures", ["AutoModelForCausalLM"])[0])
    loaded = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()
    template = gguf.GGUFReader(path).get_field("tokenizer.chat_template.rerank")
    oracle = Embedder(load_library(args.library), path)
    all_ids, results = [], []
    for document in DOCUMENTS:
        texts = [document] if model.others else [QUERY, document]
        if template:
            texts = [template.contents().format(query=QUERY, document=document)]
        encoded = tokenizer(*texts, return_token_type_ids=True)
        ids, types = encoded["input_ids"], encoded["token_type_ids"]
        original = encode(loaded, tokenizer, ids, types)
        theirs = oracle.vector(ids, len(original))
        error = np.abs(theirs - encode(loaded, tokenizer, ids, [0] * len(ids))).max()
        print(f"  {len(ids)} tokens, first value {original[0]:.3f}, llama.cpp's error {error:.1e}")
        require(error <= case.llama_cpp_bound, "llama.cpp does not give transformers' results")
        all_ids.append(ids)
        results.append([original, theirs])
    return {"sha256": digest(path), "ids": all_ids}, np.array(results).swapaxes(0, 1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path, help="libllama.so of build 9222")
    parser.add_argument("server", type=Path, help="a llama-server that knows the newer families")
    parser.add_argument("shoal", type=Path, help="the program that converts")
    known = [*CASES, *ENCODERS]
    parser.add_argument("cases", nargs="*", metavar="case", help=", ".join(known))
    args = parser.parse_args()
    if unknown := set(args.cases) - set(known):
        parser.error(f"there is no case {unknown.pop()}")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)
    codes = torch.arange(128, dtype=torch.uint8).view(torch.float8_e4m3fn)
    np.testing.assert_array_equal(E4M3, codes.float().numpy())

    entries = json.loads(RECORDS_FILE.read_text()) if args.cases else {}
    results = dict(np.load(RESULTS_FILE)) if args.cases else {}
    failed = []
    for name in args.cases or known:
        print(name, flush=True)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                entries[name], results[name] = (
                    record(CASES[name], args, Path(scratch))
                    if name in CASES
                    else record_encoder(ENCODERS[name], args, Path(scratch))
                )
        except (OSError, ToolError) as error:
            print(f"  {error}")
            failed.append(name)
    write_json(RECORDS_FILE, entries)
    np.savez(RESULTS_FILE, **results)
    if failed:
        parser.exit(1, f"not recorded: {', '.join(failed)}\n")


if __name__ == "__main__":
    main()
