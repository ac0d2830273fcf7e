"""What a cluster gains over one node, beside what `shoal plan` predicts for it."""

import json
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import harmonic_mean, median
from typing import Any

import compare_drafts
from lan.network import SMALL_BURST, USUAL_BURST, Word
from lan.rig import NO_DRAFTS, pace_factor

from .completions import answer_speed, prompt_speed, random_prompt, timings
from .setting import Cut, Row, Setting, ratios, summary

ANSWERING = Cut("qwen2.5-7b", "q5_k_m", 4)
READING = Cut("qwen2.5-1.5b", "q4_k_m", 28)  # whole, since fewer would divide differently
N_ANSWER, N_PACED_ANSWER, N_DRAFTED_ANSWER, N_PROMPT = 24, 16, 128, 2048
N_PACED_BASELINE = 8  # one core without drafts is slow and steady, and this only flatters it
# A shared host has slow spells of seconds, so a round of short answers goes to and fro.
N_TURNS, N_PACED_TURNS = 4, 2
CONTEXT: list[Word] = ["-c", 4096]
HITS: list[Word] = ["--suppose-hits", "0.86"]  # of the usual draft model, in code

Run = Callable[[int], float]  # from a server's port to its tokens a second


def answering(n_tokens: int) -> Run:
    return lambda port: answer_speed(timings(port, random_prompt(1), n_tokens))


def reading(n_tokens: int) -> Run:
    return lambda port: prompt_speed(timings(port, random_prompt(n_tokens), 1))


def coding(n_tokens: int) -> Run:
    prompts = json.loads(compare_drafts.PROMPTS.read_text())["code"]
    answer = partial(compare_drafts.answer, n_tokens=n_tokens, temperature=0, seed=0)
    return lambda port: compare_drafts.speed([answer(port, prompt=each) for each in prompts])


def layout(plan: Any) -> str:
    """As in "2 groups of 4"."""
    sizes = plan["groups"]
    if len(set(sizes)) > 1:
        return f"groups of {', '.join(map(str, sizes))}"
    if sizes[0] == 1:
        return f"{len(sizes)} stage{'s' * (len(sizes) > 1)}"
    return f"{len(sizes)} group{'s' * (len(sizes) > 1)} of {sizes[0]}"


@dataclass(frozen=True)
class Gain:
    measure: str
    model: Path
    n_workers: int
    factor: int
    choices: list[list[Word]]  # of flags; the one that is predicted to be fastest is measured
    test: str  # the key of its prediction
    run: Run
    baseline_run: Run
    warm_up: Run
    baseline_factor: int
    n_turns: int = 1
    burst: str = SMALL_BURST

    def speeds(self, setting: Setting, split: int, *singles: int) -> list[list[float]]:
        """Of each of those servers, in each round."""
        runs = {split: self.run} | dict.fromkeys(singles, self.baseline_run)
        found: dict[int, list[float]] = {port: [] for port in runs}
        self.warm_up(split)
        for port in singles:
            answering(2)(port)
        for port in setting.rounds(*list(runs) * self.n_turns):
            found[port].append(runs[port](port))
            who = "the cluster" if port == split else "one node"
            print(f"{self.measure}; {who}: {found[port][-1]:.1f} t/s", file=sys.stderr)
        firsts = range(0, setting.n_rounds * self.n_turns, self.n_turns)
        return [
            [harmonic_mean(turns[first : first + self.n_turns]) for first in firsts]
            for turns in found.values()
        ]

    def take(self, setting: Setting) -> list[Row]:
        rig, model, alone = setting.rig, self.model, [*NO_DRAFTS, *CONTEXT]
        with ExitStack() as stack:
            workers = rig.workers(self.n_workers, model, self.factor, self.burst)
            cluster = [*stack.enter_context(workers), *CONTEXT]
            plans = [
                (rig.plan(model, *cluster, *flags, *HITS, factor=self.factor), flags)
                for flags in self.choices
            ]
            plan, flags = max(plans, key=lambda each: each[0]["predicted"][self.test]["ts"])
            plan_alone = rig.plan(model, "-t", 1, *alone, factor=self.baseline_factor)
            servers = [
                rig.serve(model, *cluster, *flags, factor=self.factor),
                rig.serve(model, "-t", 1, *alone, factor=self.baseline_factor),
            ]
            if self.factor == 1:  # real nodes here share a memory bus, as one node's threads do
                servers.append(rig.serve(model, "-t", self.n_workers, *alone))
            ours, bases, *threaded = self.speeds(setting, *map(stack.enter_context, servers))
        figures = f"{median(ours):.1f} over {median(bases):.1f} t/s; {layout(plan)}"
        for speeds in threaded:
            figures += f"; one process on both cores gains {summary(ratios(speeds, bases))}"
        predicted = plan["predicted"][self.test]["ts"]
        gain = predicted / plan_alone["predicted"][self.test.removesuffix("_drafts")]["ts"]
        return [
            Row(
                self.measure,
                is_simulated=self.factor > 1,
                results=[summary(ratios(ours, bases))],
                figures=figures,
                prediction=f"{gain:.2f}; {predicted:.1f} t/s ({predicted / median(ours) - 1:+.0%})",
            )
        ]


def tensor_split(setting: Setting, measure: str, n_workers: int, is_paced: bool) -> list[Row]:
    factor = pace_factor(n_workers) if is_paced else 1
    return Gain(
        measure,
        setting.model(ANSWERING),
        n_workers,
        factor,
        choices=[["-sm", "tensor", *NO_DRAFTS]],
        test="tg128",
        run=answering(setting.length(N_PACED_ANSWER if is_paced else N_ANSWER)),
        baseline_run=answering(setting.length(N_PACED_BASELINE if is_paced else N_ANSWER)),
        warm_up=answering(setting.length(N_PACED_ANSWER)),
        baseline_factor=factor,
        n_turns=N_PACED_TURNS if is_paced else N_TURNS,
    ).take(setting)


def drafts(setting: Setting) -> list[Row]:
    model, draft = setting.trained
    return Gain(
        "eight nodes, the best plan with drafts, code prompts, over one node without",
        model,
        n_workers=8,
        factor=pace_factor(8),
        choices=[["-sm", "tensor", "--group-size", size, "-md", draft] for size in (1, 2, 4, 8)],
        test="tg128_drafts",
        run=coding(setting.length(N_DRAFTED_ANSWER)),
        baseline_run=answering(setting.length(N_PACED_BASELINE)),
        warm_up=answering(4),
        baseline_factor=pace_factor(8),
    ).take(setting)


def prompts(setting: Setting) -> list[Row]:
    """One node alone reads a prompt without a pause, so pacing it would only take longer."""
    run = reading(setting.length(N_PROMPT))
    return Gain(
        f"eight nodes, pp{setting.length(N_PROMPT)}, over one node",
        setting.model(READING),
        n_workers=8,
        factor=pace_factor(8),
        choices=[["-sm", "layer", *NO_DRAFTS]],
        test="pp2048",
        run=run,
        baseline_run=run,
        warm_up=reading(16),
        baseline_factor=1,
        burst=USUAL_BURST,
    ).take(setting)
