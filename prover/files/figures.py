"""How every figure is made: its style, the caption that names its map, and its bytes in each format.

matplotlib is slow to import, so that happens only when something is drawn.
"""

import io
import textwrap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from prover.files import outputs
from prover.runtime.errors import BadInput
from witnesses.records.subjects import Chat, LanguageModel, Subject
from witnesses.statements.display import printable, quoted
from witnesses.statements.subject import exactly, parameter_name, source_name

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = tuple(suffix[1:] for suffix in outputs.PICTURE.suffixes)
FONT = "DejaVu Sans"  # which comes with matplotlib
LONGEST = 240  # characters of one text in a caption
CAPTION_SIZE = 7.5  # points
BESIDE: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1.01), "frameon": False}  # of a legend
_STYLE: Any = {
    "text.parse_math": False,
    "font.family": FONT,
    "legend.fontsize": 8,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "svg.hashsalt": "orbitproof",
}
_UNDATED: dict[str, dict[str, None]] = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def check_format(name: str) -> None:
    if name not in FORMATS:
        raise BadInput(f"the figures must be {' or '.join(FORMATS)}, not {name!r}")


def shortened(text: str, most: int = LONGEST) -> str:
    """The text without its middle, if it is too long."""
    return text if len(text) <= most else f"{text[: most // 2]} … {text[3 - (most + 1) // 2 :]}"


def _prompt(subject: LanguageModel) -> list[str]:
    prompt = subject.prompt
    if prompt is None:
        return [f"Token ids: {shortened(str(subject.token_ids))}"]
    texts = (
        {"System": prompt.system, "User": prompt.user} if isinstance(prompt, Chat) else {"Text": prompt.text}
    )
    return [f"{role}: {shortened(quoted(text))}" for role, text in texts.items() if text is not None]


def _constants(subject: LanguageModel, varied: Collection[str]) -> Iterator[str]:
    if not any(name.endswith("temperature") for name in varied):
        yield f"{'log10 T' if subject.temperature_scale == 'log10' else 'T'} = {exactly(subject.temperature)}"
    for index, steering in enumerate(subject.steering):
        value = "" if (name := parameter_name(subject, index)) in varied else f" = {exactly(steering.alpha)}"
        yield f"steering after layer {steering.layer} with {name}{value}"
    if blend := subject.blend:
        weight = "" if "blend" in varied else f" with weight {exactly(blend.weight)}"
        yield f"token {blend.token_id} blended in at position {blend.position}{weight}"
    if subject.memory.mantissa and "memory" not in varied:
        yield f"memory {exactly(subject.memory)}"
    yield from [f"window {subject.window}"] * (subject.window > 1)
    yield from ["a logit bias"] * bool(subject.logit_bias)


def caption(subject: Subject, varied: Collection[str] = ()) -> str:
    """The model and the prompt, with the constants that are not `varied`. A folder goes by its own name."""
    if not isinstance(subject, LanguageModel):
        return f"Map: {shortened(printable(subject.name))}"
    sources = filter(None, (subject.checkpoint, subject.adapter))
    model = " with the adapter ".join(shortened(printable(source_name(source))) for source in sources)
    constants = shortened(", ".join(_constants(subject, varied)))
    return f"Model: {model}{f', {constants}' * bool(constants)}\n{'   '.join(_prompt(subject))}"


def _drawable(text: str) -> str:
    """The text with the characters that the font lacks escaped. Lines stay."""
    from matplotlib import font_manager

    font = font_manager.get_font(font_manager.findfont(FONT))
    lines = map(printable, text.split("\n"))
    return "\n".join("".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in s) for s in lines)


def _bytes(figure: "Figure", words: str, format: str) -> bytes:
    """Cut to what is drawn, with the caption below all of that."""
    from matplotlib.text import Text
    from matplotlib.transforms import Bbox

    for text in figure.findobj(Text):
        text.set_text(_drawable(text.get_text()))
    figure.draw_without_rendering()
    figure.set_layout_engine(None)
    for legend in figure.legends:  # which would follow the edges when they are cut
        legend.set_bbox_to_anchor((0, 0, 1, 1), figure.transFigure)
    box = figure.get_tightbbox()
    wrapper = textwrap.TextWrapper(int(box.width * 72 / (0.56 * CAPTION_SIZE)), break_on_hyphens=False)
    below = figure.text(
        box.x0 / figure.get_figwidth(),
        (box.y0 - 0.1) / figure.get_figheight(),
        "\n".join(map(wrapper.fill, _drawable(words).split("\n"))),
        va="top",
        size=CAPTION_SIZE,
        color="#444444",
    )
    box = Bbox.union([box, below.get_window_extent().transformed(figure.dpi_scale_trans.inverted())])
    metadata = {"Title": " ".join(words.split("\n")), **_UNDATED.get(format, {})}
    figure.savefig(
        data := io.BytesIO(), format=format, dpi=130, bbox_inches=box.padded(0.1), metadata=metadata
    )
    return data.getvalue()


@contextmanager
def drawing(
    write: Callable[[bytes], None], format: str, words: str, size: tuple[float, float], **options: Any
) -> Iterator["Figure"]:
    """A figure whose bytes go to `write`, with `words` for its caption. The same figure gives the same bytes.

    No text is read as mathematics, whatever the user's own settings of matplotlib.
    """
    from matplotlib import rc_context, rcParams, rcParamsDefault
    from matplotlib.figure import Figure

    with rc_context({key: rcParamsDefault[key] for key in rcParams if key != "backend"} | _STYLE):
        yield (figure := Figure(size, **options))
        data = _bytes(figure, words, format)
    write(data)


@contextmanager
def figure_file(path: outputs.Name, words: str, size: tuple[float, float]) -> Iterator["Figure"]:
    """A figure that goes through the guard to `path`, in the format of its suffix."""
    outputs.Outputs().file(path, outputs.PICTURE)
    format = Path(path).suffix[1:].lower()
    with drawing(
        lambda data: outputs.write(path, outputs.PICTURE, data), format, words, size, layout="constrained"
    ) as figure:
        yield figure


def logarithmic(axes: Any) -> None:
    """Make the vertical axis so, over whole decades. matplotlib's own labels for it are mathematics."""
    axes.set_yscale("log")
    low, high = np.log10(axes.get_ylim())
    axes.set_ylim(10 ** np.floor(low), 10 ** np.ceil(high))
    axes.yaxis.set_major_formatter("{x:.0e}")
    axes.minorticks_off()
