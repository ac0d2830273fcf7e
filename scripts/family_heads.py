"""The nextn heads of family_cases that are compared with a reference, and what is asked of them."""

import nextn_cases

FIXTURE = nextn_cases.FIXTURE.with_name("family_heads.npz")
NAMES = ("deepseek-v3", "glm4-flash", "glm-dsa", "glm4moe", "qwen4exp", "deepseek4", "glm5-next")
N_TOKENS, DEPTH = 8, 3


def prompt(name: str) -> list[int]:
    """It outgrows windows and indexers, but not a pooled indexer, which a head has a window for."""
    return nextn_cases.PROMPT[: 27 if name in ("qwen4exp", "glm5-next") else None]
