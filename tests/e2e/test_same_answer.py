"""How a run is divided, among nodes, threads or batches, never changes a bit of its logits."""

import functools

import pytest
from logits import answer, assert_identical
from models import model_file
from oracle_cases import (
    ARCHITECTURES,
    HYBRIDS,
    LONE_MIXES,
    ODD_HEADS,
    ODD_ROWS,
    OTHER_SHAPES,
    QKV,
    Case,
    build,
)
from programs import shoal
from record_oracle import seeded_prompt
from workers import Worker, rpc_list, workers

LAYERS = 6
EVERYTHING = [*range(LAYERS), "output"]
# With BOS and a space, the long prompt's one-token steps cross 256, where a page and a span end.
LONG, SHORT = seeded_prompt(0, 251), seeded_prompt(1, 70)
N_TOKENS = 8


def model(arch, mix, shape=(), **options):
    return Case(arch, mix, {"layers": LAYERS, **dict(shape)}, **options)


UNQUANTISED_MIXES = ("f32", "f16", "bf16")
QUANTISED = {
    **{arch: model(arch, "q4_k_m") for arch in ARCHITECTURES + OTHER_SHAPES + HYBRIDS},
    **{mix: model("llama", mix) for mix in LONE_MIXES if mix not in UNQUANTISED_MIXES},
    "mixed": model("qwen3moe", "q4_k", mixed_types=True),
    "odd-rows": model("qwen2", "q5_k_m", {**ODD_ROWS, "vocab": 503}),
    "odd-heads": model(
        "qwen3next", "q4_k_m", ODD_HEADS, fused_experts=True, fused_delta_inputs=True
    ),
    "fused": model("qwen3", "q4_k_m", fused_qkv=True, biases=("attn_qkv",)),
    "biases": model(
        "llama", "q8_0", biases=(*QKV, "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    ),
    "yarn": model("llama", "q4_0", keys={"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0}),
}
del QUANTISED["q4_k_m"]  # the same as "llama"
UNQUANTISED = {
    "f32": model("qwen2", "f32"),
    "f16": model("llama", "f16", {"width": 200, "ffn": 333, "vocab": 499}),
    "bf16": model("qwen3", "bf16"),
}


@functools.cache
def path(name):
    return model_file(build((QUANTISED | UNQUANTISED)[name]))


@functools.cache
def alone(name, prompt, *flags):
    return answer(path(name), prompt, N_TOKENS, "-t", 1, *flags)


def assert_same(name, *flags, prompt=SHORT, both=(), env=None):
    """Compares with one local thread, which is also given `both`. Returns what each node held."""
    actual = answer(path(name), prompt, N_TOKENS, *both, *flags, env=env)
    assert_identical(actual, alone(name, prompt, *both))
    assert [part for held in actual.plan.values() for part in held] == EVERYTHING, actual.log
    return actual.plan


def assert_same_over(cluster, name, *flags, **options):
    plan = assert_same(name, "--rpc", rpc_list(cluster), *flags, **options)
    assert list(plan) == [worker.address for worker in cluster]


@pytest.fixture(scope="module")
def cluster():
    with Worker("-t", 1) as first, Worker("-t", 2) as second, Worker("-t", 3) as third:
        yield [first, second, third]


@pytest.fixture(scope="module")
def keyed(tmp_path_factory):
    """Three workers, and the flags that let a master use them."""
    keys = tmp_path_factory.mktemp("keys")
    shoal("keygen", keys)
    with workers(3, "-t", 1, "--key", keys / "worker.key") as started:
        yield started, ("--key", keys / "master.key")


def test_the_comparison_sees_one_changed_token():
    with pytest.raises(AssertionError):
        assert_identical(alone("llama", "z" + LONG[1:]), alone("llama", LONG))


@pytest.mark.parametrize("n_workers", [1, 2, 3])
@pytest.mark.parametrize("name", [*ARCHITECTURES, "qwen35moe"])
def test_any_number_of_workers(cluster, name, n_workers):
    assert_same_over(cluster[:n_workers], name, prompt=LONG)


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_with_a_key(keyed, n_workers):
    cluster, key = keyed
    assert_same_over(cluster[:n_workers], "llama", *key, prompt=LONG)


@pytest.mark.parametrize("name", QUANTISED)
def test_every_type_over_workers_in_other_batches(cluster, name):
    assert_same_over(cluster, name, "-ub", 13)


@pytest.mark.parametrize("place", [0, 1, 2])
def test_the_master_as_a_node(cluster, place):
    nodes = [worker.address for worker in cluster[:2]]
    nodes.insert(place, "local")
    assert list(assert_same("qwen3", "--rpc", ",".join(nodes), "-ts", "1,1,1")) == nodes


@pytest.mark.parametrize(
    ("shares", "counts"), [("1,1,5", [1, 1, 5]), ("50,10,10", [5, 1, 1]), ("3,0,4", [3, 0, 4])]
)
def test_shares_by_hand(cluster, shares, counts):
    plan = assert_same("qwen2", "--rpc", rpc_list(cluster), "-ts", shares)
    assert [len(plan.get(worker.address, [])) for worker in cluster] == counts


@pytest.mark.parametrize("n_first", range(1, LAYERS + 1))
def test_a_cut_after_any_layer_of_a_hybrid(cluster, n_first):
    shares = f"{n_first},{len(EVERYTHING) - n_first}"
    plan = assert_same("qwen35moe", "--rpc", rpc_list(cluster[:2]), "-ts", shares)
    assert plan[cluster[0].address] == EVERYTHING[:n_first]


@pytest.mark.parametrize("n_offloaded", [0, 1, 2, LAYERS, LAYERS + 1, 99])
def test_some_layers_kept_on_the_master(cluster, n_offloaded):
    plan = assert_same("ernie4_5", "--rpc", rpc_list(cluster[:2]), "-ngl", n_offloaded)
    assert len(plan.get("local", [])) == max(len(EVERYTHING) - n_offloaded, 0)


@pytest.mark.parametrize("n_threads", [2, 3, 7])
@pytest.mark.parametrize("name", ["llama", "odd-rows", "gpt-oss", "qwen35moe"])
def test_any_thread_count(name, n_threads):
    assert_same(name, "-t", n_threads, prompt=LONG)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 5, 8, 31, 64, 65, 252])
@pytest.mark.parametrize("name", ["qwen3", "odd-rows", "gpt-oss", "qwen35moe"])
def test_any_batch_size(name, n_rows):
    assert_same(name, "-t", 1, "-ub", n_rows, prompt=LONG)


@pytest.mark.parametrize("name", QUANTISED)
def test_every_type_token_by_token(name):
    assert_same(name, "-t", 1, "-b", 1)


@pytest.mark.parametrize("cache", ["f16", "f32", "q8_0", "q4_0"])
def test_a_prompt_of_several_spans(cluster, cache):
    options = {"prompt": seeded_prompt(2, 1019), "both": ("-ctk", cache, "-ctv", cache)}
    assert_same_over(cluster, "llama", "-ub", 100, **options)


def test_more_rows_for_one_expert_than_a_tile_takes():
    assert_same("mixtral", "-t", 2, "-ub", 2048, prompt=seeded_prompt(2, 1500))


@pytest.mark.parametrize("context", [len(LONG) + 2 + N_TOKENS, 1000])
def test_any_context_size(context):
    assert_same("llama", "-t", 1, "-c", context, prompt=LONG)


@pytest.mark.parametrize("micro_batch", [1, 48, 512])
@pytest.mark.parametrize("name", UNQUANTISED)
def test_unquantised_models_at_equal_micro_batches(cluster, keyed, name, micro_batch):
    options = {"prompt": LONG if micro_batch > 1 else SHORT, "both": ("-ub", micro_batch)}
    assert_same(name, "-t", 3, **options)
    assert_same_over(cluster[1:2], name, **options)
    options["both"] = ("-ub", min(micro_batch, 48))  # a pipeline cuts this prompt into 48s
    assert_same_over(cluster, name, "-ub", micro_batch, **options)
    assert_same_over(keyed[0][:2], name, *keyed[1], "-ub", micro_batch, **options)


@pytest.mark.parametrize("name", QUANTISED)
def test_scalar_kernels_equal_the_default_ones(name):
    assert_same(name, "-t", 1, env={"SHOAL_ISA": "scalar"})


@pytest.mark.parametrize("isa", ["scalar", "avx2", "avxvnni"])
@pytest.mark.parametrize("cache", ["f16", "q8_0", "q4_0"])
def test_every_instruction_set_attends_alike(isa, cache):
    assert_same("qwen2", "-t", 1, prompt=LONG, both=("-ctk", cache), env={"SHOAL_ISA": isa})


@pytest.mark.parametrize("isa", ["avx2", "avxvnni"])
def test_every_instruction_set_runs_delta_nets_alike(isa):
    assert_same("odd-heads", "-t", 1, env={"SHOAL_ISA": isa})


def test_eight_workers():
    path = model_file(build(Case("qwen2", "q4_k_m", {"layers": 9})))
    with workers(8, "-t", 1) as cluster:
        actual = answer(path, LONG, N_TOKENS, "--rpc", rpc_list(cluster))
    assert len(actual.plan) == 8
    assert_identical(actual, answer(path, LONG, N_TOKENS, "-t", 1))


def test_a_scalar_worker_among_others(cluster):
    with Worker("-t", 1, env={"SHOAL_ISA": "scalar"}) as scalar:
        assert_same_over([cluster[0], scalar, cluster[1]], "qwen2", prompt=LONG)


@pytest.mark.parametrize(
    "sampling",
    [
        "--temp 0",
        "--temp 0.8",
        "--temp 2 --top-k 3 --top-p 1 --min-p 0",
        "--temp 1 --top-k 0 --top-p 0.5",
        "--temp 1 --top-k 500 --top-p 1 --min-p 0",
        "--temp 0 --repeat-penalty 3 --repeat-last-n -1",
        "--temp 1 --top-k 5 --repeat-penalty 1.3 --frequency-penalty 0.5",
        "--temp 1 --top-k 5 --presence-penalty -2",  # lifts tokens from outside the top k
    ],
)
def test_sampling_from_the_top_logits_gives_the_text_of_all(cluster, tmp_path, sampling):
    def text(seed, *flags):
        run = ("-m", path("llama"), "-p", SHORT, "-n", 48, "--ignore-eos", "-t", 1, "-s", seed)
        return shoal("run", *run, *sampling.split(), *flags).stdout

    from_all = text(7, "--logits-out", tmp_path / "logits.npy")
    assert text(7) == from_all
    assert text(7, "--rpc", rpc_list(cluster[:2])) == from_all
    is_greedy = sampling.split()[1] == "0"
    assert (text(8) == from_all) == is_greedy
