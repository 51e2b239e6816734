"""Draws the figures that tables declare, and saves each as PNG, PDF and SVG."""

import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
import polars as pl
from markupsafe import Markup
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, LogLocator, MaxNLocator, NullLocator

from supmimic._util.hashes import digest
from supmimic.errors import printable
from supmimic.reports.display import cell_text, column_names, heading, is_number
from supmimic.reports.latex import file_stem
from supmimic.reports.results import Entry
from supmimic.store import Study, StudyTable, atomic_file
from supmimic.tasks import Panel, Plot, Series, Table, measures

Look = dict[str, Any]
Looks = Mapping[str, Look]  # by the run's label
Pictures = dict[str, Markup]  # as SVG, for a page to hold

# Okabe and Ito's colours, which stay apart under colour blindness. Shape repeats what they say.
BLUE, ORANGE, GREEN = "#0072b2", "#e69f00", "#009e73"
RED, PINK, SKY = "#d55e00", "#cc79a7", "#56b4e9"
INK, SOFT, GREY, FAINT, STRIPE = "#1b2430", "#5b6675", "#7d8794", "#e3e7ec", "#f5f7fa"
COLOURS = (BLUE, RED, GREEN, ORANGE, PINK, SKY, INK)
SERIES_COLOURS = (BLUE, ORANGE, SKY, RED, GREY, GREEN, PINK)
MARKERS = "osD^vP"
DASHES = ("-", "--", ":", "-.")
UPRIGHT = ((GREY, ":"), (INK, "-"))  # the lines that a plot names
# Muted and broken, where models are bright and solid. Each shows on a dark page too.
BASELINE_LOOKS: list[Look] = [
    {"color": colour, "marker": marker, "linestyle": dashes, "markerfacecolor": "white"}
    for colour, marker, dashes in (
        ("#8c7a5b", "X", (0, (5, 2))),
        ("#8877c8", "h", (0, (2.5, 1.5))),
        (GREY, "*", (0, (5, 1.5, 1, 1.5))),
        ("#999933", "<", (0, (1, 1.5))),
        ("#44aa99", ">", (0, (9, 2))),
        ("#b05c7a", "p", (0, (4, 1, 1, 1, 1, 1))),
        ("#5f8fa8", "d", (0, (1, 3.5))),
    )
]
WIDTH, PAPER_WIDTH = 10.0, 4.77  # inches; the second is 345 pt
HEIGHT, ROW_HEIGHT, STUDY_PANEL_HEIGHT = 3.5, 0.27, 2.8
LONGEST_NAME = 44
SHARE_LIMITS = (-0.04, 1.04)
STYLE = {
    "text.parse_math": False,  # a run's name may hold dollar signs
    "font.size": 9,
    "font.family": "DejaVu Sans",
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.color", "ytick.color"), INK),
    "svg.fonttype": "none",  # text stays text, and is quicker to write
    "axes.titlesize": 10,  # not bold: each further font costs a PDF a fifth of its time
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "figure.constrained_layout.wspace": 0.04,
    "hatch.color": GREY,
    "hatch.linewidth": 0.4,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.bottom": False,
    "ytick.left": False,
    "axes.titley": 1.0,  # or each draw measures every label again to place the title
    "lines.markersize": 5,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
    "savefig.dpi": 200,
}
# Without a date, the same results give the same files.
METADATA = {
    ".png": {},
    ".pdf": {"CreationDate": None},
    ".svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
}
THEMED = {"#ffffff": "paper", INK: "ink", FAINT: "line", STRIPE: "wash", SOFT: "soft", BLUE: "blue"}
COLOUR = re.compile(f"(?<=: )(?:{'|'.join(THEMED)})")
# Matplotlib escapes < and > in text, so this finds only its own tags.
STYLED_TAG = re.compile(r'<[^>]* style="[^>]*>')
ROW_NAMES = "row-names"
# Its style sheet would reach the whole page, and its groups have the same ids in every figure.
NOT_INLINE = re.compile(
    rf'<style[^>]*>[^<]*</style>|(?<=<g) id="(?!{ROW_NAMES})[^"]*"|(?<=>)\s+(?=<)'
)


