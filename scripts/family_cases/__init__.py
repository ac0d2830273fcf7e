"""Seeded checkpoints of the families whose windows, indexers and compressors need a long prompt.

Each has the layout and the config keys of its family's published models, and can be cut over three
workers. scripts/record_families.py records what transformers and llama.cpp make of them.
"""

from convert_cases import FIXTURES

from . import deepseek2, deepseek4, gemma4, glm4moe, glm5_next, minimax_m2, mistral3, qwen4exp

MODULES = gemma4, deepseek2, glm4moe, minimax_m2, mistral3, qwen4exp, deepseek4, glm5_next
CASES = {name: case for module in MODULES for name, case in module.CASES.items()}

RECORDS_FILE = FIXTURES / "families.json"
# For each case, transformers' logits at ROWS and then llama.cpp's. For each of encoders.py, their
# vector or score for each document.
RESULTS_FILE = FIXTURES / "families.npz"

# Each character is a token and none is added, so row r has the logits after PROMPT[: r + 1].
PROMPT = (
    "Quick zebras vex a jolly dwarf; Box 47 holds 9 keys (Why?). Mr. Park's ferry leaves at 6:30, "
    "carries $85 of JUICE & bread, and docks by Lake Victoria! Zoe + Hugo = 2 pals, who fix clocks "
    "[No. 0] for YOU/me. Do gulls nest on Signal Tower #3? Few Experts Agree: maybe 50% do, "
    "but Kai Xu saw no nests..."
)
ROWS = (0, 5, 70, 200, *range(len(PROMPT) - 4, len(PROMPT)))
CONTEXT = 512
