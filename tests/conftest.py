"""Makes pytest the one runner: each UNIT_TEST of a tests/*/test_*.c file is a test item too."""

import functools
import re
import subprocess

import pytest
from harness import BUILD, ROOT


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
