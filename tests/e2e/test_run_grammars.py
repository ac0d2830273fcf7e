"""`shoal run` with a grammar, a schema or a stop. tests/unit/test_gbnf.c has the notation."""

import json
import re

import pytest
from programs import shoal
from scripted import (
    ENDLESS,
    TEMPLATE,
    TOKENS,
    ask,
    chat_model,
    leave,
    on_terminal,
    scripted_model,
)

DATE = 'root ::= digit{4} "年" ("0" [1-9] | "1" [0-2]) "月"  # a month\ndigit ::= [0-9]\n'
DATE_PATTERN = r"\d{4}年(0[1-9]|1[0-2])月"
SCHEMA = {
    "properties": {"size": {"enum": ["S", "M"]}, "n": {"type": "integer", "minimum": 1}},
    "required": ["size", "n"],
}


def run(*flags, model=None, **options):
    return shoal(
        "run", "-m", model or chat_model(), "-t", 1, "-p", "Hi", "-s", 1, *flags, **options
    )


@pytest.mark.parametrize("flags", [[], ["-no-cnv"], ["--ignore-eos"]])
def test_an_answer_matches_its_grammar(flags):
    assert re.fullmatch(DATE_PATTERN, run("--grammar", DATE, *flags).stdout.decode())


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_work_as_windows_saves_them(tmp_path, encoding):
    (tmp_path / "gbnf").write_text(DATE, encoding, newline="\r\n")
    assert run("--grammar-file", tmp_path / "gbnf").stdout == run("--grammar", DATE).stdout
    (tmp_path / "json").write_text(json.dumps(SCHEMA, indent=1), encoding, newline="\r\n")
    answer = json.loads(run("-jf", tmp_path / "json").stdout)
    assert answer["size"] in ("S", "M")
    assert answer["n"] >= 1


def test_each_answer_of_a_chat_is_held_to_the_grammar():
    with on_terminal("-m", chat_model(), "-t", 1, "--grammar", DATE) as child:
        for message in ("one", "two", "/regen"):
            ask(child, message)
            assert re.search(DATE_PATTERN + "\r\n", child.before)
        leave(child)


def test_a_grammar_names_tokens_by_their_ids():
    gbnf = f"root ::= <[{TOKENS.index('▁w400')}]> [.]"
    assert run("--grammar", gbnf).stdout == b" w400."


def test_a_schema_closes_the_thinking_that_a_template_opens():
    def n_prompt(*flags):
        model = chat_model(TEMPLATE + "<think>{# </think> #}")
        return int(re.search(r"prompt: (\d+)", run("-n", 1, *flags, model=model).stderr)[1])

    assert n_prompt("-j", "{}") >= n_prompt("--grammar", DATE) + len("</think>")


def test_what_falls_short_of_the_form_is_reported():
    cut = run("-j", "{}", "-n", 1)
    assert cut.stdout == b"{"
    assert "stops short of its grammar or schema" in cut.stderr
    lax = run("-j", '{"type": "boolean", "not": {"const": true}}')
    assert re.search(r'warning: -j: the keyword "not" .*cannot be enforced', lax.stderr)
    bans = [f"--logit-bias={TOKENS.index(token)}-inf" for token in ("a", "<0x61>")]
    assert "a token that is banned" in run("--grammar", 'root ::= "a"', *bans, status=1).stderr
    endless = run("--grammar", 'root ::= ("a"?){999999999}', status=1)
    assert "too many ways open" in endless.stderr


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--grammar", DATE + "x ::= y"], 1, '--grammar: line 3, column 7: the rule "y" is not'),
        (["--grammar", "root ::= <|bot|>"], 1, "<|bot|> is not a token that this model's answers"),
        (["--grammar-file", "absent.gbnf"], 1, "cannot read absent.gbnf"),
        (["-j", "{type: 1}"], 1, "-j: line 1, column 5: the schema is not JSON"),
        (["-j", "false"], 1, "-j: no answer can satisfy it"),
        (["-j", "{}", "--grammar", DATE], 2, "use one of them"),
    ],
)
def test_a_wrong_form_is_refused_before_the_model_loads(flags, status, cause):
    log = run(*flags, status=status).stderr
    assert cause in log
    assert "loaded in" not in log


def test_a_reverse_prompt_ends_the_answer_with_it():
    model = scripted_model(*ENDLESS)
    assert run("-r", "", "-r", "c", "-r", r"b\x61b", "-n", 9, model=model).stdout == b"abab"
