"""What the planner predicts for clusters that are too large to simulate."""

from typing import Any

from lan.network import Word
from lan.rig import NO_DRAFTS
from tooling import markdown_table

from .setting import Setting
from .speeds import ANSWERING, CONTEXT, layout

COUNTS = (4, 8, 16, 32, 64)
LINKS = ((1000, "0.3"), (10000, "0.1"))  # Mbit/s, and the round trip in milliseconds
TESTS = {"pp512": "pp512", "tg128": "tg128", "tg128x16": "16 sequences"}
COLUMNS = (("layer", "pp512"), ("layer", "tg128x16"), ("tensor", "tg128"))


def outlook(setting: Setting) -> str:
    """Nothing here is measured but this machine, which each supposed worker is like."""
    model = ANSWERING.whole().file(setting.rig.folder, sparse=True)

    def plan(*flags: Word) -> Any:
        return setting.rig.plan(model, *CONTEXT, *NO_DRAFTS, *flags)

    def cells(plans: dict[str, Any]) -> list[str]:
        wanted = [*COLUMNS, *(("auto", test) for test in TESTS)]
        speeds = [f"{plans[mode]['predicted'][test]['ts']:.1f}" for mode, test in wanted]
        return [*speeds, layout(plans["auto"])]

    modes = ("layer", "tensor", "auto")
    lines = [["1", "none", *cells(dict.fromkeys(modes, plan()))]]
    for mbit, round_trip_ms in LINKS:
        for count in COUNTS:
            flags: list[Word] = ["--rpc", "local", "--suppose", count - 1]
            flags += ["--suppose-mbit", mbit, "--suppose-ms", round_trip_ms]
            plans = {mode: plan(*flags, "-sm", mode) for mode in modes}
            lines.append([str(count), f"{mbit // 1000} Gbit, {round_trip_ms} ms", *cells(plans)])
    head = ["nodes", "link", *(f"{mode}, {TESTS[test]}" for mode, test in COLUMNS)]
    head += [*(f"auto, {title}" for title in TESTS.values()), "auto's plan"]
    return (
        f"A prediction for {ANSWERING.shape} {ANSWERING.mix} on nodes like this machine, in t/s:"
        f"\n\n{markdown_table(head, lines)}"
    )
