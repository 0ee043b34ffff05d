"""Writing benchmark results into docs/performance.md."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def table(header, rows):
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])


def replace(part, text):
    """Put `text` between the comments `<!-- PART -->` and `<!-- end -->`, if the page has them."""
    path = DOCS / "performance.md"
    section = re.compile(rf"(?<=<!-- {part} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    path.write_text(section.sub(lambda _: f"{text}\n", path.read_text("utf-8")), "utf-8")


def draw_chart(ratios):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh([str(job) for job in ratios], list(ratios.values()), color="#2a6f97")
    axes.bar_label(bars, fmt="%.1fx", padding=3, fontsize=9)
    axes.axvline(1, color="#c1121f", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("Speed-up over the fastest rival of each case (red line)")
    figure.savefig(DOCS / "images" / "performance.png", dpi=100)
