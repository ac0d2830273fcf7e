"""A pipeline of tensor groups gives logits within the oracle's bound, wherever it is cut."""

import pytest
from test_oracle import assert_agrees
from test_tensor_split import over
from workers import workers


@pytest.fixture(scope="module")
def cluster():
    with workers(8, "-t", 1) as started:
        yield started


@pytest.mark.parametrize("name", ["llama-q4_k_m", "gpt-oss-f16", "gemma3-f16", "qwen35moe-odd-f32"])
def test_three_pairs_agree_with_the_oracle(cluster, name):
    assert_agrees(name, *over(cluster, [2, 3, 1, 1, 2, 2]), "--group-size", 2)
