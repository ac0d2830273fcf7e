"""Plays a benchmark program for test_compare.py: bench_stand_in.py FOLDER ENGINE FLAG...

It takes only its engine's flags, notes each call in FOLDER/calls, and reports the speeds that
FOLDER/speeds.json lists for that call: [prompt, generation], or null to fail.
"""

import argparse
import json
import sys
from pathlib import Path

folder, engine = Path(sys.argv[1]), sys.argv[2]
parser = argparse.ArgumentParser(allow_abbrev=False)
own = (
    ["-c", "-ub", "--sweep-stride", "--output-format"] if engine == "sweep" else ["-r", "-o", "-p"]
)
for flag in ["-m", "-t", "-ngl", "-n", *own]:
    parser.add_argument(flag, required=True)
if engine == "sweep":
    parser.add_argument("-rtr", action="store_const", const="1")
elif engine == "ik":
    parser.add_argument("-rtr")
    parser.add_argument("-w")
else:
    parser.add_argument("-d")
    parser.add_argument("--no-warmup", action="store_true")
if engine == "shoal":
    parser.add_argument("command", choices=["bench"])
    parser.add_argument("--rpc", choices=[""])
call = vars(parser.parse_args(sys.argv[3:]))
call["engine"] = engine.replace("sweep", "ik") + ("-rtr" if call.get("rtr") == "1" else "")

with (folder / "calls").open("a+") as calls:
    calls.seek(0)
    n_earlier = sum(json.loads(line)["engine"] == call["engine"] for line in calls)
    calls.write(json.dumps(call) + "\n")
speeds = json.loads((folder / "speeds.json").read_text())[call["engine"]]
prompt_speed, generation_speed = speeds[n_earlier % len(speeds)] or sys.exit("out of luck")


def record(n_prompt, n_gen, seconds):
    return {"n_prompt": n_prompt, "n_gen": n_gen, "avg_ns": round(seconds * 1e9)}


if engine == "sweep":  # it is three times as fast at depth 0
    for depth in range(0, int(call["c"]), int(call["ub"]) * int(call["sweep_stride"])):
        gain = 1 if depth else 3
        row = {"n_kv": depth, "speed_pp": gain * prompt_speed, "speed_tg": gain * generation_speed}
        print(json.dumps(row), file=sys.stderr)
    sys.exit()
records = [record(n, 0, n / prompt_speed) for n in map(int, call["p"].split(",")) if n]
if n_gen := int(call["n"]):
    records.append(record(0, n_gen, n_gen / generation_speed))
print(json.dumps(records))
