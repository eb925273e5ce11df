"""A report's graph as SVG: one row for each step of depth, and one colour for each cluster."""

import collections
import dataclasses
import html
import itertools
import statistics
from collections.abc import Sequence

from xlalite._reports.findings import Op
from xlalite._reports.wording import duration, origin

MOST_OPS = 5000
_WIDTH, _HEIGHT, _COLUMN, _GAP, _MARGIN = 136, 24, 150, 18, 12
_LINE, _MOST_LINES = 20, 10  # Of the ops in a loop or a branch.
_MOST_IN_A_ROW = 5  # More boxes would shrink a picture that fits the page until its labels cannot be read.
_LANE, _ALL_LANES = 16, 160  # The room that an edge takes where it passes a row, and that all of them may take.
_MOST_WIDTH = _MOST_IN_A_ROW * _COLUMN + _ALL_LANES
_LONGEST_ROUTED = 60  # An edge over more rows goes straight, so that the work stays linear.
_MOST_LETTERS = 20


def colour(cluster: int | None) -> str:
    """Steps of the golden angle keep neighbouring clusters apart."""
    return "#eceef1" if cluster is None else f"hsl({(cluster * 137.5 + 205) % 360:.0f} 75% 80%)"


@dataclasses.dataclass(eq=False)
class _Spot:
    """The place of an op, or of an edge that passes a row."""

    row: int
    width: float
    above: list["_Spot"] = dataclasses.field(default_factory=list)
    below: list["_Spot"] = dataclasses.field(default_factory=list)
    x: float = 0
    y: int = 0
    height: int = _HEIGHT


def drawn_ops(ops: Sequence[Op]) -> dict[int, Op]:
    """By their places in the report. Reads of variables would crowd out the rest."""
    return {place: op for place, op in enumerate(ops) if op.type != "ReadVariableOp"}


def picture(ops: dict[int, Op]) -> str:
    names = {op.name for op in ops.values()}
    edges = [(source, op.name) for op in ops.values() for source in op.inputs if source in names]
    spots = {name: _Spot(row, _COLUMN) for name, row in _rows_of(list(ops.values()), edges).items()}
    routes = [_route(spots[source], spots[user]) for source, user in edges]
    everything = [*spots.values(), *(spot for route in routes for spot in route[1:-1])]
    lanes = collections.Counter(spot.row for spot in everything[len(spots) :])
    for spot in everything[len(spots) :]:
        spot.width = min(_LANE, _ALL_LANES / lanes[spot.row])
    _arrange(everything)
    for op in ops.values():
        spots[op.name].height += _LINE * len(_body_lines(op))
    _stack_rows(everything)

    width = max(spot.x + spot.width / 2 for spot in everything) + _MARGIN
    height = max(spot.y + spot.height for spot in everything) + _MARGIN
    shapes = [*map(_edge, routes), *(_box(place, op, spots[op.name]) for place, op in ops.items())]
    size = f'viewBox="0 0 {width:.0f} {height}" style="max-width:{width:.0f}px"'
    return f'<svg role="img" aria-label="The graph" {size}>{"".join(shapes)}</svg>'


def _rows_of(ops: list[Op], edges: list[tuple[str, str]]) -> dict[str, int]:
    rows = dict.fromkeys((op.name for op in ops), 0)
    users, sources = collections.defaultdict(list), collections.defaultdict(list)
    for source, user in edges:
        rows[user] = max(rows[user], rows[source] + 1)
        users[source].append(user)
        sources[user].append(source)
    # Rows are filled from the bottom, so side branches, such as the arithmetic on a layer's weights, sink to where they
    # are needed. An op whose row is full moves up. One branch is placed after the other, so each stays together.
    filled: collections.Counter[int] = collections.Counter()
    unplaced_users = {name: len(users[name]) for name in rows}
    ready = sorted((name for name in rows if not users[name]), key=rows.__getitem__, reverse=True)
    bottom = max(rows.values())
    while ready:
        name = ready.pop()
        row = min((rows[user] - 1 for user in users[name]), default=bottom)
        while filled[row] == _MOST_IN_A_ROW:
            row -= 1
        filled[row] += 1
        rows[name] = row
        for source in sources[name]:
            unplaced_users[source] -= 1
            ready += [] if unplaced_users[source] else [source]
    top = min(rows.values())
    return {name: row - top for name, row in rows.items()}


