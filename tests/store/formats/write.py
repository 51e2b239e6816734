"""Stores a tiny simulated benchmark with all that can be made of it, once for each format version.

python -m tests.store.formats.write
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import supmimic
from tests.servers import scored, serve

SETTINGS = {
    "diagnoses.count": 2,
    "ranking.trees": 10,
    "tasks": "ba,ddt,dct,dct_control,comparison,counterfactual",
    "split.train": 0.3,
}
REPLY = {"rationale": "The record fits.", "answer": "yes", "probability": 0.75}


def script(body):
    return scored(0.25) if body.get("logprobs") else REPLY


def write(root, source, url):
    bench = supmimic.build(source, root, protocol="demo", overrides=SETTINGS)
    supmimic.evaluate(bench, "baseline/always-no", name="baseline")
    supmimic.evaluate(bench, "baseline/forest")
    supmimic.evaluate(bench, "openai/scripted", name="model", mode="reason", base_url=url)
    supmimic.evaluate(bench, "openai/other", base_url=url)
    supmimic.evaluate(bench, "openai/scripted", name="limited", limit=6, base_url=url)
    supmimic.evaluate(bench, "openai/scripted", name="partial", shard="0/2", base_url=url)
    bench.items.select("item_id", answer="label").write_csv(source / "imported.csv")
    supmimic.import_answers(bench, source / "imported.csv")
    supmimic.sweep(bench, {"ranking.top_k": [5]})
    supmimic.mistakes(bench)
    supmimic.export(bench, "recipe", root / "recipe")
    shutil.rmtree(bench.layout.cache)
    for drawn in bench.layout.studies.glob("*/*"):
        if drawn.suffix in (".html", ".pdf", ".png", ".svg", ".csv", ".tex"):
            drawn.unlink()
    return json.loads(bench.layout.manifest.read_text())["format_version"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, serve(script) as server:
        root = Path(scratch, "stored")
        version = write(root, supmimic.simulate(120, Path(scratch, "source")), server.url)
        archive = Path(__file__).with_name(f"{version}.zip")
        if archive.exists():
            sys.exit(f"{archive} stands for folders that users hold, and is never written again.")
        shutil.make_archive(str(archive.with_suffix("")), "zip", root)
