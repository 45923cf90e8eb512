"""Shared fixtures, and one runner for all: each UNIT_TEST in a test_*.c file is a pytest item."""

import collections
import functools
import itertools
import os
import re
import signal
import subprocess

import pytest
from harness import BUILD, ROOT

pytest.register_assert_rewrite("training", "layouts", "inference")
from training import Run, make_corpus  # noqa: E402

# The suite starts thousands of tiny processes, so it is bound by how they start and wait.
QUICK_STARTS = {
    # Tiny runs are mostly barriers, and threads that spin at them crawl on a busy machine.
    "GOMP_SPINCOUNT": "1000",
    # Open MPI would spend a quarter of a second in every job looking for fabrics that are not here.
    "OMPI_MCA_pml": "ob1",
    # Each of its processes would also list the machine's PCI devices, which is slow in a VM.
    "HWLOC_COMPONENTS": "-linux:pci,-linux:io",
    "HWLOC_PLUGINS_BLACKLIST": "hwloc_gl,hwloc_opencl,hwloc_pci",
}
os.environ.update(QUICK_STARTS | os.environ)

# Some tests send SIGHUP. Under nohup, neox would inherit its being ignored, but not a handler.
if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture(scope="session")
def toy_corpus(tmp_path_factory):
    return make_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def new_run(tmp_path, toy_corpus):
    """Makes a Run on the toy corpus, from keys to change."""
    numbers = itertools.count()
    return lambda **changes: Run(tmp_path / f"run{next(numbers)}", toy_corpus, **changes)


@pytest.fixture
def with_mpi(monkeypatch):
    """Open MPI leaks, and telling its leaks from ours is so slow that only one test does it."""
    monkeypatch.setenv("LSAN_OPTIONS", "detect_leaks=0")


def pytest_unconfigure(config):
    """Ends with the totals. If NEOX_TALLY names a file, they are added to it too."""
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    if not reporter or hasattr(config, "workerinput"):
        return
    passed, failed, errors, skipped = (
        len(reporter.stats.get(kind, [])) for kind in ("passed", "failed", "error", "skipped")
    )
    line = f"{passed} passed, {failed + errors} failed" + (f", {skipped} skipped" * (skipped > 0))
    print(line)
    if tally := os.environ.get("NEOX_TALLY"):
        with open(tally, "a") as file:
            print(line, file=file)


def pytest_collection_modifyitems(config, items):
    """NEOX_ONE_IN=N takes every C test, and every Nth test of each Python file."""
    stride = int(os.environ.get("NEOX_ONE_IN", 1))
    counters = collections.defaultdict(itertools.count)
    kept, dropped = [], []
    for item in items:
        is_taken = isinstance(item, UnitTest) or next(counters[item.path]) % stride == 0
        (kept if is_taken else dropped).append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_collect_file(parent, file_path):
    if file_path.suffix == ".c" and file_path.name.startswith("test_"):
        return UnitProgram.from_parent(parent, path=file_path)


class UnitProgram(pytest.File):
    def collect(self):
        for name in re.findall(r"^UNIT_TEST\((\w+)\)", self.path.read_text(), re.MULTILINE):
            yield UnitTest.from_parent(self, name=name)

    @functools.cached_property
    def process(self):
        program = BUILD / self.path.relative_to(ROOT).with_suffix("")
        return subprocess.run([program], capture_output=True, text=True, cwd=ROOT, timeout=300)


class UnitTest(pytest.Item):
    def runtest(self):
        process = self.parent.process
        # A sanitizer's report at exit fails the program although every test in it has passed.
        unexplained = process.returncode != 0 and "[  FAILED  ]" not in process.stdout
        if unexplained or f"[       OK ] {self.name}\n" not in process.stdout:
            pytest.fail(process.stdout + process.stderr, pytrace=False)

    def reportinfo(self):
        return self.path, None, self.name
