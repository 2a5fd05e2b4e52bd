"""How a result or a verdict looks in a Python session."""

import html
from typing import Any

from witnesses.statements.display import printable

MAX_SUMMARY = 300  # characters


class Shown:
    """Its `repr` is one line. IPython and notebooks show the whole statement, as text."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # `dataclass` writes a repr unless the class itself has one, and IPython prefers the nearest method.
        for name in "__repr__", "_repr_pretty_":
            setattr(cls, name, getattr(Shown, name))

    def _shown(self) -> list[str]:
        """A line that sums it up, and then the whole of it."""
        raise NotImplementedError

    def __repr__(self) -> str:
        summary = printable(self._shown()[0])
        return f"<{type(self).__name__} {summary[:MAX_SUMMARY]}{'…' * (len(summary) > MAX_SUMMARY)}>"

    def __str__(self) -> str:
        return "\n".join(map(printable, self._shown()))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self), quote=False)}</pre>'
