#!/usr/bin/env python3
"""Record transformers' and llama.cpp's results for the checkpoints of convert_cases.py.

    scripts/record_convert.py PREFIX/lib/libllama.so build/master/shoal

Needs torch, transformers 5, accelerate and sentencepiece. See docs/internals/testing.md.
"""

import argparse
import hashlib
import json
import subprocess
import tempfile
from ctypes import CDLL, POINTER, c_float, c_int32, c_void_p
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from checkpoints import Checkpoint, Json
from convert_cases import CASES, FIXTURES, PROMPT, Case, as_modules_hold_them
from oracle_library import Logits, Oracle, load_library
from record_oracle import REFERENCE, write_json
from safetensors import safe_open

# By name, so that this file can be type-checked without them.
torch, transformers, sentencepiece = map(import_module, ("torch", "transformers", "sentencepiece"))


class Embedder(Oracle):
    def vector(self, prompt: list[int], width: int) -> Logits:
        """Pooled as the file says, and not normalised."""
        library = self.library
        library.llama_get_embeddings_seq.restype = POINTER(c_float)
        with self._model() as model, self._context(model, REFERENCE, len(prompt)) as context:
            library.llama_set_embeddings(c_void_p(context), True)
            ids = (c_int32 * len(prompt))(*prompt)
            status = library.llama_decode(context, library.llama_batch_get_one(ids, len(ids)))
            vector = library.llama_get_embeddings_seq(c_void_p(context), 0)
            require(status == 0 and bool(vector), "llama.cpp gives no pooled vector")
            return np.ctypeslib.as_array(vector, (width,)).copy()


def require(condition: bool, problem: str) -> None:
    if not condition:
        raise OSError(problem)


def is_extra(name: str) -> bool:
    """Whether the tensor is for images or for drafts."""
    return any(part in name for part in ("vision_tower", "multi_modal_projector", "visual", "mtp."))


def original_ids(model: Checkpoint, folder: Path) -> list[int]:
    if isinstance(model.tokenizer, bytes):
        processor = sentencepiece.SentencePieceProcessor(model_proto=model.tokenizer)
        return list(processor.encode(PROMPT, add_bos=model.settings.get("add_bos_token", True)))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))
    return list(tokenizer.encode(PROMPT))


def load(model: Checkpoint, folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    options = {"dtype": torch.float32, "attn_implementation": "eager", "output_loading_info": True}
    if "quantization_config" in model.config:
        options["quantization_config"] = transformers.Mxfp4Config(dequantize=True)
    kind = transformers.AutoModel if model.others else transformers.AutoModelForCausalLM
    if "vision_config" in model.config:
        kind = transformers.AutoModelForImageTextToText
    loaded, report = kind.from_pretrained(folder, config=config, **options)
    odd = [name for names in report.values() for name in names if not is_extra(str(name))]
    require(not odd, f"transformers does not expect this layout: {odd}")
    return loaded.float().eval()


def last_row(loaded: Any, ids: list[int]) -> Logits:
    """The logits after the last token, or for a model without a head its vector."""
    with torch.no_grad():
        row: Logits = loaded(torch.tensor([ids]))[0][0, -1].numpy()
    return row


def convert(shoal: Path, folder: Path) -> Path:
    path = folder.with_suffix(".gguf")
    flags = ["--outfile", str(path), "--outtype", "f32", "--model-name", "seeded"]
    done = subprocess.run([shoal, "convert", folder, *flags], capture_output=True, text=True)
    require(done.returncode == 0, done.stderr)
    return path


def check_saved(loaded: Any, case: Case, shoal: Path, scratch: Path) -> Json:
    """Both layouts that transformers saves must be ours, and convert to the same file."""
    model = case.build()
    model.weights = {name: w for name, w in model.weights.items() if not is_extra(name)}
    expected = convert(shoal, model.write(scratch / "plain", case.dtype))
    for is_original, weights in ((True, model.weights), (False, as_modules_hold_them(model))):
        folder = model.write(scratch / f"saved-{is_original}")
        (folder / "model.safetensors").unlink()
        loaded.save_pretrained(folder, save_original_format=is_original)
        (folder / "generation_config.json").unlink(missing_ok=True)
        with safe_open(folder / "model.safetensors", "np") as file:
            names = {name for name in file.keys() if not is_extra(name)}  # noqa: SIM118
        odd = names ^ weights.keys()
        require(not odd, f"transformers saves other tensors: {sorted(odd)}")
        is_same = convert(shoal, folder).read_bytes() == expected.read_bytes()
        require(is_same, f"{folder.name} converts to another file")
    config: Json = json.loads((folder / "config.json").read_text())
    return config


def record(case: Case, library: CDLL, shoal: Path, scratch: Path) -> tuple[Json, Logits]:
    model = case.build()
    folder = model.write(scratch / "published", case.dtype, shards=3)
    path, ids = convert(shoal, folder), original_ids(model, folder)
    entry: Json = {"sha256": hashlib.sha256(path.read_bytes()).hexdigest(), "ids": ids}

    loaded = load(model, folder)
    original = last_row(loaded, ids)
    if "quantization_config" not in model.config:  # those cannot be saved without a GPU's kernels
        entry["saved_config"] = check_saved(loaded, case, shoal, scratch)
    if not case.loads_in_llama_cpp:
        return entry, np.stack([original, np.full_like(original, np.nan)])
    oracle = Embedder(library, path)
    require(oracle.tokenize(PROMPT) == ids, "llama.cpp cuts the prompt into other tokens")
    theirs = (
        oracle.vector(ids, len(original)) if model.others else oracle.logits(REFERENCE, ids, 1)[0]
    )
    error = np.abs(theirs - original).max()
    print(f"  {len(ids)} tokens, deviation {original.std():.2f}, llama.cpp's error {error:.2g}")
    is_expected = case.llama_cpp_bound is None or error <= case.llama_cpp_bound
    require(is_expected, "llama.cpp does not give transformers' results")
    return entry, np.stack([original, theirs])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("library", type=Path, help="libllama.so")
    parser.add_argument("shoal", type=Path, help="the program that converts")
    args = parser.parse_args()
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    entries: Json = {}
    rows: Json = {}
    try:
        library = load_library(args.library)
        for name, case in CASES.items():
            print(name, flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                entries[name], rows[name] = record(case, library, args.shoal, Path(scratch))
    except OSError as error:
        parser.exit(1, f"{error}\n")
    FIXTURES.mkdir(exist_ok=True)
    write_json(FIXTURES / "cases.json", entries)
    np.savez(FIXTURES / "results.npz", **rows)


if __name__ == "__main__":
    main()
