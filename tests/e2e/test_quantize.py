"""`shoal quantize`, checked with the gguf package and against llama-quantize's recorded results."""

import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import gguf
import make_model
import numpy as np
import pytest
import quantize_cases as cases
from gguf import GGMLQuantizationType as Type
from models import model_file, tiny_model
from programs import SANITIZER, SHOAL, shoal
from quantize_cases import decoded, model_of, rms

RECORDED = json.loads(cases.FIXTURE.read_text())
PLAIN_TYPES = ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "F16", "BF16"]
LINE = re.compile(r"^\[ *\d+/\d+\] (\S+) +\w+ -> (\w+)(?:.* RMS error (\S+) \((.*)%\))?", re.M)
distributions = functools.cache(cases.distributions)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.gguf"


def quantize(source, output, *words):
    """Returns the log."""
    done = shoal("quantize", source, output, *words)
    assert done.stdout.decode() == f"{output}\n"
    return done.stderr


def small_model(arch="llama", mix="f16", **changes):
    return tiny_model(arch, mix, layers=1, vocab=384, **changes)


def matrices_file(**matrices):
    return model_file(model_of(matrices))


@pytest.mark.parametrize("name", cases.CASES)
def test_each_tensor_gets_the_type_that_llama_quantize_gives_it(name):
    source = model_file(cases.build(cases.CASES[name]))
    for request in cases.CASES[name].requests:
        table = shoal("quantize", "--dry-run", source, *request.split()).stdout.decode()
        types = {line[1]: line[2] for line in LINE.finditer(table)}
        assert cases.summarise(types) == RECORDED["types"][name][request], request


@pytest.mark.parametrize("mix", cases.SEARCHED_TYPES)
def test_errors_are_within_one_percent_of_llama_quantize_or_lower(output, mix):
    log = quantize(matrices_file(**distributions()), output, mix, "--pure")
    logged = {line[1]: (float(line[3]), float(line[4])) for line in LINE.finditer(log)}
    rounded = decoded(output)
    for name, exact in distributions().items():
        error = rms(rounded[name] - exact)
        assert error <= 1.01 * RECORDED["errors"][mix][name], name
        assert logged[f"{name}.weight"][0] == pytest.approx(error, rel=1e-3)
        assert logged[f"{name}.weight"][1] == pytest.approx(100 * error / rms(exact), abs=0.006)


@pytest.mark.parametrize("mix", PLAIN_TYPES)
def test_types_without_a_search_have_the_bytes_that_the_gguf_package_gives(output, mix):
    exact = {**distributions(), "ties": np.tile(np.float32([1, -1, 0.5, 0, -1, 1]), (2, 16))}
    log = quantize(matrices_file(**exact), output, mix, "--pure")
    logged = {line[1]: float(line[3]) for line in LINE.finditer(log)}
    for tensor, values in zip(gguf.GGUFReader(output).tensors, exact.values(), strict=True):
        expected = gguf.quantize(values, Type[mix])
        assert tensor.data.tobytes() == expected.tobytes(), tensor.name
        error = rms(gguf.dequantize(expected, Type[mix]) - values)
        assert logged[tensor.name] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("mix", [*cases.SEARCHED_TYPES, "Q4_0", "Q5_1", "Q8_0"])
def test_extreme_weights_stay_finite_and_near(output, mix):
    bell = distributions()["bell"][:2]
    lone = np.zeros_like(bell)
    lone[0, 5] = -3
    vanishing = {"zero": bell * 0, "denormal": bell * np.float32(1e-40), "tiny": bell * 1e-14}
    others = {"lone": lone, "constant": bell * 0 + 0.75, "huge": bell / abs(bell).max() * 65000}
    quantize(matrices_file(**vanishing, **others), output, mix, "--pure")
    rounded = decoded(output)
    for name, exact in vanishing.items():
        assert rms(rounded[name] - exact) <= rms(exact), name
    for name, exact in others.items():
        assert rms(rounded[name] - exact) < (0.35 if mix == "Q2_K" else 0.2) * rms(exact), name


@pytest.mark.parametrize("arch", ["qwen3", "gpt-oss", "phi3"])
def test_a_quantised_model_runs_and_answers_much_as_its_source(tmp_path, output, arch):
    def logits(model):
        shoal("-m", model, "-p", "w1 w2", "-n", 1, "-t", 1, "--logits-out", tmp_path / "out.npy")
        return np.load(tmp_path / "out.npy")[0]

    source = small_model(arch)
    assert "warning" not in quantize(source, output, "q5_k")
    assert np.corrcoef(logits(source), logits(output))[0, 1] > 0.99
    for before, after in zip(*(gguf.GGUFReader(f).tensors for f in (source, output)), strict=True):
        assert (before.name, list(before.shape)) == (after.name, list(after.shape))
        if before.tensor_type == Type.F32:
            assert before.data.tobytes() == after.data.tobytes()


def test_the_bytes_depend_on_neither_threads_nor_parts_nor_the_types_spelling(output):
    def result(source, *words):
        quantize(source, output, *words)
        return output.read_bytes()

    expected = result(small_model(), "Q3_K_M", 1)
    assert result(small_model(), "q3_k", "-t", 3, "--allow-requantize") == expected
    assert result(max(small_model(parts=3).parent.iterdir()), 12) == expected


