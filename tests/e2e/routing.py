"""`shoal serve` with several models."""

import shutil
from contextlib import contextmanager
from urllib.parse import quote

from programs import SHOAL
from serving import ENDLESS, Server
from workers import Worker, wait_until

ASK = {"prompt": "Hello", "n_predict": 6, "temperature": 0, "ignore_eos": True}


class Router(Server):
    def __init__(self, *flags, **options):
        Worker.__init__(self, "-t", 1, *flags, program=SHOAL, **options)

    def states(self):
        return {model["id"]: model["status"]["value"] for model in self.json("/models")["data"]}

    def loaded(self):
        return {name for name, state in self.states().items() if state == "loaded"}

    def text(self, model):
        return self.json("/completion", ASK | {"model": model})["content"]

    def report(self, model):
        return self.json(f"/cluster?model={quote(model)}")

    @contextmanager
    def busy(self, model):
        """A stream that goes on until the block ends."""
        with self.send("/completion", ENDLESS | {"model": model, "stream": True}) as sock:
            wait_until(lambda: self.report(model)["n_running"] == 1, self.log)
            yield sock


def fill(folder, files):
    """Copies models to those paths in the folder, and returns the folder."""
    for name, model in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(model, folder / name)
    return folder
