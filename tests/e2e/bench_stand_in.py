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
for flag in ["-m", "-t", "-ngl", "-r", "-o", "-p", "-n"]:
    parser.add_argument(flag, required=True)
for flag in ["-rtr", "-w", "-gp"] if engine == "ik" else ["-d"]:
    parser.add_argument(flag)
if engine != "ik":
    parser.add_argument("--no-warmup", action="store_true")
if engine == "shoal":
    parser.add_argument("command", choices=["bench"])
    parser.add_argument("--rpc", choices=[""])
call = vars(parser.parse_args(sys.argv[3:]))
call["engine"] = engine + ("-rtr" if call.get("rtr") == "1" else "")

with (folder / "calls").open("a+") as calls:
    calls.seek(0)
    n_earlier = sum(json.loads(line)["engine"] == call["engine"] for line in calls)
    calls.write(json.dumps(call) + "\n")
speeds = json.loads((folder / "speeds.json").read_text())[call["engine"]]
prompt_speed, generation_speed = speeds[n_earlier % len(speeds)] or sys.exit("out of luck")


def record(n_prompt, n_gen, seconds):
    return {"n_prompt": n_prompt, "n_gen": n_gen, "avg_ns": round(seconds * 1e9)}


def prompt_seconds(n_tokens):
    """The first 4096 tokens of a long prompt go twice as fast as what follows."""
    return (n_tokens - 2048 * (n_tokens >= 4096)) / prompt_speed


if prompt_speed < 0:  # a machine that sped up so much that the longer prompt took less time
    print(json.dumps([record(4096, 0, 10), record(4608, 0, 9)]))
    sys.exit()
records = [record(n, 0, prompt_seconds(n)) for n in map(int, call["p"].split(",")) if n]
if n_gen := int(call["n"]):
    records.append(record(0, n_gen, n_gen / generation_speed))
if call.get("gp"):
    depth, n_gen = map(int, call["gp"].split(","))
    records.append(record(depth, n_gen, n_gen / generation_speed))
print(json.dumps(records))
