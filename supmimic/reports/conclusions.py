"""A few plain sentences on what the numbers support, and on what limits them."""

import re
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

from supmimic.errors import joined
from supmimic.reports.display import cell_text, interval_text
from supmimic.reports.provenance import data_notice
from supmimic.reports.resolution import resolution_sentence
from supmimic.reports.results import SIGNIFICANCE, Entry, Ranking, Results
from supmimic.stats.grading import YES_OR_NO, are_chosen
from supmimic.store import Benchmark
from supmimic.tasks import tasks_without_items

COUNTED = re.compile(r"([\d,]+ of [\d,]+ )?(.+)")  # a warning that starts with its count
FEW_DIAGNOSES = 20
MOST_NAMES = 2
MIN_OF_EACH_LABEL = 10  # among fewer patients, some column equals the label by chance


def notices(results: Results) -> list[str]:
    """What a reader must know before any number."""
    benchmark = results.benchmark
    found = [data_notice(benchmark)]
    if are_chosen(benchmark.items):
        found.append(
            "The diagnoses were chosen, so intervals and tests are over patients, and hold "
            "for these diagnoses alone."
        )
        if "dropped_diagnoses" in benchmark.manifest.tables:
            dropped = ", ".join(benchmark.table("dropped_diagnoses")["diagnosis_id"])
            found.append(f"Chosen, but dropped by a filter: {dropped}.")
    elif benchmark.items["diagnosis_id"].n_unique() < FEW_DIAGNOSES:
        found.append(f"With under {FEW_DIAGNOSES} diagnoses, the intervals are rough.")
    found += [notice for scorer in results.scorers for notice in scorer.notices(benchmark)]
    if empty := [task.label for task in tasks_without_items(benchmark.settings, benchmark.items)]:
        found.append(f"The source gave no items for: {', '.join(empty)}.")
    if copies := _label_copies(benchmark):
        found.append(f"Warning: the record has columns that equal a label: {', '.join(copies)}.")
    return [notice for notice in found if notice]


def verdict(results: Results) -> list[str]:
    """Who leads, by how much, and how far that can be trusted."""
    ranking = results.ranking
    return [
        *_leader(ranking),
        *_forest(ranking),
        *["No model has answered a whole task yet."] * (not _models(ranking)),
        *_chance(ranking),
        *_scope(ranking),
        *filter(None, [resolution_sentence(results)]),
    ]


def remarks(results: Results) -> list[str]:
    """What else the numbers support, and what limits them."""
    models = [entry for entry in results.entries if not entry.baseline and entry.answered]
    ranked = [e for e in models if any(e in ranking.ranks for ranking in results.rankings)]
    return [
        *(" ".join(_leader(ranking)) for ranking in results.main_rankings[1:]),
        *_claims(results),
        *(finding for study in results.studies.values() for finding in study.findings),
        *_unranked(results, [entry for entry in models if entry not in ranked]),
        *_constant(models),
        *_left_out(results.left_out),
        *_cautions(results.stored),
    ]


def _leader(ranking: Ranking) -> Iterator[str]:
    if not (models := _models(ranking)):
        return
    best, *others = models
    name = ranking.measure.heading
    name = name if name.split()[0].isupper() else name.lower()
    article = "an" if name.isupper() or name[0] in "aeio" else "a"
    has = f"has the highest {name} of the models," if others else f"has {article} {name} of"
    yield f"{best.title} {has} {_score_text(ranking, best)}."
    if others:
        yield f"It {_stands(ranking, best, others[0])}."


def _forest(ranking: Ranking) -> Iterator[str]:
    for forest in [entry for entry in ranking.ranked if entry.info.model == "baseline/forest"][:1]:
        yield (
            f"A random forest, trained on other patients, scores {_score_text(ranking, forest)}, "
            "which shows how much the records reveal."
        )
        for best in _models(ranking)[:1]:
            yield f"{best.title} {_stands(ranking, best, forest)}."


def _stands(ranking: Ranking, entry: Entry, rival: Entry) -> str:
    is_first = (entry, rival) in ranking.comparisons
    _, gap, *_, corrected = ranking.comparisons[(entry, rival) if is_first else (rival, entry)]
    lead = (gap or 0) * (1 if is_first else -1)
    stands = f"{abs(lead):.3f} {'ahead of' if lead > 0 else 'behind'}" if lead else "level with"
    if corrected is None:
        return f"is {stands} {rival.label}, on too few diagnoses or patients for a test"
    p = "p < 0.001" if corrected < 0.001 else f"p = {corrected:.3f}"
    chance = "could be chance: a tie" if corrected >= SIGNIFICANCE else "is unlikely to be chance"
    verdict = f", which {chance}" if lead else ""
    return f"is {stands} {rival.label}{verdict} ({p} after Holm’s correction)"


