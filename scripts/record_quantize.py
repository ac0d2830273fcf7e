#!/usr/bin/env python3
"""Record llama-quantize's types and errors as a fixture. See docs/internals/testing.md.

scripts/record_quantize.py PATH/llama-quantize
"""

import argparse
import json
import tempfile
from pathlib import Path

import gguf
import make_model
import quantize_cases as cases
from tooling import ToolError, run_program


def quantise(program: Path, source: Path, request: str) -> Path:
    *flags, mix = request.split()
    output = source.with_name("output.gguf")
    run_program([program, "--allow-requantize", *flags, source, output, mix, "1"])
    return output


def record_types(program: Path, source: Path, case: cases.Case) -> dict[str, str]:
    make_model.write(cases.build(case), source)
    summaries = {}
    for request in case.requests:
        reader = gguf.GGUFReader(quantise(program, source, request))
        summaries[request] = cases.summarise({t.name: t.tensor_type.name for t in reader.tensors})
    return summaries


def record_errors(program: Path, source: Path, mix: str) -> dict[str, float]:
    exact = cases.distributions()
    make_model.write(cases.model_of(exact), source)
    rounded = cases.decoded(quantise(program, source, f"--pure {mix}"))
    return {name: float(f"{cases.rms(rounded[name] - exact[name]):.5g}") for name in exact}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, metavar="LLAMA_QUANTIZE")
    program = parser.parse_args().program
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "source.gguf"
        try:
            types = {name: record_types(program, source, c) for name, c in cases.CASES.items()}
            errors = {mix: record_errors(program, source, mix) for mix in cases.SEARCHED_TYPES}
        except ToolError as error:
            parser.exit(1, f"error: {error}\n")
    cases.FIXTURE.write_text(json.dumps({"types": types, "errors": errors}, indent=1) + "\n")


if __name__ == "__main__":
    main()
