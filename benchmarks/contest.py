"""Has the contenders take turns at a case, so that a noisy moment costs each of them at most one round."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from .cases import SUITES
from .peers import environment

ROUNDS = 3
OURS = "stridewise"
Reply = dict[str, Any]


class Row(NamedTuple):
    suite: str
    name: str
    replies: dict[str, Reply]
    """Each contender's best round or its failure."""
    limits: Reply

    @property
    def ratio(self) -> float | None:
        """The fastest correct peer's time over ours."""
        times = {name: reply["seconds"] for name, reply in self.replies.items() if "seconds" in reply}
        ours = times.pop(OURS, None)
        return min(times.values()) / ours if ours and times else None

    @property
    def failed(self) -> bool:
        return "failure" in self.replies[OURS]


class Contest:
    """Starts each worker when it is first needed, and again if it dies."""

    def __init__(self, threads: int, folder: str) -> None:
        self._threads, self._truth = threads, str(Path(folder, "truth.npy"))
        self._workers: dict[str, Any] = {}

    def close(self) -> None:
        for worker in self._workers.values():
            worker.kill()
            worker.communicate()

    def _ask(self, name: str, request: Reply) -> Reply:
        if name not in self._workers or self._workers[name].poll() is not None:
            command, pipe = [sys.executable, "-m", "benchmarks.worker", name], subprocess.PIPE
            variables = environment(self._threads, name)
            self._workers[name] = subprocess.Popen(command, env=variables, text=True, stdin=pipe, stdout=pipe)
        worker = self._workers[name]
        print(json.dumps(request), file=worker.stdin, flush=True)
        line = worker.stdout.readline()
        time.sleep(0.15 if name in ("numpy", "truth") else 0.03)  # until its threads stop spinning
        return json.loads(line) if line else {"failure": f"the process died with status {worker.wait()}"}

    def measure(self, suite: str, index: int, peers: list[str]) -> Row:
        request, name = {"suite": suite, "index": index, "truth": self._truth}, SUITES[suite][index].name
        limits = self._ask("truth", request)
        if "failure" in limits:
            return Row(suite, name, {OURS: {"failure": f"nothing to check against: {limits['failure']}"}}, {})
        best: dict[str, Reply] = {}
        running = [OURS, *peers]
        for _ in range(ROUNDS):
            for each in running:
                reply = self._ask(each, request)
                if each not in best or reply.get("seconds", 0) < best[each]["seconds"]:
                    best[each] = reply
            times = {each: best[each]["seconds"] for each in running if "seconds" in best[each]}
            fastest = min((seconds for each, seconds in times.items() if each != OURS), default=0)
            running = [each for each, seconds in times.items() if each == OURS or seconds < 3 * fastest]
        return Row(suite, name, best, limits)