def test_metadata_is_kept_but_for_the_keys_that_describe_the_file(output):
    def metadata(path):
        fields = gguf.GGUFReader(path).fields
        return {k: (f.types, f.contents()) for k, f in fields.items() if not k.startswith("GGUF.")}

    source = small_model(parts=2, metadata={"x.big": np.uint64(2**63), "x.words": ["", "é\0"]})
    quantize(source, output, "Q4_K_S")
    kept = {key: value for key, value in metadata(source).items() if not key.startswith("split.")}
    u32 = [gguf.GGUFValueType.UINT32]
    changed = {"general.file_type": (u32, 14), "general.quantization_version": (u32, 2)}
    assert metadata(output) == kept | changed


def test_another_alignment_odd_rows_and_integers_survive(tmp_path, output):
    odd, ids = distributions()["bell"][:3, :37].copy(), np.arange(15, dtype="i4").reshape(3, 5)
    writer = gguf.GGUFWriter(tmp_path / "in.gguf", "unknown")
    writer.add_custom_alignment(256)
    writer.add_tensor("ids", ids)
    writer.add_tensor("output.weight", odd)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert "1 tensor will get a larger type" in quantize(tmp_path / "in.gguf", output, "Q4_K_M")
    found = [tensor.data.tobytes() for tensor in gguf.GGUFReader(output).tensors]
    assert found == [ids.tobytes(), odd.astype("f2").tobytes()]


def test_a_quantised_source_gets_a_warning(tmp_path, output):
    source = small_model(mix="q8_0")
    assert "warning: the source is already quantised, so 9" in quantize(source, output, "Q6_K")
    exact = decoded(source)
    for name, values in decoded(output).items():
        assert rms(values - exact[name]) <= 0.03 * rms(exact[name])
    assert "already quantised to Q6_K" in quantize(output, tmp_path / "again.gguf", "Q6_K")
    assert (tmp_path / "again.gguf").read_bytes() == output.read_bytes()


def test_mxfp4_experts_can_be_kept(output):
    model = make_model.design("tiny-gpt-oss", "f16", layers=1, vocab=384)
    experts = [name for name in model.tensors if name.endswith("_exps.weight")]
    model.tensors |= {name: replace(model.tensors[name], type=Type.MXFP4) for name in experts}
    assert "MXFP4_MOE keeps" in quantize(model_file(model), output, "Q4_0")
    assert "warning" not in quantize(model_file(model), output, "MXFP4_MOE")
    found = {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(output).tensors}
    for name in experts:
        assert found[name] == make_model.tensor_data(1, name, model.tensors[name]).tobytes()


def assert_refused(source, output, message, mix="Q4_K_M", prefix=()):
    """An earlier output must survive, and nothing may be left beside it."""
    output.write_bytes(b"GGUF from before")
    done = shoal("quantize", source, output, mix, status=1, prefix=prefix)
    assert message in done.stderr
    assert done.stdout == b""
    assert output.read_bytes() == b"GGUF from before"
    assert list(output.parent.iterdir()) == [output]


@pytest.mark.parametrize(
    ("value", "rows", "message"),
    [
        (np.nan, 67, "bad.weight holds NaN or infinity"),
        (-np.inf, 67, "bad.weight holds NaN or infinity"),
        (np.nan, 1, "bad.weight holds NaN or infinity"),
        (3e38, 67, "bad.weight holds values too large for Q4_K"),
    ],
)
def test_a_weight_that_would_not_survive_is_refused(output, value, rows, message):
    bad = distributions()["bell"][:rows].copy()
    bad[-1, -1] = value
    assert_refused(matrices_file(good=distributions()["even"], bad=bad), output, message)


def test_a_source_that_cannot_be_read_is_refused(output):
    unreadable = {"output.weight": make_model.Tensor((384, 256), Type.TQ2_0)}
    assert_refused(small_model(tensors=unreadable), output, "output.weight has the type TQ2_0")
    assert_refused(matrices_file(), output, "the file has no tensors")
    assert_refused(output.with_name("absent.gguf"), output, "absent.gguf: No such file")


def test_a_failed_write_leaves_no_file(output):
    limited = ["sh", "-c", 'ulimit -f 500; exec "$@"', "sh"]
    assert_refused(small_model(), output, "out.gguf: File too large", "Q8_0", limited)


def test_the_input_is_never_overwritten(tmp_path):
    folder = shutil.copytree(small_model(parts=3).parent, tmp_path / "parts")
    parts, whole = sorted(folder.iterdir()), shutil.copy(small_model(), folder / "whole.gguf")
    (folder / "symbolic").symlink_to(whole)
    os.link(parts[2], folder / "hard")
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for source, target in [
        (whole, folder / "../parts/whole.gguf"),
        (whole, folder / "symbolic"),
        (folder / "symbolic", whole),
        (parts[1], parts[0]),
        (parts[0], folder / "hard"),
    ]:
        done = shoal("quantize", source, target, "Q8_0", status=1)
        assert "the input, so it will not be overwritten" in done.stderr
    assert {file: file.read_bytes() for file in folder.iterdir()} == before


