"""--ftfy against ftfy itself, and the recipes for Parquet and Arrow against pyarrow's files."""

import os
import subprocess
import sys
from pathlib import Path

import ftfy
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data.files import CHAR_LEVEL, preprocess, texts_in, write_jsonl
from harness import NEOX


def test_ftfy_repairs_whole_documents(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHON", sys.executable)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ftfy.py").write_text("raise SystemExit('the working folder was searched')")
    texts = ["cafÃ© “quoted” ﬁn\r\nＡ &amp; b", "", "\x07", "plain"] * 20
    # After a tag ftfy leaves entities alone, which a piece that lacked the tag would not.
    long = "<p>\n" + ("word " * 200 + "&amp;\n") * 300
    (tmp_path / "b.txt").write_text(long)
    sources = f"{write_jsonl(tmp_path / 'a.jsonl', texts)},b.txt"
    preprocess(tmp_path, sources, *CHAR_LEVEL, "--ftfy", "--workers", 2)
    assert texts_in(tmp_path) == list(filter(None, map(ftfy.fix_text, [*texts, long])))
    assert texts_in(tmp_path)[0] == 'café "quoted" fin\nA & b'


@pytest.mark.parametrize("writer", [pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_the_recipe_for_a_table_works_as_printed(tmp_path, writer):
    texts = ["one\ntwo", "naïve 🙂"]
    table, path = pa.table({"text": texts, "raw": [b"\xff", None]}), tmp_path / "it's $(a) table"
    with writer(str(path), table.schema) as file:
        file.write_table(table)
    recipe = preprocess(tmp_path, path, *CHAR_LEVEL, status=2).stderr.splitlines()[-1]
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/preprocess_data").symlink_to(NEOX)
    recipe = recipe.removesuffix("...") + " ".join(["--output-prefix out/corpus", *CHAR_LEVEL])
    search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(
        recipe, shell=True, cwd=tmp_path, env=os.environ | {"PATH": search_path}, check=True
    )
    assert texts_in(tmp_path) == texts
