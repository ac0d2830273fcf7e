"""What every measure is given, and what it gives back."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import TypeVar

import make_model
from lan.rig import Rig

T = TypeVar("T")
SHORTENING = 8


@dataclass(frozen=True)
class Cut:
    """A published shape with fewer layers. Its vocabulary shrinks alike, so that the output layer
    keeps its share of a token's time."""

    shape: str
    mix: str
    n_layers: int

    def whole(self) -> "Cut":
        return Cut(self.shape, self.mix, make_model.SHAPES[self.shape].layers)

    @property
    def name(self) -> str:
        return f"{self.shape}-{self.n_layers}l-{self.mix}"

    def file(self, folder: Path, *, sparse: bool = False) -> Path:
        """Makes it if it is missing. An interrupted one never gets the name."""
        path = folder / f"{self.name}.gguf"
        if not path.exists():
            print(f"making {path}", file=sys.stderr)
            published = make_model.SHAPES[self.shape]
            n_tokens = published.vocab * self.n_layers // published.layers
            model = make_model.design(self.shape, self.mix, layers=self.n_layers, vocab=n_tokens)
            folder.mkdir(parents=True, exist_ok=True)
            unfinished = path.with_suffix(".part")
            make_model.write(model, unfinished, sparse=sparse)
            unfinished.rename(path)
        return path


@dataclass(frozen=True)
class Setting:
    rig: Rig
    models: Path
    trained: Sequence[Path]  # a model and its draft, if a row needs them
    n_rounds: int
    is_whole: bool
    is_short: bool

    def model(self, cut: Cut) -> Path:
        return (cut.whole() if self.is_whole else cut).file(self.models)

    def length(self, n_tokens: int) -> int:
        return max(n_tokens // SHORTENING, 4) if self.is_short else n_tokens

    def rounds(self, *runs: T) -> Iterator[T]:
        """The runs that a ratio compares are neighbours, and take turns to go first."""
        for number in range(self.n_rounds):
            yield from reversed(runs) if number % 2 else runs


@dataclass
class Row:
    measure: str
    is_simulated: bool = False
    results: list[str] = field(default_factory=list)
    figures: str = ""  # those behind the results
    prediction: str = ""


def summary(values: Sequence[float], form: str = ".2f") -> str:
    """The median, and the range."""
    spread = f" ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else ""
    return f"{median(values):{form}}{spread}"


def ratios(values: Sequence[float], bases: Sequence[float]) -> list[float]:
    return [value / base for value, base in zip(values, bases, strict=True)]
