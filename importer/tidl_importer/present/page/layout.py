"""Placing a net's records on the page: top to bottom, with a lane for each edge that skips."""

from dataclasses import dataclass, field

NODE_WIDTH, NODE_HEIGHT = 250, 58
_LANE_WIDTH, _GAP, _ROW = 4, 14, 84


@dataclass(eq=False)
class _Item:
    """A record, or an edge on its way past a row."""

    width: int
    parents: list["_Item"] = field(default_factory=list)
    x: float = 0
    row: int = 0

    @property
    def top(self) -> float:
        return _GAP + self.row * _ROW


@dataclass
class Drawing:
    # Each record's top left corner; each edge's SVG path, with the records at its ends.
    corners: list[tuple[float, float]]
    edges: list[tuple[str, int, int]]
    size: tuple[float, float]


def lay_out(reads: list[list[int]]) -> Drawing:
    """`reads` has, for each node, the earlier nodes that it reads."""
    nodes: list[_Item] = []
    trails: dict[int, list[_Item]] = {}
    links = []
    for index, sources in enumerate(reads):
        node = _Item(NODE_WIDTH, row=max((nodes[s].row + 1 for s in sources), default=0))
        for source in sources:
            trail = trails[source]
            while trail[-1].row < node.row - 1:
                trail.append(_Item(_LANE_WIDTH, [trail[-1]], row=trail[-1].row + 1))
            route = trail[: node.row - trail[0].row]
            node.parents.append(route[-1])
            links.append(([*route, node], source, index))
        nodes.append(node)
        trails[index] = [node]
    items = [item for trail in trails.values() for item in trail]
    for row in range(max(item.row for item in items) + 1):
        _place([item for item in items if item.row == row])
    left = min(item.x - item.width / 2 for item in items) - _GAP
    for item in items:
        item.x = round(item.x - left)
    return Drawing(
        [(node.x - NODE_WIDTH / 2, node.top) for node in nodes],
        [(_path(route), source, target) for route, source, target in links],
        (max(item.x + item.width / 2 for item in items) + _GAP, max(n.top for n in nodes) + _ROW),
    )


def _place(row: list[_Item]) -> None:
    """Each as near below its parents as the others allow; records keep their place before lanes."""

    def wanted(item: _Item) -> float:
        parents = [p for p in item.parents if p.width == NODE_WIDTH] or item.parents
        return sum(parent.x for parent in parents) / max(len(parents), 1)

    row.sort(key=lambda item: (wanted(item), -item.width))
    edge = -float("inf")
    for item in row:
        item.x = max(wanted(item), edge + _GAP + item.width / 2)
        edge = item.x + item.width / 2
    records = [item for item in row if item.width == NODE_WIDTH]
    shift = sum(item.x - wanted(item) for item in records) / max(len(records), 1)
    for item in row:
        item.x -= shift


def _path(route: list[_Item]) -> str:
    x, y = route[0].x, route[0].top + NODE_HEIGHT
    parts = [f"M{x},{y}"]
    for item in route[1:]:
        middle = (y + item.top) / 2
        parts.append(f"C{x},{middle} {item.x},{middle} {item.x},{item.top}")
        x, y = item.x, item.top + NODE_HEIGHT
        if item is not route[-1]:
            parts.append(f"V{y}")
    return " ".join(parts)
