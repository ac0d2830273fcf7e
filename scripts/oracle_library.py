"""Raw logits from llama.cpp's shared library. The structures are those of its build 9222."""

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_float, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

BUILD = 9222
GGML_VERSION = "0.12.0"
LOG_ERROR = 4

Logits = NDArray[np.float32]


class Setting(NamedTuple):
    """Choices that change llama.cpp's rounding, but not what it means to compute."""

    flash_attention: bool
    cache: Type
    micro_batch: int  # from 32 rows on, products go to BLAS with unrounded activations
    repack: bool = True


def structure(*groups: tuple[Any, str]) -> type[ctypes.Structure]:
    fields = [(name, kind) for kind, names in groups for name in names.split()]
    return type("Structure", (ctypes.Structure,), {"_fields_": fields})


ModelParams = structure(
    (c_void_p, "devices tensor_buft_overrides"),
    (c_int32, "n_gpu_layers split_mode main_gpu"),
    (c_void_p, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
    (c_bool, "vocab_only use_mmap use_direct_io use_mlock check_tensors use_extra_bufts"),
    (c_bool, "no_host no_alloc"),
)
ContextParams = structure(
    (c_int32, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_threads n_threads_batch ctx_type"),
    (c_int32, "rope_scaling_type pooling_type attention_type flash_attn_type"),
    (c_float, "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor"),
    (c_float, "yarn_beta_fast yarn_beta_slow"),
    (c_int32, "yarn_orig_ctx"),
    (c_float, "defrag_thold"),
    (c_void_p, "cb_eval cb_eval_user_data"),
    (c_int32, "type_k type_v"),
    (c_void_p, "abort_callback abort_callback_data"),
    (c_bool, "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
    (c_void_p, "samplers"),
    (c_size_t, "n_samplers"),
)
Batch = structure((c_int32, "n_tokens"), (c_void_p, "token embd pos n_seq_id seq_id logits"))
LogCallback = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)

# name: (result, *arguments)
SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ggml_version": (c_char_p,),
    "llama_log_set": (None, LogCallback, c_void_p),
    "llama_backend_init": (None,),
    "llama_model_default_params": (ModelParams,),
    "llama_model_load_from_file": (c_void_p, c_char_p, ModelParams),
    "llama_model_free": (None, c_void_p),
    "llama_model_get_vocab": (c_void_p, c_void_p),
    "llama_vocab_n_tokens": (c_int32, c_void_p),
    "llama_tokenize": (c_int32, c_void_p, c_char_p, c_int32, c_void_p, c_int32, c_bool, c_bool),
    "llama_token_to_piece": (c_int32, c_void_p, c_int32, c_char_p, c_int32, c_int32, c_bool),
    "llama_context_default_params": (ContextParams,),
    "llama_init_from_model": (c_void_p, c_void_p, ContextParams),
    "llama_free": (None, c_void_p),
    "llama_batch_get_one": (Batch, c_void_p, c_int32),
    "llama_decode": (c_int32, c_void_p, Batch),
    "llama_get_logits_ith": (POINTER(c_float), c_void_p, c_int32),
}


@LogCallback  # type: ignore[untyped-decorator]
def print_errors(level: int, text: bytes, _context: int) -> None:
    if level == LOG_ERROR:
        print(text.decode(errors="replace"), end="")


def load_library(path: Path) -> ctypes.CDLL:
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in SIGNATURES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    version = library.ggml_version().decode()
    if version != GGML_VERSION:
        raise OSError(f"{path} has ggml {version}; use build {BUILD}, which has {GGML_VERSION}")
    library.llama_log_set(print_errors, None)
    library.llama_backend_init()
    return library


class Oracle:
    """One model file. Each call loads it afresh, since a setting may change how it loads."""

    def __init__(self, library: ctypes.CDLL, path: Path) -> None:
        self.library, self.path = library, path

    @contextmanager
    def _model(self, **options: bool) -> Iterator[int]:
        params = self.library.llama_model_default_params()
        params.n_gpu_layers = 0
        for name, value in options.items():
            setattr(params, name, value)
        model = self.library.llama_model_load_from_file(bytes(self.path), params)
        if not model:
            raise OSError(f"llama.cpp cannot load {self.path}")
        try:
            yield model
        finally:
            self.library.llama_model_free(model)

    @contextmanager
    def _context(self, model: int, setting: Setting, n_tokens: int) -> Iterator[int]:
        params = self.library.llama_context_default_params()
        params.n_ctx = params.n_batch = n_tokens
        params.n_ubatch = setting.micro_batch
        params.n_threads = params.n_threads_batch = 1
        params.flash_attn_type = setting.flash_attention
        params.type_k = params.type_v = setting.cache
        context = self.library.llama_init_from_model(model, params)
        if not context:
            raise OSError(f"llama.cpp cannot run {self.path} with {setting}")
        try:
            yield context
        finally:
            self.library.llama_free(context)

    def tokenize(self, text: str) -> list[int]:
        raw = text.encode()
        ids = (c_int32 * (len(raw) + 8))()
        with self._model(vocab_only=True) as model:
            vocab = self.library.llama_model_get_vocab(model)
            count = self.library.llama_tokenize(vocab, raw, len(raw), ids, len(ids), True, True)
        return list(ids[:count])

    def pieces(self, tokens: Sequence[int]) -> list[bytes]:
        """What each token prints; nothing for a control token."""
        text = ctypes.create_string_buffer(256)
        pieces = []
        with self._model(vocab_only=True) as model:
            vocab = self.library.llama_model_get_vocab(model)
            for token in tokens:
                length = self.library.llama_token_to_piece(vocab, token, text, len(text), 0, False)
                pieces.append(text.raw[:length])
        return pieces

    def logits(
        self, setting: Setting, prompt: Sequence[int], n_rows: int, path: Sequence[int] = ()
    ) -> Logits:
        """(n_rows, vocabulary): after the prompt, then token by token along `path`, or greedily."""
        rows: list[Logits] = []
        with (
            self._model(use_extra_bufts=setting.repack) as model,
            self._context(model, setting, len(prompt) + n_rows) as context,
        ):
            n_vocab = self.library.llama_vocab_n_tokens(self.library.llama_model_get_vocab(model))
            step = list(prompt)
            for index in range(n_rows):
                ids = (c_int32 * len(step))(*step)
                batch = self.library.llama_batch_get_one(ids, len(ids))
                if self.library.llama_decode(context, batch) != 0:
                    raise OSError(f"llama.cpp failed on {self.path} with {setting}")
                row = self.library.llama_get_logits_ith(context, -1)
                rows.append(np.ctypeslib.as_array(row, (n_vocab,)).copy())
                step = [path[index] if path else int(rows[-1].argmax())]
        return np.stack(rows)