def draw_report(
    entries: Sequence[Entry], tables: Mapping[str, Table], folder: Path, stamp: str
) -> Pictures:
    """Each figure that has values, by its name."""
    looks, pictures = run_looks(entries), {}
    for table in tables.values():
        for plot in (plot for plot in table.plots if plot.kind in DRAWERS):  # not the page's own
            drawn, rows = with_values(plot, pl.DataFrame(table.rows, infer_schema_length=None))
            if drawn.panels:
                name, draw = (
                    plot.name or table.name,
                    partial(DRAWERS[plot.kind], drawn, rows, looks),
                )
                pictures[name] = _saved(draw, folder / f"{file_stem(name)}.png", stamp)
    return pictures


def draw_study(study: Study, folder: Path, stamp: str = "") -> Pictures:
    """A figure for each table that has panels, by the table's name."""
    owner, pictures = digest(study.model_dump_json()), {}
    for table in (table for table in study.tables if table.panels and table.rows):
        plot, rows = with_values(*_study_plot(table))
        if plot.panels:
            draw = partial(_dots if plot.kind == "dots" else _study_curves, plot, rows, {})
            pictures[table.name] = _saved(
                draw, folder / f"{file_stem(table.name)}.png", stamp, owner
            )
    return pictures


def with_values(plot: Plot, table: pl.DataFrame) -> tuple[Plot, pl.DataFrame]:
    """Without the series, panels and rows that have nothing to draw."""
    panels, used = [], np.zeros(table.height, bool)
    for panel in plot.panels:
        kept = []
        for series in panel.series:
            chosen = [pl.col(name).eq_missing(cell) for name, cell in series.where.items()]
            rows = table.with_columns(_own=pl.all_horizontal(pl.col(plot.x).is_not_null(), *chosen))
            drawn = rows["_own"].to_numpy() & np.isfinite(_interval(table, series.column)[0])
            kept += [series] * bool(drawn.any())
            used |= drawn
        panels += [panel._replace(series=kept)] * bool(kept)
    return plot._replace(panels=panels), table.filter(used)


def run_looks(entries: Sequence[Entry]) -> dict[str, Look]:
    """By each run's label."""
    models = [entry for entry in entries if not entry.baseline]
    looks = {entry.label: _model_look(index) for index, entry in enumerate(models)}
    baselines = (entry.label for entry in entries if entry.baseline)
    return looks | dict(zip(baselines, cycle(BASELINE_LOOKS), strict=False))


def inline(svg: str) -> Markup:
    """For a page, in whose theme it then takes part."""
    svg = NOT_INLINE.sub("", svg[svg.index("<svg") :])
    themed = partial(COLOUR.sub, lambda colour: f"var(--{THEMED[colour[0]]})")
    return Markup(STYLED_TAG.sub(lambda tag: themed(tag[0]), svg))


def _model_look(index: int) -> Look:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": MARKERS[index % len(MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
    }


