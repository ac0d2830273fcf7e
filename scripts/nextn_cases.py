"""The checkpoints whose nextn heads are compared with a reference, and what is asked of them."""

from functools import partial
from pathlib import Path

from convert_cases import MIXTURE, qwen3_5

FIXTURE = Path(__file__).resolve().parents[1] / "tests" / "fixtures" / "oracle" / "nextn.npz"
CASES = {
    "qwen3_5": partial(qwen3_5, mtp_num_hidden_layers=1, tie_word_embeddings=True),
    "qwen3_5-moe": partial(qwen3_5, "qwen3_5_moe_text", mtp_num_hidden_layers=1, **MIXTURE),
}

# The guesses cross the end of the first page, at position 64.
PROMPT = [(7 * index * index + 3) % 290 for index in range(59)]
N_TOKENS, DEPTH = 11, 3

# What an implementation might do instead. The tests show that each would be noticed.
MISTAKES = (
    "swapped halves",
    "swapped norms",
    "state before the final norm",
    "chained state before its norm",
    "the model's final norm",
    "state of the same position",
    "no cache of the prompt",
)
