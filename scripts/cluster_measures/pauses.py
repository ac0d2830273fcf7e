"""What a long conversation waits for after a loss, a join and a restart, and what the store that
shortens those waits costs. Two real workers hold a layer split, and the second comes and goes."""

import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import count, pairwise
from statistics import median

from lan.network import GIGABIT, USUAL_BURST, Word, wait_until
from lan.rig import NO_DRAFTS
from servers import ask, request
from tooling import ToolError

from .completions import answer_speed, body, prompt_speed, random_prompt, timings
from .setting import Cut, Row, Setting, ratios, summary

# A prompt skips most of the last layer, so one layer and two are a fair split of it.
MODEL, SHARES = Cut("qwen2.5-7b", "q5_k_m", 3), "1,2"
N_CONVERSATION, N_ANSWER, N_TURN = 4000, 96, 8
N_AROUND_LOSS, N_MOST = 4, 4000  # tokens of an answer that is interrupted
LEAVER = 2


class Trial:
    def __init__(self, setting: Setting, stack: ExitStack) -> None:
        self.setting, self.stack, self.rig = setting, stack, setting.rig
        self.model = setting.model(MODEL)
        self.figures: dict[str, list[float]] = defaultdict(list)
        self.seeds = count()
        self.flags: list[Word] = [*self.rig.master_flags(2), *NO_DRAFTS, "-c", 8192]
        self.flags += [] if setting.is_whole else ["-ts", SHARES]
        self.rig.lan.shape(GIGABIT, USUAL_BURST)
        stack.enter_context(self.rig.worker(1, self.model))
        self.leaver = stack.enter_context(self.rig.worker(LEAVER, self.model))

    def note(self, name: str, value: float) -> None:
        print(f"{name}: {value:.4g}", file=sys.stderr)
        self.figures[name].append(value)

    def words(self, n_tokens: int) -> list[int]:
        return random_prompt(n_tokens, next(self.seeds))

    def converse(self, port: int, name: str) -> list[int]:
        timings(port, self.words(N_TURN), 2)  # to warm up
        prompt = self.words(self.setting.length(N_CONVERSATION))
        times = timings(port, prompt, self.setting.length(N_ANSWER))
        self.note(f"prompt t/s {name}", prompt_speed(times))
        self.note(f"answer t/s {name}", answer_speed(times))
        self.note(f"prompt s {name}", times["prompt_ms"] / 1e3)
        return prompt

    def pause_at_loss(self, port: int, prompt: list[int]) -> float:
        """Kills the second worker during an answer, and starts it again afterwards."""
        arrivals, n_after = [], 0
        with request(port, "/completion", body(prompt, N_MOST) | {"stream": True}) as reply:
            for line in (line for line in reply if line.startswith(b"data:")):
                if line.startswith(b'data: {"error"'):
                    raise ToolError(f"an answer did not outlast its worker: {line.decode()}")
                arrivals.append(time.monotonic())
                if len(arrivals) == N_AROUND_LOSS:
                    self.leaver.kill()
                n_after += n_serving(port) == 1
                if n_after == N_AROUND_LOSS:
                    break
            else:
                raise ToolError("an answer ended before the loss of its worker")
        self.leaver = self.stack.enter_context(self.rig.worker(LEAVER, self.model))
        wait_until(lambda: n_serving(port) == 2, "the return of a worker")
        return max(later - earlier for earlier, later in pairwise(arrivals))

    def first_token_time(self, port: int, prompt: list[int]) -> float:
        started_at = time.monotonic()
        ask(port, "/completion", body(prompt + self.words(N_TURN), 1))
        return time.monotonic() - started_at

    def without_store(self) -> None:
        with self.rig.serve(self.model, *self.flags, "--cache-ram", 0) as port:
            self.converse(port, "without")

    def with_store(self) -> None:
        with tempfile.TemporaryDirectory(dir=self.setting.models) as saved:
            flags = [*self.flags, "--slot-save-path", saved]
            with self.rig.serve(self.model, *flags) as port:
                if "loss s" not in self.figures:  # the first loss is slower, with cold weights
                    self.pause_at_loss(port, self.words(N_TURN))
                self.note("short loss s", self.pause_at_loss(port, self.words(N_TURN)))
                prompt = self.converse(port, "with")
                self.note("loss s", self.pause_at_loss(port, prompt + self.words(N_TURN)))
                self.note("join s", self.first_token_time(port, prompt))
            with self.rig.serve(self.model, *flags) as port:
                self.note("restart s", self.first_token_time(port, prompt))

    def rows(self) -> list[Row]:
        found = self.figures
        usual = {name: median(values) for name, values in found.items()}
        prompt_times = found["prompt s with"]
        prompt = f"over {usual['prompt s with']:.1f} s"
        added = [a - b for a, b in zip(found["loss s"], found["short loss s"], strict=True)]

        def cost(part: str) -> str:
            kept = ratios(found[f"{part} t/s with"], found[f"{part} t/s without"])
            return summary([1 - each for each in kept], "+.1%")

        def speeds(part: str) -> str:
            return f"{usual[f'{part} t/s with']:.1f} over {usual[f'{part} t/s without']:.1f} t/s"

        return [
            Row(
                f"the pause after a loss at {self.setting.length(N_CONVERSATION):,} tokens, "
                "beyond moving weights, over the prompt's time",
                results=[summary(ratios(added, prompt_times), ".3f")],
                figures=f"{usual['loss s']:.2f} less {usual['short loss s']:.2f} s, {prompt}",
            ),
            Row(
                "the first token after a join; after a restart with saved state; over the same",
                results=[
                    summary(ratios(found[name], prompt_times), ".3f")
                    for name in ("join s", "restart s")
                ],
                figures=f"{usual['join s']:.2f} s; {usual['restart s']:.2f} s; {prompt}",
            ),
            Row(
                "the store's cost in prompt speed; in generation speed",
                results=[cost("prompt"), cost("answer")],
                figures=f"{speeds('prompt')}; {speeds('answer')}",
            ),
        ]


def n_serving(port: int) -> int:
    report = ask(port, "/cluster")
    serving = [node for node in report["nodes"] if node["state"] == "serving"]
    return len(serving) if report["state"] == "ready" else 0


def pauses(setting: Setting) -> list[Row]:
    with ExitStack() as stack:
        trial = Trial(setting, stack)
        for run in setting.rounds(trial.with_store, trial.without_store):
            run()
        return trial.rows()