def _saved(draw: Callable[[], Figure], png: Path, stamp: str, owner: str = "") -> Markup:
    # The figures of one page must not share ids.
    salt = {"svg.hashsalt": f"{owner}/{png.name}"}
    with matplotlib.style.context(["default", STYLE, salt]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in another script
        figure = draw()
        if stamp:
            figure.suptitle(stamp, x=0.995, ha="right", color=SOFT, fontsize=8)
        # Laid out once, where saving would do it for each format, at the price of a draw each.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        for suffix, metadata in METADATA.items():
            with atomic_file(png.with_suffix(suffix)) as draft:
                figure.savefig(draft, metadata=metadata)
    return _with_row_names(inline(png.with_suffix(".svg").read_text(encoding="utf-8")), figure)


def _with_row_names(svg: Markup, figure: Figure) -> Markup:
    """They are drawn again in a picture of their own, which the page keeps in view."""
    if figure.axes[0].yaxis.get_gid() != ROW_NAMES:
        return svg
    # It also covers the titles and ticks that scroll under it, and ends above the legend.
    width, height = figure.get_size_inches() * 72
    right = figure.axes[0].get_position().x0 * width - 1
    height -= sum(legend.get_window_extent().y1 * 72 / figure.dpi for legend in figure.legends)
    name, view = f"names-{digest(str(svg))[:12]}", f"0 0 {right:.2f} {height:.2f}"
    names = f'<svg class="names" viewBox="{view}" style="width: {right / width:.3%}">'
    names += f'<use href="#{name}"/></svg>'
    return Markup(str(svg).replace(f'<g id="{ROW_NAMES}"', f'<g id="{name}"') + names)


def _ranking(plot: Plot, table: pl.DataFrame, looks: Looks) -> Figure:
    """Each name stands above its interval, so that the figure fits a paper's text and a phone."""
    metric, chance = plot.panels[0].series[0].column, plot.panels[0].chance
    ties = table["ties"].to_list() if "ties" in table else [""] * table.height
    figure = Figure(figsize=(PAPER_WIDTH, 1 + 0.36 * table.height), layout="constrained")
    axes = figure.subplots()
    for line, (rows, look) in enumerate(_by_run(table, looks)):
        face = "white" if rows["rank"].is_null().all() else look["color"]
        _row_dots(axes, rows, metric, line, color=look["color"], marker="o", markerfacecolor=face)
        name, at = _shortened(rows["run"][0]), axes.get_yaxis_transform()
        axes.text(0.01, line - 0.22, name, transform=at, in_layout=False)
        axes.text(0.99, line - 0.22, ties[line], transform=at, ha="right", color=SOFT)
        if line % 2:
            axes.axhspan(line - 0.68, line + 0.32, color=STRIPE, linewidth=0, zorder=-1)
    notes = ["A hollow dot has no rank."] * table["rank"].has_nulls()
    notes += ["\nRuns that share a letter are tied."] * any(ties)
    if chance is not None:
        _guide(axes, (chance, 0), (chance, 1))
        notes.insert(0, "The dotted line is chance.")
    axes.set(yticks=[], ylim=(table.height - 0.68, -0.68))
    axes.set_xlabel(f"{heading(metric)}, with its 95% interval\n{' '.join(notes)}".strip())
    axes.spines["left"].set_visible(False)
    return figure


def _dots(plot: Plot, table: pl.DataFrame, looks: Looks) -> Figure:
    """A line for each value of `x`, and on it a dot or a part of a bar for each series."""
    lines = table.select(plot.x).unique(maintain_order=True)
    figure, panels = _row_panels(plot, lines[plot.x].cast(pl.String).to_list())
    keys: dict[str, Artist] = {}
    has_legend = any(len(panel.series) > 1 for panel in plot.panels)
    for axes, panel in panels:
        start, count = np.zeros(lines.height), len(panel.series)
        for place, series in enumerate(panel.series):
            rows = lines.join(_rows(table, series), on=plot.x, how="left", maintain_order="left")
            name = series.name or heading(series.column) * has_legend
            style = [*keys, name].index(name) % len(SERIES_COLOURS)
            colour, marker = SERIES_COLOURS[style] if name else INK, MARKERS[style % len(MARKERS)]
            if panel.stacked:
                share = np.nan_to_num(_interval(rows, series.column)[0])
                bars = axes.barh(range(lines.height), share, 0.7, start, color=colour, ec="white")
                mark: Artist = bars[0]
                start = start + share
            else:
                shift = 0.6 * (place - (count - 1) / 2) / count
                mark = _row_dots(axes, rows, series.column, shift, color=colour, marker=marker)
            keys |= {name: mark} if name else {}
        if panel.chance is not None:
            _guide(axes, (panel.chance, 0), (panel.chance, 1))
        axes.set_xlabel(plot.x_label)
        if plot.shares:
            _share_axis(axes, len(panels))
    _legend(figure, list(keys.items()), columns=5)
    return figure


def _heat(plot: Plot, table: pl.DataFrame, looks: Looks) -> Figure:
    """A row for each value of `x`, and a column for each run."""
    names, runs = (
        table[key].cast(pl.String).unique(maintain_order=True) for key in (plot.x, "run")
    )
    figure, panels = _row_panels(plot, names.to_list())
    labels, scale = list(map(_shortened, runs)), Normalize(0, 1) if plot.shares else Normalize()
    for axes, panel in panels:
        rows, grid = _rows(table, panel.series[0]), np.full((len(names), len(runs)), np.nan)
        at = (rows[key.name].cast(pl.String).cast(pl.Enum(key)) for key in (names, runs))
        grid[tuple(each.to_physical() for each in at)] = _interval(rows, panel.series[0].column)[0]
        image = axes.imshow(grid, cmap=plot.colours, aspect="auto", norm=scale)
        axes.set_xticks(range(len(runs)), labels, rotation=90)
        axes.grid(False)
        axes.axhspan(-0.5, len(names), fill=False, hatch="////", linewidth=0, zorder=-0.5)
    figure.colorbar(image, ax=figure.axes, label=plot.y_label, fraction=0.02, aspect=25)
    figure.set_figheight(figure.get_figheight() + 0.065 * max(map(len, labels)))
    return figure


def _against_x(plot: Plot, table: pl.DataFrame, looks: Looks) -> Figure:
    """Each run's points or curve."""
    figure, panels = _panels(plot, HEIGHT)
    # Limits by the values alone, since a short run's intervals would squeeze all into a spot.
    if is_scatter := f"{plot.x}_low" in table:
        shown = [series.column for panel in plot.panels for series in panel.series]
        for axes in figure.axes:
            axes.set(xlim=_around(table, [plot.x]), ylim=_around(table, shown))
    if plot.shares:
        figure.axes[0].set_ylim(SHARE_LIMITS)
    guides: dict[str, Line2D] = {}
    for axes, panel in panels:
        for series in panel.series:
            # A series with a name stands out from the runs' lines.
            marked = {"markersize": 11, "markerfacecolor": "none"} if series.name else {}
            own = {run: look | marked for run, look in looks.items()}
            _draw_runs(axes, plot, _rows(table, series), series.column, own, is_scatter)
        if panel.chance is not None:
            axes.axhline(panel.chance, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
        for (at, words), (colour, dashes) in zip(plot.lines.items(), cycle(UPRIGHT), strict=False):
            guides[f"{heading(plot.x)} {at:g} ({words})"] = axes.axvline(
                at, color=colour, linewidth=1, linestyle=dashes
            )
        if plot.diagonal:
            _guide(axes, (0, 0), (1, 1))
        if plot.diagonal or plot.kind != "points":
            _share_axis(axes, len(panels))
            axes.set_box_aspect(1 if len(panels) < 3 else None)
        elif plot.log:
            sizes = _interval(table, plot.x)[0]  # the axis is wide enough to hold a power of ten
            axes.set(xscale="log", xlim=(np.nanmin(sizes) / 3.2, np.nanmax(sizes) * 3.2))
            axes.xaxis.set(major_locator=LogLocator(), minor_locator=NullLocator())
            axes.xaxis.set_major_formatter(lambda at, _: EngFormatter(sep="")(at).replace("G", "B"))
        else:
            axes.locator_params("x", nbins=4)
        for line in (axes.axhline, axes.axvline) if is_scatter else ():
            line(0, color=GREY, linewidth=0.8, zorder=1)
        axes.set_xlabel(plot.x_label or heading(plot.x))
    first = plot.panels[0]
    figure.axes[0].set_ylabel(plot.y_label or heading(first.series[0].column) * bool(first.title))
    unused: Look = {"linestyle": ""} if table["run"].is_unique().all() else {}
    unused |= {} if plot.kind == "points" or plot.marks else {"marker": ""}
    runs = table["run"].unique(maintain_order=True)
    figure.set_figheight(HEIGHT + 0.2 * -(-(len(runs) + len(guides)) // 3))
    keys = [(_shortened(run), Line2D([], [], **looks[run] | unused)) for run in runs]
    _legend(figure, keys + list(guides.items()), 3)
    return figure


def _draw_runs(
    axes: Axes, plot: Plot, table: pl.DataFrame, column: str, looks: Looks, is_scatter: bool
) -> None:
    # Each run a little to the side, so that upright intervals do not hide each other.
    is_spread = f"{column}_low" in table and table.height and not (is_scatter or plot.log)
    reach = 0.03 * np.ptp(table[plot.x].to_numpy()) if is_spread else 0
    shifts = np.linspace(-reach, reach, table["run"].n_unique())
    for (rows, look), shift in zip(_by_run(table, looks), shifts, strict=True):
        (x, left, right), (y, low, high) = _interval(rows, plot.x), _interval(rows, column)
        if plot.kind != "points":
            start, style = (y[0], "steps-pre") if plot.kind == "steps" else (0, "default")
            axes.plot([0, *x], [start, *y], lw=1.3, drawstyle=style, **look)[0].set_marker("")
            if (mark := plot.marks.get(rows["run"][0])) is not None:
                axes.plot(mark, y[np.searchsorted(x, mark)], **look)
            continue
        axes.vlines(x + shift, low, high, color=look["color"], linewidth=1, alpha=0.45)
        axes.plot(x + shift, y, linewidth=1.2, **look)
        if not is_scatter:
            continue
        axes.hlines(y, left, right, color=look["color"], linewidth=1, alpha=0.45)
        (x_low, x_high), (y_low, y_high) = axes.get_xlim(), axes.get_ylim()
        for arrow, cut, across, up in (
            ("<", left < x_low, x_low, y),
            (">", right > x_high, x_high, y),
            ("v", low < y_low, x, y_low),
            ("^", high > y_high, x, y_high),
        ):
            if cut.any():
                at = (np.broadcast_to(np.asarray(each), cut.shape)[cut] for each in (across, up))
                axes.plot(*at, arrow, color=look["color"], markersize=4, clip_on=False)


DRAWERS = {"ranking": _ranking, "dots": _dots, "heat": _heat} | dict.fromkeys(
    ("points", "curve", "steps"), _against_x
)


def _study_plot(table: StudyTable) -> tuple[Plot, pl.DataFrame]:
    """Each panel's columns against the table's first, apart for each run or model."""
    first, *names = column_names(table)
    key: str | None = next((name for name in ("run", "model") if name in names), None)
    is_curve = all(is_number(row.get(first)) for row in table.rows)
    rows = pl.DataFrame(
        [
            {name: cell for name, cell in row.items() if is_number(cell) or name == key}
            | ({} if is_curve else {first: cell_text(row.get(first))})
            for row in table.rows
        ],
        infer_schema_length=None,
    )
    apart = [{key: each} for each in rows[key].unique(maintain_order=True)] if key else [{}]
    panels = [
        Panel(
            title,
            [Series(name, "".join(where.values()), where) for name in columns for where in apart],
            measures()[columns[0]].chance if key and columns[0] in measures() else None,
        )
        for title, columns in table.panels.items()
    ]
    return Plot("points" if is_curve else "dots", panels, first, shares=False), rows


def _study_curves(plot: Plot, rows: pl.DataFrame, looks: Looks) -> Figure:
    first, panels, key = plot.x, plot.panels, bool(plot.panels[0].series[0].where)
    across, rows = min(3 if key else 2, len(panels)), rows.sort(first)
    names = list(dict.fromkeys(series.name for panel in panels for series in panel.series))
    down = -(-len(panels) // across)
    figure = Figure(figsize=(WIDTH, STUDY_PANEL_HEIGHT * down + 0.4), layout="constrained")
    for place, panel in enumerate(panels, start=1):
        axes = figure.add_subplot(down, across, place, title=panel.title, xlabel=heading(first))
        for at, series in enumerate(panel.series):
            own, look = _rows(rows, series), _model_look(names.index(series.name) if key else at)
            value, low, high = _interval(own, series.column)
            axes.fill_between(own[first], low, high, color=look["color"], alpha=0.15, lw=0)
            label = _shortened(series.name) or heading(series.column)
            axes.plot(own[first], value, linewidth=1.3, label=label, **look)
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=rows[first].dtype.is_integer()))
        if panel.chance is not None:
            axes.axhline(panel.chance, color=GREY, linewidth=0.8, linestyle=":", zorder=1)
        if not key:
            axes.update_datalim([(rows[first][0], 0)])  # so that a small change looks small
        if not key and len(panel.series) > 1:
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8)
    _legend(
        figure,
        [
            (_shortened(name), Line2D([], [], **_model_look(at)))
            for at, name in enumerate(names)
            if key
        ],
        3,
    )
    return figure


def _panels(plot: Plot, height: float) -> tuple[Figure, list[tuple[Axes, Panel]]]:
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    row = figure.subplots(1, len(plot.panels), sharey=True, squeeze=False)[0]
    panels = list(zip(row, plot.panels, strict=True))
    for axes, panel in panels:
        title = panel.title or heading(panel.series[0].column)
        axes.set_title(
            title, fontsize=10 if len(panels) < 8 else 8.5, rotation=20 * (len(panels) > 8)
        )
    return figure, panels


def _row_panels(plot: Plot, names: Sequence[str]) -> tuple[Figure, list[tuple[Axes, Panel]]]:
    """With a line for each of `names`, from the top."""
    figure, panels = _panels(plot, 1.3 + ROW_HEIGHT * len(names))
    figure.axes[0].set_yticks(range(len(names)), list(map(_shortened, names)))
    figure.axes[0].set_ylim(len(names) - 0.5, -0.5)
    figure.axes[0].yaxis.set_gid(ROW_NAMES)
    for axes in figure.axes:
        axes.grid(False, axis="y")
        for line in range(1, len(names), 2):
            axes.axhspan(line - 0.5, line + 0.5, color=STRIPE, linewidth=0, zorder=-1)
    return figure, panels


def _row_dots(axes: Axes, table: pl.DataFrame, name: str, shift: float, **look: Any) -> Artist:
    lines, (value, low, high) = np.arange(table.height) + shift, _interval(table, name)
    axes.hlines(lines, low, high, color=look["color"], linewidth=1.3)
    return axes.plot(value, lines, linestyle="", **look)[0]


def _share_axis(axes: Axes, panels: int) -> None:
    ticks = np.linspace(0, 1, 5 if panels < 5 else 3)
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.set_xlim(SHARE_LIMITS)


def _guide(axes: Axes, start: tuple[float, float], end: tuple[float, float]) -> None:
    axes.axline(start, end, color=GREY, linewidth=0.8, linestyle=(0, (2, 3)), zorder=1)


def _legend(figure: Figure, keys: Sequence[tuple[str, Artist]], columns: int) -> None:
    if keys:
        names, marks = zip(*keys, strict=True)
        figure.legend(marks, names, loc="outside lower center", ncols=columns, handlelength=3.6)


def _rows(table: pl.DataFrame, series: Series) -> pl.DataFrame:
    return table.filter(True, **series.where)


def _by_run(table: pl.DataFrame, looks: Looks) -> Iterator[tuple[pl.DataFrame, Look]]:
    return ((rows, looks[run]) for (run,), rows in table.group_by("run", maintain_order=True))


def _interval(table: pl.DataFrame, name: str) -> list[np.ndarray]:
    """The values, lows and highs, with NaN for what is undefined, masked or missing."""
    missing = pl.Series(np.full(table.height, np.nan))
    columns = (table.get_column(name + end, default=missing) for end in ("", "_low", "_high"))
    return [column.cast(pl.Float64, strict=False).to_numpy() for column in columns]


def _around(table: pl.DataFrame, names: list[str]) -> tuple[float, float]:
    values = np.concatenate([[0.0], *(_interval(table, name)[0] for name in names)])
    low, high = np.nanmin(values), np.nanmax(values)
    margin = max(0.05, 0.025 * (high - low))
    return low - margin, high + margin


def _shortened(name: str) -> str:
    """Keeps the end, where a run's caveats stand."""
    name, half = printable(name), LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}"