def _route(source: _Spot, user: _Spot) -> list[_Spot]:
    passed = range(source.row + 1, user.row)
    route = [source, *(_Spot(row, _LANE) for row in passed if len(passed) <= _LONGEST_ROUTED), user]
    for upper, lower in itertools.pairwise(route):
        upper.below.append(lower)
        lower.above.append(upper)
    return route


def _arrange(spots: list[_Spot]) -> None:
    """Sweeps down and up, moving each spot towards its neighbours in the row before."""
    by_row = collections.defaultdict(list)
    for spot in spots:
        by_row[spot.row].append(spot)
    rows = [by_row[row] for row in sorted(by_row)]
    for is_down in (True, False, True, False):
        for row in rows if is_down else reversed(rows):
            for spot in row:
                spot.x = statistics.fmean(other.x for other in (spot.above if is_down else spot.below) or [spot])
            _spread(row)
    centres = [(row[0].x + row[-1].x) / 2 for row in rows]
    # Takes out the sideways drift of a long graph.
    for place, row in enumerate(rows):
        drift = statistics.fmean(centres[max(place - 12, 0) : place + 13])
        for spot in row:
            spot.x -= drift
        _confine(row)
    left = min(spot.x - spot.width / 2 for spot in spots)
    for spot in spots:
        spot.x += _MARGIN - left


def _confine(row: list[_Spot]) -> None:
    """Pushes the spots of a sorted row in from both sides."""
    for side, spots in ((1, row), (-1, row[::-1])):
        border = -_MOST_WIDTH / 2
        for spot in spots:
            spot.x = side * max(side * spot.x, border + spot.width / 2)
            border = side * spot.x + spot.width / 2


def _stack_rows(spots: list[_Spot]) -> None:
    heights: dict[int, int] = collections.defaultdict(int)
    for spot in spots:
        heights[spot.row] = max(heights[spot.row], spot.height)
    tops = list(itertools.accumulate((heights[row] + _GAP for row in range(max(heights))), initial=_MARGIN))
    for spot in spots:
        spot.y = tops[spot.row]


def _spread(row: list[_Spot]) -> None:
    row.sort(key=lambda spot: spot.x)
    wanted = statistics.fmean(spot.x for spot in row)
    for left, right in itertools.pairwise(row):
        right.x = max(right.x, left.x + (left.width + right.width) / 2)
    shift = statistics.fmean(spot.x for spot in row) - wanted
    for spot in row:
        spot.x -= shift


def _edge(route: list[_Spot]) -> str:
    path = f"M{route[0].x:.0f} {route[0].y + route[0].height}"
    for upper, lower in itertools.pairwise(route):
        middle = lower.y - _GAP // 2
        path += f"V{lower.y - _GAP}C{upper.x:.0f} {middle} {lower.x:.0f} {middle} {lower.x:.0f} {lower.y}"
    return f'<path d="{path}"/>'


def _body_lines(op: Op) -> list[str]:
    counts = collections.Counter(op.body).most_common()
    lines = [name if count == 1 else f"{count} {name}" for name, count in counts[:_MOST_LINES]]
    rest = sum(count for _, count in counts[_MOST_LINES:])
    return [*lines, f"and {rest} more"] if rest else lines


def _label(content: str, y: int) -> str:
    short = content if len(content) <= _MOST_LETTERS else content[: _MOST_LETTERS - 1] + "…"
    return f'<text y="{y}">{html.escape(short)}</text>'


def _box(place: int, op: Op, spot: _Spot) -> str:
    """That of a loop or a branch goes around the ops of its body."""
    body = "".join(
        f'<rect class="inner" x="{4 - _WIDTH // 2}" y="{top}" width="{_WIDTH - 8}" height="{_LINE - 3}" rx="3"/>'
        + _label(line, top + 13)
        for line, top in zip(_body_lines(op), itertools.count(_HEIGHT - 1, _LINE))
    )
    lines = [f"{op.type} {op.name}", op.reason or f"in cluster {op.cluster}", f"{duration(op.seconds)} in TensorFlow"]
    hint = "\n".join(filter(None, [*lines, origin(op), op.source.text if op.source else ""]))
    return (
        f'<g class="op{place} cluster{op.cluster}" transform="translate({spot.x:.0f} {spot.y})">'
        f"<title>{html.escape(hint)}</title>"
        f'<rect x="{-_WIDTH // 2}" width="{_WIDTH}" height="{spot.height}" rx="5" fill="{colour(op.cluster)}"/>'
        f"{_label(op.type, 16)}{body}</g>"
    )
