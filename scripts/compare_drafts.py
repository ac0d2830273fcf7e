"""Measure what drafts gain, and print a Markdown table.

    scripts/compare-drafts model.gguf small.gguf --llama PATH/llama-server
    scripts/compare-drafts model.gguf small.gguf --rows node,paced-4 --rounds 3

Each figure is a server's speed over that of one such node without drafts, which answers the same
prompts in turn with it. The prompts are in draft_prompts.json, beside this script.

The paced rows are simulated. Each node, and the draft model, does its real work on one thread and
then sleeps, so that it seems some times slower and all of them fit on this machine's cores. Their
links are slowed alike. `--rows two-workers,paced-2` shows how near that comes to real nodes.
"""

import argparse
import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from lan.network import Word
from lan.rig import NO_DRAFTS, Rig, pace_factor
from servers import ask, started
from tooling import BUILD, ToolError, choose, markdown_table, positive

PROMPTS = Path(__file__).with_name("draft_prompts.json")
N_CLIENTS, CONTEXT = 8, 8192
# One core without drafts is slow and steady, and a short answer only flatters it.
ONE_CORE_BASELINE_TOKENS, PACED_BASELINE_TOKENS = 32, 10


@dataclass
class Comparison:
    """Running servers, by their ports."""

    baseline: int
    rows: dict[str, int]
    n_clients: int = 1
    baseline_tokens: int = sys.maxsize
    is_peer: bool = False  # it has texts of its own, and takes only the first temperature


class Setups:
    def __init__(self, args: argparse.Namespace, stack: ExitStack) -> None:
        self.args = args
        self.rig = Rig(stack, args.build)
        self.draft: list[Word] = ["-md", args.draft]

    def serve(self, stack: ExitStack, *flags: Word, factor: int = 1) -> int:
        server = self.rig.serve(self.args.model, "-c", CONTEXT, *flags, factor=factor)
        return stack.enter_context(server)

    def one_node(self, stack: ExitStack) -> Comparison:
        rows = {
            "one node, default settings": self.serve(stack),
            "one node, with the draft model": self.serve(stack, *self.draft),
        }
        return Comparison(self.serve(stack, *NO_DRAFTS), rows)

    def llama(self, stack: ExitStack) -> Comparison:
        words = [self.args.llama, "-m", self.args.model, "-c", CONTEXT, "-ngl", 0, "--spec-type"]
        plain, lookup, drafted = (
            stack.enter_context(started([*words, *flags]))
            for flags in (["none"], ["ngram-simple"], ["draft-simple", *self.draft])
        )
        name = "llama.cpp over itself, with"
        rows = {f"{name} lookup": lookup, f"{name} the draft model": drafted}
        return Comparison(plain, rows, is_peer=True)

    def split(self, stack: ExitStack, name: str, n_workers: int, factor: int) -> Comparison:
        cluster = stack.enter_context(self.rig.workers(n_workers, self.args.model, factor))
        shares = ",".join("1" * n_workers)
        split = self.serve(stack, *cluster, "-ts", shares, *self.draft, factor=factor)
        baseline = self.serve(stack, "-t", 1, *NO_DRAFTS, factor=factor)
        n_tokens = ONE_CORE_BASELINE_TOKENS if factor == 1 else PACED_BASELINE_TOKENS
        return Comparison(baseline, {name: split}, baseline_tokens=n_tokens)

    def two_workers(self, stack: ExitStack) -> Comparison:
        return self.split(stack, "two 1-core workers at 1 Gbit, layer split", 2, factor=1)

    def paced(self, stack: ExitStack, n_nodes: int) -> Comparison:
        return self.split(stack, f"{n_nodes} paced nodes, simulated", n_nodes, pace_factor(n_nodes))

    def clients(self, stack: ExitStack) -> Comparison:
        rows = {f"{N_CLIENTS} clients at once, default settings": self.serve(stack)}
        return Comparison(self.serve(stack, *NO_DRAFTS), rows, N_CLIENTS)


SETUPS: dict[str, Callable[[Setups, ExitStack], Comparison]] = {
    "node": Setups.one_node,
    "llama": Setups.llama,
    "two-workers": Setups.two_workers,
    **{f"paced-{n}": partial(Setups.paced, n_nodes=n) for n in (2, 4, 8)},
    "clients": Setups.clients,
}


@dataclass
class Answer:
    text: str
    n_steps: int  # the first token comes with the prompt
    seconds: float


def answer(port: int, n_tokens: int, temperature: float, seed: int, prompt: str) -> Answer:
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": n_tokens}
    reply = ask(port, "/v1/chat/completions", body | {"temperature": temperature, "seed": seed})
    timings = reply["timings"]
    text = reply["choices"][0]["message"]["content"] or ""
    return Answer(text, timings["predicted_n"] - 1, timings["predicted_ms"] / 1e3)


