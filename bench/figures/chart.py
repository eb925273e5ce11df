"""Draws xlalite's leads: a bar for each group's geometric mean, and a dot for each of its members."""

import math
from fractions import Fraction
from xml.etree import ElementTree

from turns import mean_lead

from figures.plan import GROUPS, Figures

WIDTH, ROW, TITLES_END, AXIS_START, MARGIN = 860, 24, 340, 410, 24
INK, GRID, AHEAD, BEHIND = "#24292f", "#d0d7de", "#8fb8e0", "#e8a096"
TITLE = "xlalite's speed over that of the fastest peer. A bar is a group's geometric mean, and a dot is one member."


def chart(figures: Figures) -> str:
    means = {group: mean for group in GROUPS if (mean := mean_lead(figures.of(group)))}
    height = ROW * (len(means) + 3)
    size = {"width": str(WIDTH), "height": str(height), "font-family": "sans-serif", "font-size": "12"}
    svg = ElementTree.Element("svg", size, xmlns="http://www.w3.org/2000/svg")

    def add(tag: str, content: str | None = None, **attributes: object) -> None:
        named = {name.replace("_", "-"): str(value) for name, value in attributes.items()}
        ElementTree.SubElement(svg, tag, named).text = content

    octaves = [0, 1, *(math.log2(result.lead() or 1) for result in figures.results)]
    low, high = math.floor(min(octaves)), math.ceil(max(octaves))

    def x_of(lead: float) -> int:
        return AXIS_START + round((math.log2(lead) - low) / (high - low) * (WIDTH - AXIS_START - MARGIN))

    add("rect", width=WIDTH, height=height, fill="white")
    add("text", TITLE if means else "Nothing has been measured.", x=10, y=20, fill=INK, font_size=14)
    for tick in (2.0**octave for octave in range(low, high + 1)):
        add("path", d=f"M{x_of(tick)} {2 * ROW}V{height - ROW // 2}", stroke=INK if tick == 1 else GRID)
        add("text", f"{Fraction(tick)}x", x=x_of(tick), y=2 * ROW - 4, fill=INK, text_anchor="middle")
    for place, group in enumerate(sorted(means, key=lambda group: not GROUPS[group].is_jobs)):
        y, mean = ROW * (place + 3) - 4, means[group]
        left, right = sorted([x_of(1), x_of(mean)])
        add("text", GROUPS[group].title.replace("`", ""), x=TITLES_END, y=y, fill=INK, text_anchor="end")
        add("text", f"{mean:.2f}x", x=AXIS_START - 14, y=y, fill=INK, text_anchor="end", font_weight="bold")
        add("rect", x=left, y=y - 12, width=right - left, height=16, fill=AHEAD if mean >= 1 else BEHIND)
        for lead in filter(None, (result.lead() for result in figures.of(group))):
            add("circle", cx=x_of(lead), cy=y - 4, r=3, fill=INK)
    ElementTree.indent(svg)
    return ElementTree.tostring(svg, "unicode") + "\n"
