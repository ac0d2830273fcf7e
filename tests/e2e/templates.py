"""Runs templates through our interpreter and through jinja2, set up as transformers sets it up."""

import functools
import json
import subprocess
import warnings
from datetime import datetime
from typing import ClassVar, NamedTuple

import jinja2.ext
import jinja2.sandbox
from programs import BUILD

NOW = 1_709_622_489  # a single-digit day in a leap year


class Failure(NamedTuple):
    message: str


def drive(jobs, *arguments):
    """The driver's answers to `jobs`, each a Failure or a dict of bytes."""
    lines = "".join(json.dumps(job, default=bytes.hex) + "\n" for job in jobs)
    driver = [BUILD / "tests" / "e2e" / "template_driver", *arguments]
    done = subprocess.run(driver, input=lines.encode(), capture_output=True, timeout=300)
    answers = [
        {key: bytes.fromhex(value) for key, value in json.loads(line).items()}
        for line in done.stdout.splitlines()
    ]
    assert (done.returncode, len(answers)) == (0, len(jobs)), (
        done.stderr,
        jobs[len(answers) :][:1],
    )
    return [Failure(a["error"].decode()) if "error" in a else a for a in answers]


def job(source, **variables):
    source = source.encode() if isinstance(source, str) else source
    return {"source": source, "user_variables": variables, "now": NOW}


def render_all(cases):
    """The text or the Failure of each (source, variables)."""
    answers = drive([job(source, **variables) for source, variables in cases])
    return [a if isinstance(a, Failure) else a["text"].decode() for a in answers]


def render(source, **variables):
    return render_all([(source, variables)])[0]


class Generation(jinja2.ext.Extension):
    tags: ClassVar = {"generation"}

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("unchanged"), [], [], body)

    def unchanged(self, caller):
        return caller()


def raise_exception(message):
    raise jinja2.TemplateError(message)


def tojson(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


JINJA2 = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
JINJA2.filters["tojson"] = tojson
JINJA2.globals["raise_exception"] = raise_exception
JINJA2.globals["strftime_now"] = datetime.fromtimestamp(NOW).strftime
compile_reference = functools.lru_cache(JINJA2.from_string)


def reference(source, variables):
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python's, about the code that jinja2 generates
            return compile_reference(source).render(variables)
    except Exception as problem:
        return Failure(str(problem))


def differences(cases):
    """(source, ours, jinja2's) of the cases where the two neither agree nor both fail."""
    results = zip(cases, render_all(cases), (reference(*case) for case in cases), strict=True)
    return [
        (case[0], ours, theirs)
        for case, ours, theirs in results
        if ours != theirs and not (isinstance(ours, Failure) and isinstance(theirs, Failure))
    ]