def answer_at_once(port: int, n_tokens: int, heat: float, prompts: dict[int, str]) -> list[Answer]:
    """The keys are the seeds."""
    with ThreadPoolExecutor(len(prompts)) as pool:
        return list(pool.map(partial(answer, port, n_tokens, heat), prompts, prompts.values()))


def speed(answers: list[Answer]) -> float:
    if not any(each.n_steps for each in answers):
        raise ToolError("no answer of a group has more than one token")
    return sum(each.n_steps for each in answers) / sum(each.seconds for each in answers)


def compare_group(
    setup: Comparison, prompts: list[str], n_tokens: int, heat: float, whole: list[str]
) -> Iterator[tuple[str, float, int]]:
    """Each row's ratio, and how many of its texts differ from the baseline's.

    `whole` keeps the texts of a baseline that gave them in full, for one that only begins them.
    """
    answers: dict[int, list[Answer]] = defaultdict(list)
    n_plain = min(n_tokens, setup.baseline_tokens)
    for first in range(0, len(prompts), setup.n_clients):
        wave = {
            seed: prompts[seed % len(prompts)] for seed in range(first, first + setup.n_clients)
        }
        for port in (setup.baseline, *setup.rows.values()):
            if setup.n_clients > 1:  # so that nobody's prompt is in another's time
                answer_at_once(port, 1, heat, wave)
            most = n_plain if port == setup.baseline else n_tokens
            answers[port] += answer_at_once(port, most, heat, wave)
    plain = answers[setup.baseline]
    if n_plain == n_tokens:
        whole[:] = [each.text for each in plain]
    for name, port in setup.rows.items():
        n_changed = sum(
            own.text != whole[i]
            if whole
            else not own.text.startswith(plain[i].text.rstrip("\ufffd"))
            for i, own in enumerate(answers[port])
        )
        yield name, speed(answers[port]) / speed(plain), n_changed


def compare(args: argparse.Namespace, stack: ExitStack) -> str:
    groups: dict[str, list[str]] = json.loads(args.prompts.read_text())
    cells = [(heat, group) for heat in args.temperatures for group in groups]
    ratios: dict[str, dict[tuple[float, str], list[float]]] = defaultdict(lambda: defaultdict(list))
    changed: dict[str, int] = defaultdict(int)
    texts: dict[tuple[float, str], list[str]] = defaultdict(list)
    setups = Setups(args, stack)
    for start in (start for name, start in SETUPS.items() if name in args.rows):
        with ExitStack() as running:
            setup = start(setups, running)
            for heat, group in (cells[: len(groups)] if setup.is_peer else cells) * args.rounds:
                whole = [] if setup.is_peer else texts[heat, group]
                for name, ratio, count in compare_group(
                    setup, groups[group], args.tokens, heat, whole
                ):
                    print(f"{name}; {group} at {heat:g}: {ratio:.2f}", file=sys.stderr)
                    ratios[name][heat, group].append(ratio)
                    changed[name] += count
    head = ["set-up", *(f"{group} at {heat:g}" for heat, group in cells), "changed texts"]
    lines = [
        [
            name,
            *(f"{statistics.median(row[c]):.2f}" if row[c] else "" for c in cells),
            str(changed[name]),
        ]
        for name, row in ratios.items()
    ]
    return markdown_table(head, lines)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "scripts/compare-drafts",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add, names = parser.add_argument, list(SETUPS)
    add("model", type=Path)
    add("draft", type=Path, help="its draft model")
    add("--prompts", type=Path, metavar="FILE", default=PROMPTS, help="as `shoal bench` takes them")
    add("--llama", type=Path, metavar="PATH", help="llama-server")
    add("--rows", type=lambda text: choose(text, names), help=f"of {','.join(names)}")
    add("--rounds", type=positive, default=1, metavar="N", help="to take the median of; default: 1")
    add("--tokens", type=positive, default=128, metavar="N", help="in an answer; default: 128")
    add("--temperatures", type=float, nargs="+", default=[0, 0.8], help="default: 0 0.8")
    add("--build", type=Path, metavar="FOLDER", default=BUILD, help="Shoal's")
    return parser


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    args.build = args.build.resolve()
    args.rows = args.rows or set(SETUPS) - {"paced-2"} - (set() if args.llama else {"llama"})
    if "llama" in args.rows and not args.llama:
        parser.error("the llama rows need --llama")
    try:
        with ExitStack() as stack:
            print(compare(args, stack))
    except (ToolError, OSError, json.JSONDecodeError) as error:
        parser.exit(1, f"error: {error}\n")
    except KeyboardInterrupt:
        parser.exit(130)


if __name__ == "__main__":
    main()
