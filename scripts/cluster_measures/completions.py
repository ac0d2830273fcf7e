"""Requests to a server whose model has random weights. Times are on the server's own clock."""

import random
from typing import Any

from servers import ask

PLAIN_TOKENS = range(259, 1000)  # in every seeded vocabulary


def random_prompt(n_tokens: int, seed: int = 0) -> list[int]:
    return random.Random(seed).choices(PLAIN_TOKENS, k=n_tokens)


def body(prompt: list[int], n_tokens: int) -> dict[str, Any]:
    return {"prompt": prompt, "n_predict": n_tokens, "ignore_eos": True, "seed": 1}


def timings(port: int, prompt: list[int], n_tokens: int) -> dict[str, float]:
    """None of the prompt is taken from a cache."""
    reply = ask(port, "/completion", body(prompt, n_tokens) | {"cache_prompt": False})
    found: dict[str, float] = reply["timings"]
    return found


def prompt_speed(times: dict[str, float]) -> float:
    return 1e3 * times["prompt_n"] / times["prompt_ms"]


def answer_speed(times: dict[str, float]) -> float:
    """The first token comes with the prompt."""
    return 1e3 * (times["predicted_n"] - 1) / times["predicted_ms"]
