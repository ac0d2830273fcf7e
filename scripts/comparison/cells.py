"""What is measured: the models, and their two tests."""

import sys
from dataclasses import dataclass
from pathlib import Path

import make_model


@dataclass(frozen=True)
class Test:
    n_tokens: int
    is_prompt: bool

    @property
    def name(self) -> str:
        return f"{'pp' if self.is_prompt else 'tg'}{self.n_tokens}"


TESTS = (Test(512, is_prompt=True), Test(128, is_prompt=False))


@dataclass(frozen=True)
class Row:
    shape: str
    mix: str
    depth: int = 0
    has_peers: bool = True  # that run its architecture

    @property
    def name(self) -> str:
        return f"{self.shape}-{self.mix}" + (f"-d{self.depth}" if self.depth else "")

    @property
    def title(self) -> str:
        return f"{self.shape} {self.mix}" + (f" at depth {self.depth}" if self.depth else "")

    def model_file(self, folder: Path) -> Path:
        """Makes it if it is missing. An interrupted one never gets the name."""
        path = folder / f"{self.shape}-{self.mix}.gguf"
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            folder.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".part")
            make_model.write(make_model.design(self.shape, self.mix), unfinished)
            unfinished.rename(path)
        return path


ROWS = (
    Row("qwen2.5-7b", "q5_k_m"),
    Row("qwen2.5-1.5b", "q4_k_m"),
    Row("ernie4.5-0.3b", "q4_k_m"),
    Row("llama3.2-1b", "q4_0"),
    Row("llama3.2-1b", "q8_0"),
    Row("llama3.2-1b", "f16"),
    Row("llama3.1-8b-eighth", "iq2_xs"),
    Row("llama3.1-8b-eighth", "iq3_xxs"),
    Row("qwen3-30b-a3b-16l", "q4_k_m"),
    Row("qwen3.5-35b-a3b-12l", "q4_k_m"),
    Row("gemma4-26b-a4b-12l", "q4_k_m"),
    Row("qwen3.8-flash-next-12l-128e", "q4_k_m", has_peers=False),
    Row("deepseek-v4-flash-8l-40e", "q4_k_m"),
    Row("glm-5.3-flash-8l-48e", "q4_k_m", has_peers=False),
    Row("deepseek-v3-6l-32e", "q4_k_m", depth=4096),
    Row("qwen2.5-1.5b", "q4_k_m", depth=4096),
    Row("qwen3.5-35b-a3b-12l", "q4_k_m", depth=4096),
)
