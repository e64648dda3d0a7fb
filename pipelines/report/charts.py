"""Line charts that are legible in greyscale, with legends in any script."""

import io
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from unicodedata import east_asian_width

from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

# The colourblind-safe palette of Okabe and Ito.
_COLORS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
_MARKERS = "os^DvP*X<>ph"
_MAX_MARKERS_PER_LINE = 16
_DEFAULT_FONT = "DejaVu Sans"  # Bundled with matplotlib.
RC_PARAMS: Any = {
    "text.parse_math": False,  # System names may contain "$".
    "svg.hashsalt": "unflicker",
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_WIDTH_INCHES, _HEIGHT_INCHES, _LEGEND_ROW_INCHES = 4.8, 3.2, 0.17
# Legend label widths: per line, per line of wide characters, and in a two-column legend.
_MAX_LABEL_CHARS, _MAX_WIDE_LABEL_CHARS, _MAX_TWO_COLUMN_LABEL_CHARS = 48, 32, 18


class RenderedFigure(NamedTuple):
    name: str
    caption: str
    svg: bytes
    pdf: bytes


def _assign_styles(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Assign a unique marker to each name. In "MODEL, VARIANT", MODEL selects the colour."""
    parts = [name.partition(", ") for name in names]
    models = list(dict.fromkeys(model for model, _, _ in parts))
    variants = list(dict.fromkeys(variant or model for model, _, variant in parts))
    styles = {}
    for index, (name, (model, _, variant)) in enumerate(zip(names, parts, strict=True)):
        color = _COLORS[models.index(model) % len(_COLORS)]
        is_hollow = (index + index // len(_MARKERS)) % 2
        styles[name] = {
            "color": color,
            "linestyle": _LINE_STYLES[variants.index(variant or model) % len(_LINE_STYLES)],
            "linewidth": 1.2,
            "marker": _MARKERS[index % len(_MARKERS)],
            "markersize": 5,
            "markerfacecolor": "white" if is_hollow else color,
        }
    return styles


def _select_fonts(texts: Iterable[str]) -> tuple[list[str], set[str]]:
    """Return installed font families that cover `texts`, and the characters that none covers."""
    missing, families = set("".join(texts)), []
    font_paths = {
        font.name: font.fname
        for font in font_manager.fontManager.ttflist
        # The Last Resort font has only placeholder glyphs.
        if (font.style, font.weight) == ("normal", 400) and "Last Resort" not in font.name
    }
    for family in (_DEFAULT_FONT, *sorted(font_paths)):
        if not missing:
            break
        font = font_manager.get_font(font_paths[family])
        if covered := {character for character in missing if font.get_char_index(ord(character))}:
            families.append(family)
            missing -= covered
    return families or [_DEFAULT_FONT], missing


def _wrap_label(label: str) -> str:
    is_wide = any(east_asian_width(character) == "W" for character in label)
    return textwrap.fill(label, _MAX_WIDE_LABEL_CHARS if is_wide else _MAX_LABEL_CHARS)


class Chart:
    """A line chart. A series has the same style and number in all charts with equal `names`."""

    def __init__(self, x_label: str, y_label: str, names: Sequence[str]) -> None:
        self._names, self.styles = list(names), _assign_styles(names)
        self._figure = Figure(layout="constrained")
        self.axes = self._figure.add_subplot(xlabel=x_label, ylabel=y_label)
        self.axes.grid(alpha=0.25)
        self._lines: dict[str, Line2D] = {}

    def plot_series(self, name: str, xs: Sequence[float], ys: Sequence[float]) -> None:
        style: dict[str, Any] = self.styles[name] | {
            "markevery": 1 + len(xs) // _MAX_MARKERS_PER_LINE
        }
        if len(xs) == 1:
            style |= {"linestyle": "none", "markersize": 7, "zorder": 3}
        [self._lines[name]] = self.axes.plot(xs, ys, clip_on=False, **style)

    def render_figure(self, name: str, caption: str) -> RenderedFigure:
        """Add the legend and render. Labels that no font covers are moved to `caption`."""
        families, missing = _select_fonts(self._lines)
        labels = []
        for label in self._lines:
            if missing.intersection(label):
                placeholder = f"system {self._names.index(label) + 1}"
                caption += f" “{placeholder}” stands for “{label}”, which no installed font covers."
                label = placeholder
            labels.append(_wrap_label(label))
        column_count = 2 if max(map(len, labels)) <= _MAX_TWO_COLUMN_LABEL_CHARS else 1
        self._figure.legend(
            list(self._lines.values()),
            labels,
            loc="outside lower center",
            ncols=column_count,
            frameon=False,
            handlelength=4,
            prop={"family": families, "size": 8},
        )
        row_count = -(-sum(label.count("\n") + 1 for label in labels) // column_count)
        self._figure.set_size_inches(_WIDTH_INCHES, _HEIGHT_INCHES + row_count * _LEGEND_ROW_INCHES)
        self._figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
        self._figure.set_layout_engine("none")  # Reuse the layout, which takes half of the time.
        self._figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        return RenderedFigure(name, caption, svg.getvalue(), pdf.getvalue())
