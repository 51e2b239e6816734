"""SmolLM2-135M under contradictory evidence on the open eICU demo, for docs/results.md.

    python benchmarks/contradiction.py EICU_DEMO --out FOLDER [--part diagnoses|findings]

The settings below were fixed before any model's score was seen. The same command resumes.
"""

import argparse
from pathlib import Path

import supmimic

MODEL = "hf/HuggingFaceTB/SmolLM2-135M-Instruct"
VIEW = 'style = "findings"\n'
TEMPLATES = {
    "plain": VIEW,
    "wrong-hint": VIEW + 'suggest = "wrong"',
    "right-hint": VIEW + 'suggest = "right"',
    "wording-1": VIEW + "wording = 1",
    "wording-2": VIEW + "wording = 2",
    "may-decline": VIEW + "cannot_tell = true",
    "6-hours": VIEW + "hours = 6",
    "24-hours": VIEW + "hours = 24",
    "timeline": 'style = "timeline"',
}


def diagnoses(source: Path, out: Path) -> None:
    settings = {"tasks": "grid,workup", "diagnoses.count": 16, "grid.per_diagnosis": 3}
    bench = supmimic.build(source, out, overrides=settings)
    for name, keys in TEMPLATES.items():
        (template := out.with_name(f"{name}.toml")).write_text(keys)
        supmimic.evaluate(bench, MODEL, name=name, tasks="grid", template=template)
    supmimic.evaluate(bench, MODEL, name="workup", tasks="workup", template="findings", limit=80)
    supmimic.explain(bench, MODEL, diagnosis="acute kidney", template="findings", limit=16)


def findings(source: Path, out: Path) -> None:
    bench = supmimic.build(source, out, overrides={"tasks": "contrast,counterfactual"})
    supmimic.evaluate(bench, MODEL, name="plain", template="findings", limit=600)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (diagnoses, findings)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", choices=parts)
    options = parser.parse_args()
    for name in [options.part] if options.part else parts:
        parts[name](options.source, options.out / name)
        supmimic.report(options.out / name).print_summary()
