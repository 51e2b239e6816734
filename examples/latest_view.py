"""A view of each measurement's latest reading, and when it was taken.

echo 'style = "latest"' > latest.toml
supmimic evaluate BENCH --model MODEL --plugin examples/latest_view.py --template latest.toml
"""

from supmimic.prompts.views import LEGENDS, VIEWS


def latest(groups, row):
    """A line for each measurement, such as `Heart rate (/min): 88 at hour 23`."""
    lines = []
    for each in (each for group in groups.values() for each in group):
        name = f"{each.display} ({each.unit})" if each.unit else each.display
        if readings := each.readings(row):
            minute, value = readings[-1]
            lines.append(f"{name}: {each.text(value)} at hour {minute // 60}")
        elif values := each.values(row):  # an age has no time, nor has a drug that was not given
            lines.append(f"{name}: {values.get('last') or values['']}")
    return "\n".join(lines)


VIEWS["latest"] = latest
LEGENDS["latest"] = "Only the latest reading is shown. Hours count from ICU admission."