def _chance(ranking: Ranking) -> Iterator[str]:
    models = _models(ranking)
    lows = {entry: entry.scores[ranking.metric].low for entry in models}
    if ranking.measure.caveat:
        yield ranking.measure.caveat
    elif set(lows.values()) == {None}:
        yield "There are too few diagnoses for an interval, so no score can be told from chance."
    elif ranking.ranked and (chance := ranking.chance) is not None:
        above = [entry for entry, low in lows.items() if (low or 0) > chance]
        whose = _names(above, models) if above else "no model"
        guess = "Ignoring the record" if chance == 0.5 else "A guess"
        beaten = f" The whole interval lies above that for {whose}." if models else ""
        yield f"{guess} scores {chance:.3g}.{beaten}"


def _scope(ranking: Ranking) -> Iterator[str]:
    for entry in ranking.scored[:1]:
        others = "other diagnoses and patients."
        if entry.intervals_over(ranking.metric) == "patients":
            others = "other patients. They hold for these diagnoses alone."
        yield f"Brackets hold 95% intervals: how far a score might move with {others}"


def _claims(results: Results) -> Iterator[str]:
    for scorer in results.scorers:
        ranked = next((_models(each) for each in results.rankings if each.scorer is scorer), [])
        made = {entry: scorer.claims(entry.on(scorer)) for entry in ranked}
        for claim in dict.fromkeys(claim for own in made.values() for claim in own):
            if shown := [entry for entry in ranked if made[entry].get(claim)]:
                yield f"{claim} for {_names(shown, ranked)}."


def _unranked(results: Results, unranked: list[Entry]) -> Iterator[str]:
    total, ranking = results.benchmark.items.height, results.ranking
    if len(unranked) > MOST_NAMES:
        yield f"{len(unranked)} runs of models answered no task whole, and are not ranked."
        return
    for entry in unranked:
        score = entry.scores[ranking.metric]
        sentence = (
            f"{entry.label} answered {entry.answered:,} of {total:,} items and is not ranked."
        )
        if score.value is not None:
            sentence += f" On those it scores {_score_text(ranking, entry)}"
            unclear = ranking.chance is not None and not score.side(ranking.chance)
            sentence += ", which cannot be told from chance." if unclear else "."
        yield sentence


def _left_out(reasons: dict[str, str]) -> Iterator[str]:
    for why in dict.fromkeys(reasons.values()):
        names = [name for name, own in reasons.items() if own == why]
        runs = "Each of the runs" if len(names) > 1 else "The run"
        yield f"{runs} {joined(names)} is left out: {why}."


def _cautions(entries: list[Entry]) -> Iterator[str]:
    """Each once, with every run that it is about, and how many of that run's answers."""
    counts: dict[str, dict[str, str]] = defaultdict(dict)
    for entry in entries:
        for warning in entry.warnings:
            count, words = COUNTED.findall(warning)[0]
            counts[words][entry.label] = count.strip()
    for words, of_run in counts.items():
        runs, count = list(of_run), next(iter(of_run.values()))
        if len(set(of_run.values())) > 1:
            runs, count = [f"{run} ({own})" for run, own in of_run.items()], "some"
        each = "each of " * (len(runs) > 1)
        yield f"Caution with {each}{joined(runs)}: " + f"{count} {words}".strip()


def _constant(models: list[Entry]) -> Iterator[str]:
    said = {e: e.answers.join(e.run.items.filter(YES_OR_NO), "item_id", "semi") for e in models}
    for word in ("yes", "no"):
        if shown := [entry for entry in models if {*said[entry]["answer"].unique()} == {word}]:
            yield f"Every yes-or-no answer was {word} for {_names(shown, models)}."


def _label_copies(benchmark: Benchmark) -> list[str]:
    """The yes-or-no columns that equal the label in every item of some diagnosis."""
    flags = benchmark.features.select(pl.selectors.boolean()).columns
    # The underscores keep a column of the user's that is called `label` apart from ours.
    cases = benchmark.items.select("stay_id", _diagnosis="diagnosis_id", _label="label")
    label = pl.col("_label")
    equal = (
        cases.drop_nulls()
        .unique()
        .join(benchmark.features.select("stay_id", *flags), on="stay_id")
        .group_by("_diagnosis")
        .agg(
            *(pl.col(flag).eq_missing(label).all() for flag in flags),
            _fewest=pl.min_horizontal(label.sum(), (~label).sum()),
        )
        .filter(pl.col("_fewest") >= MIN_OF_EACH_LABEL)
    )
    return [flag for flag in flags if equal[flag].any()]


def _models(ranking: Ranking) -> list[Entry]:
    return [entry for entry in ranking.ranked if not entry.baseline]


def _score_text(ranking: Ranking, entry: Entry) -> str:
    value, low, high = entry.scores[ranking.metric]
    return f"{cell_text(value)} {interval_text(low, high)}".strip()


def _names(some: list[Entry], every: list[Entry]) -> str:
    if len(some) == len(every) > 1:
        return "every model"
    if len(some) > MOST_NAMES:
        return f"{len(some)} of the {len(every)} models"
    return joined([entry.title for entry in some])
