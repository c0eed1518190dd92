"""Timing measure.c on several libraries, whose jobs take short turns."""

import contextlib
import json
import math
import os
import select
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
PML, OPEN_MPI, MPICH = TARGET / "release/pml", TARGET / "openmpi-5", TARGET / "mpich-5"
ROUNDS_PER_START = 7
TURN_SECONDS, PATIENCE_SECONDS = 0.003, 120
# Open MPI's launcher will not use loopback while there is any other interface. So no job is shown one.
LOOPBACK_ONLY = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

# It has the number of ranks after a -n.
Command = list[str | Path]


@dataclass(frozen=True)
class Row:
    """A figure of the report, and the loop of measure.c that gives it."""

    measure: str
    unit: str
    loop: str
    size: int
    # Whether it runs in a job with MPI_THREAD_MULTIPLE.
    has_threads: bool = False

    @property
    def is_depth(self) -> bool:
        return self.unit == "ns"

    def __str__(self) -> str:
        return f"{self.measure}, {self.size}"

    def figure(self, seconds: float) -> float:
        figures = {"µs": seconds * 1e6, "ns": seconds * 1e9, "GB/s": self.size / seconds / 1e9}
        return figures.get(self.unit, 1e-6 / seconds)


# The seconds that a message took: by row, library and round.
Samples = dict[Row, dict[str, list[float]]]


class Job:
    """Ranks that sleep until it is their turn."""

    def __init__(self, command: Command, folder: Path) -> None:
        names = [*map(str, range(int(str(command[command.index("-n") + 1])))), "answers"]
        for name in names:
            os.mkfifo(folder / name)
        # Opened both ways, a pipe does not wait for its other end.
        *self.orders, self.answers = (open(folder / name, "r+b", buffering=0) for name in names)
        self.command = " ".join(map(str, command)).replace(f"{TARGET}/", "")
        self.process = subprocess.Popen([*LOOPBACK_ONLY, "timeout", "3600", *command, folder], stdin=subprocess.DEVNULL)
        self.version = " ".join(self.answer().split())
        # Touches every page of the library's rings, which a short turn would otherwise be timing.
        self.run(Row("warm-up", "µs", "alltoall", 8192), 600 if len(self.orders) == 2 else 1)

    def answer(self) -> str:
        for _ in range(PATIENCE_SECONDS):
            if select.select([self.answers], [], [], 1)[0]:
                return self.answers.readline().decode()
            if self.process.poll() is not None:
                break
        sys.exit(f"no answer from {self.command}")

    def order(self, line: str) -> None:
        for pipe in self.orders:
            pipe.write(f"{line}\n".encode())

    def run(self, row: Row, repeats: int) -> float:
        self.order(f"{row.loop} {row.size} {repeats}")
        return float(self.answer())

    def calibrate(self, row: Row) -> int:
        """How many repeats fill a turn."""
        if row.is_depth:
            return 1
        messages = {"latency": 2, "bare": 2, "stream": 64, "strided": 64, "two_way": 128}.get(row.loop, 1)
        first = math.ceil(TURN_SECONDS / 4 / messages / self.run(row, 2))
        return math.ceil(TURN_SECONDS / messages / self.run(row, first))

    def end(self) -> None:
        self.order("end 0 0")
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.terminate()


def install(build: bool) -> Path:
    """Installs and compiles what is needed, and gives a configuration that has Open MPI's UCX."""
    for prefix, package in ((OPEN_MPI, "openmpi=5"), (MPICH, "mpich=5")):
        if not prefix.exists():
            create = ["micromamba", "create", "-y", "-q", "-c", "conda-forge", "-p", str(prefix)]
            subprocess.run([*create, package, "ucx=1.22"], check=True)
    if build:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
    for prefix, flags in ((OPEN_MPI, ["-lmpi"]), (MPICH, ["-DMPI_ABI", "-lmpi_abi"])):
        places = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib,--allow-shlib-undefined"]
        source = [f"{Path(__file__).parent}/measure.c", "-o", f"{prefix}/measure"]
        subprocess.run(["cc", "-O2", "-Wall", "-Wextra", "-Werror", *source, *places, *flags], check=True)

    config = TARGET / "peers.toml"
    config.write_text(f"ucx.library = {json.dumps(f'{OPEN_MPI}/lib/libucp.so.0', ensure_ascii=False)}\n")
    return config


def job_name(library: str, row: Row) -> str:
    return f"{library}, with threads" if row.has_threads else library


@contextlib.contextmanager
def running(commands: dict[str, Command], samples: Samples) -> Iterator[dict[str, Job]]:
    with contextlib.ExitStack() as stack:
        jobs: dict[str, Job] = {}
        for library, command in commands.items():
            for name in sorted({library, *(job_name(library, row) for row in samples if library in samples[row])}):
                threads = [] if name == library else ["env", "MEASURE_THREADS=1"]
                jobs[name] = Job([*threads, *command], Path(stack.enter_context(tempfile.TemporaryDirectory())))
                stack.callback(jobs[name].end)
        yield jobs


def measure(jobs: dict[str, Job], samples: Samples, turns: range) -> None:
    repeats = {(row, name): jobs[job_name(name, row)].calibrate(row) for row, times in samples.items() for name in times}
    for turn in turns:
        for row, times in samples.items():
            # Who follows whom changes too.
            names, first = list(times), turn % len(times)
            for name in (names[first:] + names[:first])[:: (-1) ** turn]:
                times[name].append(jobs[job_name(name, row)].run(row, repeats[row, name]))


def alternate(commands: dict[str, Command], samples: Samples, rounds: int) -> dict[str, Job]:
    """Fills in the samples, prints their medians, and gives the last jobs."""
    # Where a job's pages happen to lie is worth several percent, so the jobs are started anew.
    for first in range(0, rounds, ROUNDS_PER_START):
        print(f"round {first + 1} of {rounds}", file=sys.stderr)
        with running(commands, samples) as jobs:
            measure(jobs, samples, range(first, rounds)[:ROUNDS_PER_START])

    print(*commands, sep=" | ")
    for row, times in samples.items():
        cells = (f"{row.figure(statistics.median(times[name])):.4g}" if name in times else "" for name in commands)
        print(f"{row!s:40}", *(f"{cell:>10}" for cell in cells), row.unit)
    return jobs


def quartiles(times: dict[str, list[float]], ours: str, rivals: list[str]) -> list[float]:
    """Those of our time over the best rival's, round by round."""
    rival = min((times[name] for name in rivals if name in times), key=statistics.median)
    return statistics.quantiles(mine / theirs for mine, theirs in zip(times[ours], rival))