@pytest.mark.parametrize("mix", ["f16", "q8_0"])
def test_swapped_names_do_not_cost_the_original(tmp_path, output, mix):
    original = shutil.copy(small_model(mix=mix), tmp_path / "original.gguf")
    quantize(original, output, "Q4_K_M")
    done = shoal("quantize", output, original, "Q4_K_M", status=1)
    assert "could not be made again and will not be overwritten" in done.stderr
    assert original.read_bytes() == small_model(mix=mix).read_bytes()
    for _ in range(2):
        quantize(output, tmp_path / "widened.gguf", "F16")


@pytest.fixture(scope="module")
def many_tensors():
    """More lines of log than a pipe holds, so the program cannot finish until they are read."""
    return matrices_file(**{f"{index:040}": np.ones((2, 32)) for index in range(1500)})


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_no_file(many_tensors, output, ending):
    command = [SHOAL, "quantize", many_tensors, output, "Q8_0", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        assert process.stderr.readline().startswith(b"quantising")
        if ending == signal.SIGKILL and list(output.parent.iterdir()):
            process.kill()
            pytest.skip("this file system has no unnamed files")
        process.send_signal(ending)
        process.communicate(timeout=30)
    assert process.returncode == (-ending if ending == signal.SIGKILL else 130)
    assert not list(output.parent.iterdir())


def test_a_slip_in_the_arguments_loses_nothing(output):
    source = matrices_file(**distributions())
    assert "give the input, the output" in shoal("quantize", source, "Q4_K_M", 8, status=2).stderr
    assert b"Q4_K_M: " in shoal("quantize", "--dry-run", source, "Q4_K_M", 8).stdout
    output.write_text("notes")
    assert "not a GGUF file" in shoal("quantize", source, output, "Q8_0", status=1).stderr
    assert output.read_text() == "notes"


def test_a_terminal_gets_a_progress_bar(output):
    screen, terminal = os.openpty()
    command = [SHOAL, "quantize", matrices_file(**distributions()), output, "Q8_0"]
    with open(screen, "rb", buffering=0) as reader, open(terminal, "wb") as writer:
        environment = {**os.environ, "TERM": "xterm"}
        subprocess.run(command, stderr=writer, env=environment, timeout=60, check=True)
        assert re.search(rb"quantising \[[= ]+\] +\d+%", reader.read(4096))


@pytest.mark.skipif(bool(SANITIZER), reason="a sanitizer takes memory of its own")
def test_memory_does_not_grow_with_a_tensor(tmp_path, output):
    model = model_of({})
    model.tensors["output.weight"] = make_model.Tensor((1 << 13, 1 << 12))
    make_model.write(model, tmp_path / "in.gguf")
    # A child's peak starts from its parent's size, so the parent has to be small.
    peak = (
        "import os, sys; print(os.wait4(os.spawnv(1, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    )
    words = ["quantize", tmp_path / "in.gguf", output, "Q4_0", "--pure", "-t", 2]
    peak_kib = shoal(*words, prefix=[sys.executable, "-c", peak]).stdout.split()[-1]
    assert output.exists()
    assert 1024 * int(peak_kib) < model.tensors["output.weight"].n_bytes / 2


@pytest.mark.parametrize(("name", "cause"), [("", "is empty"), ("x" * 256, "too long")])
def test_an_impossible_name_is_refused_before_the_work(name, cause):
    log = shoal("quantize", small_model(), name, "Q8_0", status=1).stderr
    assert cause in log
    assert not LINE.search(log)


def test_the_longest_name_can_be_written(tmp_path):
    output = tmp_path / ("x" * os.pathconf(tmp_path, "PC_NAME_MAX"))
    quantize(small_model(), output, "Q8_0")
    assert list(tmp_path.iterdir()) == [output]


def test_a_pipe_is_refused_as_the_output():
    done = shoal("quantize", small_model(), "/dev/stdout", "Q8_0", status=1)
    assert "it is a pipe or a device; name a file" in done.stderr


def test_a_replaced_output_keeps_its_links_and_its_mode(tmp_path, output):
    link = tmp_path / "link"
    link.symlink_to(output.name)
    quantize(small_model(), link, "Q8_0")
    size = output.stat().st_size
    output.chmod(0o600)
    quantize(small_model(), link, "Q4_0")
    assert link.is_symlink()
    assert output.stat().st_size < size
    assert output.stat().st_mode & 0o777 == 0o600


def test_a_dry_run_refuses_a_stray_word():
    done = shoal("quantize", "--dry-run", small_model(), "Q4_K_M", "bogus", status=2)
    assert '"bogus" is not a whole number' in done.stderr


def test_the_cap_on_kernels_is_heeded(output):
    done = shoal("quantize", small_model(), output, "Q8_0", status=1, env={"SHOAL_ISA": "mmx"})
    assert "SHOAL_ISA" in done.stderr


def test_widening_to_f32_warns_of_no_second_error(output):
    assert "warning" not in quantize(small_model(mix="q8_0"), output, "F32")
