"""A theorem with its hypotheses, for a paper. The sentences are those of `show`, so any kind is served."""

import textwrap
from collections.abc import Iterator

from prover.statements.typesetting import CODEPOINT, typeset, verbatim
from witnesses.statements.display import printable
from witnesses.statements.facts import Facts
from witnesses.statements.subject import Hypotheses

# In the body of a document, LaTeX gives both commands the same meaning: an error message.
OPENING = r"""% From orbitproof. This file compiles by itself, and a paper can \input it. It needs no package.
\ifx\documentclass\usepackage \let\endorbitproof\relax \else
  \documentclass{article} \begin{document} \def\endorbitproof{\end{document}}
\fi
\ifcsname theorem\endcsname \else \newtheorem{theorem}{Theorem} \fi"""
CLOSING = r"\endorbitproof"
LIST = r"\begin{itemize}\raggedright\itemsep=0pt\parsep=0pt\relax"
DEEPEST = 2  # of lists


def _listed(lines: list[str], inner_size: str = "") -> Iterator[str]:
    """Each level of indentation is a level of a list."""
    depth = 0
    for line in [*"\n".join(lines).replace(",\n  and ", ", and ").split("\n"), ""]:
        level = min((len(line) - len(line.lstrip(" "))) // 2, depth + 1, DEEPEST)
        yield from [r"\end{itemize}"] * (depth - level)
        yield from [LIST + inner_size * (level > 1)] * (level - depth)
        depth, text = level, typeset(line.strip())
        if text:
            item = r"\item " * bool(level) + "{}" * text.startswith("[")
            yield from textwrap.wrap(item + text, 120, break_long_words=False, break_on_hyphens=False)


def theorem(facts: Facts, hypotheses: Hypotheses, file: tuple[str, str] | None = None) -> str:
    """`file` is the name of the archive and its SHA-256 hash."""
    body = [
        r"\begin{theorem}\upshape\sloppy",
        *_listed([*hypotheses.definitions(), *hypotheses.words()], r"\scriptsize"),
        "",
        r"\smallskip\noindent\textbf{Then the following holds.}",
        *_listed(facts.words()),
        r"\end{theorem}",
    ]
    if file:
        name, digest = file
        body += [
            rf"{{\raggedright\noindent The archive {verbatim(printable(name))} claims this theorem, and",
            r"\texttt{orbitproof audit} checks it. Its SHA-256 hash is",
            rf"{{\footnotesize{typeset(digest)}}}.\par}}",
        ]
    foreign = any(r"\codepoint{" in line for line in body)
    return "\n".join([OPENING, *[CODEPOINT] * foreign, "", *body, "", CLOSING])
