"""The report, as headless Chromium draws it. `tools/packages.sh install browser` gets Chromium."""

import json
import random
import re
import shutil
import subprocess

import pytest
from harness import neox


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_one_step_in_100000_is_not_hidden(tmp_path):
    draw = random.Random(1)
    odd = {
        77_777: {"loss": 20.0},
        25_000: {"loss": None},
        50_000: {"grad_norm": None, "skipped": True},
    }
    with (tmp_path / "metrics.jsonl").open("w") as log:
        for step in range(1, 100_001):
            line = {"event": "train", "step": step, "lr": 0, "grad_norm": 1, "tokens_per_sec": 9}
            loss = 2 + 8 * step**-0.4 + draw.gauss(0, 0.03)
            print(json.dumps(line | {"loss": loss} | odd.get(step, {})), file=log)
    neox("report", ".", cwd=tmp_path)
    flags = ["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    command = ["chromium", *flags, f"--user-data-dir={tmp_path}/profile", tmp_path / "report.html"]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    page = page[: page.index("<script")]

    charts = dict(re.findall(r'<svg role="img" aria-label="(.*?)"(.*?)</svg>', page))
    assert len(charts) == 5 and "NaN" not in page and "Nothing here" in charts["Validation loss"]
    paths = dict(re.findall(r'<path class="(\w+)" d="(.*?)"', charts["Training loss"]))
    points = {
        kind: [(float(x), float(y)) for x, y in re.findall(r"[ML]([\d.]+) ([-\d.]+)", shape)]
        for kind, shape in paths.items()
    }
    left, right = points["every"][0][0], points["every"][-1][0]

    def steps(places):
        return pytest.approx([1e5 * (x - left) / (right - left) for x, _ in places], abs=200)

    highest = min(points["every"], key=lambda point: point[1])
    assert highest[1] > 0 and steps([highest]) == [77_777] == steps(points["dots"])
    assert steps(points["gaps"]) == [25_000, 50_000]
    assert len(points["every"]) < 5000
    assert re.findall(r"<button>([\d,]+)<", page) == ["77,777", "50,000", "25,000"]
