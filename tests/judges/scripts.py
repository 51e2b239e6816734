"""Small case files, and the means to script a judge."""

import json

from supmimic.judges import load_exam, load_prompt

QUESTIONS = {
    load_prompt(name).instructions.strip(): name
    for name in (
        *("criterion", "patterns", "kinds"),
        *("dimension", "mistake", "risk", "fairness", "hardening"),
    )
}
EXAMS = ("criterion", "patterns", "kinds", "modes", "dimension", "risk", "fairness")
PLANTED = {
    json.dumps(material, ensure_ascii=False, indent=1): {"low": "2", "fine": "5"}.get(truth, truth)
    if name == "dimension"
    else truth
    for name in EXAMS
    for material, truth in zip(*load_exam(name), strict=True)
}


def exam_truth(body):
    """A right choice, if this is a question of an exam."""
    return PLANTED.get(body["messages"][-1]["content"])


def question_of(body):
    """The name of the judge's prompt, and the material that it was given."""
    system, user = (message["content"] for message in body["messages"])
    name = next(name for text, name in QUESTIONS.items() if system.startswith(text))
    return name, json.loads(user)


def verdict(choice):
    return {"reason": "As scripted.", "verdict": choice}


def met(truth):
    return verdict("met" if truth else "not met")


def case(number, rubrics, tags=()):
    return {
        "prompt_id": f"case-{number}",
        "prompt": [{"role": "user", "content": f"Question {number}"}],
        "rubrics": [{"criterion": text, "points": points, "tags": []} for text, points in rubrics],
        "example_tags": list(tags),
    }


def number_of(text):
    return int(text.split()[-1])


def write_jsonl(path, cases):
    path.write_text("".join(json.dumps(each) + "\n" for each in cases))
    return path


def by(study, table, *keys):
    """A table's rows by one column, or by a tuple of several."""
    rows = study.table(table)
    return {row[keys[0]] if len(keys) == 1 else tuple(map(row.get, keys)): row for row in rows}
