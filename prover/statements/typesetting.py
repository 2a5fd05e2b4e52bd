"""One line of a statement as LaTeX: plain ASCII that needs no package, whatever the line holds.

Texts in double quotes are the user's, and are set letter by letter. Elsewhere numbers, single letters and
symbols become formulas. Every other character is escaped.
"""

import itertools
import re
import string
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

CODEPOINT = r"\providecommand{\codepoint}[1]{$\langle$U+#1$\rangle$\allowbreak}"
LONG_WORD = 32  # characters, after which a user's text may break even without a space


def _table(pairs: str) -> dict[str, str]:
    return {pair[0]: pair[1:] for pair in pairs.split()}


ESCAPES = _table(
    r"""#\# $\$ %\% &\& _\_ {\{ }\} \\textbackslash{} ~\textasciitilde{} ^\textasciicircum{} `{`}
    <\textless{} >\textgreater{} |\textbar{} "\texttt{\symbol{34}} ß\ss{} æ\ae{} œ\oe{} ø\o{}"""
)
TYPED = "$_{}\\~^<>|"  # which LaTeX would take from other fonts, though typewriter type has them
PUNCTUATION = _table("‘` ’' “`` ”'' –-- —---")  # which only roman type has
ACCENTS = _table("\u0300` \u0301' \u0302^ \u0303~ \u0304= \u0306u \u0308\" \u030ar \u030cv \u0327c")
OPERATORS = _table(r"== ++ −- ·\cdot ×\times ±\pm << >> ≤\le ≥\ge ≠\ne ≈\approx ∈\in →\to ↦\mapsto")
SYMBOLS = _table(r"⌈\lceil ⌉\rceil ⌊\lfloor ⌋\rfloor ‖\| ∞\infty √\surd ∂\partial …\ldots ℓ\ell")
SYMBOLS |= {"′": "'", "*": "^{*}", "ᵀ": r"^{\top}"}
GREEK = _table(
    r"""α\alpha β\beta γ\gamma δ\delta ε\varepsilon ζ\zeta η\eta θ\theta κ\kappa λ\lambda μ\mu ν\nu ξ\xi π\pi
    ρ\rho σ\sigma τ\tau φ\varphi χ\chi ψ\psi ω\omega Δ\Delta Σ\Sigma Φ\Phi"""
)
NAMES = {"log10_temperature": r"\log_{10} T", "log10": r"\log_{10}", "ln": r"\ln", "alpha": r"\alpha"}
NAMES |= {name: f"\\{name}" for name in ("exp", "sin", "cos", "tanh")}

TOKEN = re.compile(
    r"""(?P<text>"(?:[^"\\]|\\.)*")
    |(?P<name>(?:log10_temperature|log10|ln|alpha\d*)(?![\w/-])|(?:exp|sin|cos|tanh)(?=\())
    |(?P<code>`[^`]+`|generate\(.*\)|[0-9a-f]{40,}|[\w.-]+/[\w./-]*\w|[\w-]{2,}(?:[_.][A-Za-z][\w-]*)+)
    |(?P<number>-?\d+(?:\.\d+)?(?:e[-+]?\d+)?(?![\w-]))
    |(?P<power>\^-?\w+)
    |(?P<term>[A-Za-z]{2,}(?=\ ·)|softmax)
    |(?P<letter>(?:[B-HJ-Zb-z]|(?<=[+−=]\ )a|a(?=\ in\ )|(?<=[^.]\ )A|A(?=\ writes))(?![\w'-]))
    |(?P<word>\w[\w'-]*)
    |(?P<space>\ +)
    |(?P<other>.)""",
    re.ASCII | re.VERBOSE | re.DOTALL,
)


class _Piece(NamedTuple):
    """How it is set in a formula and outside one. None where it cannot stand."""

    math: str | None
    prose: str | None


def _character(character: str) -> str:
    if character in ESCAPES or " " <= character <= "~":
        return ESCAPES.get(character, character)
    if character in PUNCTUATION:
        return f"\\textrm{{{PUNCTUATION[character]}}}"
    parts = unicodedata.normalize("NFD", character)
    composed = unicodedata.is_normalized("NFC", character)  # or two characters would look the same
    if composed and parts[0] in string.ascii_letters and parts[1:] in ACCENTS:
        return f"\\{ACCENTS[parts[1:]]}{{{parts[0]}}}"
    return f"\\codepoint{{{ord(character):04X}}}"


def verbatim(text: str, breakable: bool = True) -> str:
    """In typewriter type, with every space kept and no ligature."""
    parts, run = list[str](), 0
    for before, character, after in zip(f" {text}", text, f"{text[1:]} ", strict=False):
        run = 0 if character == " " else run + 1
        if character == " " and " " in (before, after):
            parts.append(r"\nobreak\ " if not parts or after != " " else r"\ \null ")
        elif character in TYPED:
            parts.append(f"\\symbol{{{ord(character)}}}")
        else:
            parts.append("{}" * (before == character in "-,'") + _character(character))
        if breakable and run and run % LONG_WORD == 0:
            parts.append(r"\allowbreak ")
    return f"\\texttt{{{''.join(parts)}}}"


def _number(text: str) -> _Piece:
    digits, _, exponent = text.partition("e")
    if exponent:
        scale = f"10^{{{exponent.lstrip('+').replace('-0', '-')}}}"
        return _Piece(scale if digits == "1" else rf"{digits} \times {scale}", None)
    return _Piece(text, None if text.startswith("-") else text)


def _symbol(character: str) -> _Piece:
    if character in "()[]/,;":
        return _Piece(character, character)
    script, _, code = unicodedata.decomposition(character).partition(" ")
    math = (OPERATORS | SYMBOLS | GREEK).get(character)
    if not math and script in ("<super>", "<sub>") and character.isdigit():
        math = f"{'^' if script == '<super>' else '_'}{{{chr(int(code, 16))}}}"
    return _Piece(math, None if math else _character(character))


def _pieces(line: str) -> Iterator[_Piece]:
    depth = 0
    for match in TOKEN.finditer(line):
        kind, text = match.lastgroup, match[0]
        depth += (text in ("(", "[")) - (text in (")", "]"))
        if kind == "text":
            yield _Piece(None, f"``{verbatim(text[1:-1])}''")
        elif kind == "code":
            yield _Piece(None, verbatim(text.strip("`"), breakable=len(text) > 2 * LONG_WORD))
        elif kind == "name":
            yield _Piece(NAMES.get(text) or rf"\alpha_{{{text.removeprefix('alpha')}}}", None)
        elif kind == "number":
            yield _number(text)
        elif kind == "power" and "_" not in text:
            yield _Piece(f"^{{{text[1:]}}}", None)
        elif kind in ("term", "letter"):
            yield _Piece(rf"\mathrm{{{text}}}" if kind == "term" else text, None)
        elif kind == "space":
            yield _Piece(" ", " ") if text == " " else _Piece(None, r"\quad ")
        elif kind == "other" and (depth > 0 or text not in ",;"):
            yield _symbol(text)
        else:
            yield _Piece(None, "".join(map(_character, text)))


def _formula(atoms: list[str]) -> str:
    """TeX drops spaces, so that two numbers would run together, and it allows a letter one exponent."""
    spaced, parts, last = {*OPERATORS.values(), ",", ";", "/", r"\ln", r"\log_{10}"}, [], ""
    for before, atom, after in zip(["", *atoms], atoms, [*atoms[1:], ""], strict=False):
        if atom == " ":
            parts.append(" " if spaced & {before, after} else r"\ " if after[:1].isdigit() else r"\,")
            continue
        parts.append("{}" * bool(atom[0] in "^_'" and set(last) & set("^_'")))
        parts.append(" " * bool(re.search(r"\\\w+$", before) and atom[0].isalpha()) + atom)
        last = atom
    return f"${''.join(parts)}$"


def typeset(line: str) -> str:
    parts = []
    for fits, group in itertools.groupby(_pieces(line), lambda piece: piece.math is not None):
        run = list(group)
        first = last = 0
        if fits and any(piece.prose is None for piece in run):
            first = min(i for i, piece in enumerate(run) if piece.prose not in tuple(" ,;)]/"))
            last = max(i for i, piece in enumerate(run, 1) if piece.prose not in tuple(" ,;([/"))
        formula = _formula([piece.math or "" for piece in run[first:last]]) if last else ""
        parts += [*(piece.prose for piece in run[:first]), formula, *(piece.prose for piece in run[last:])]
    return "".join(map(str, parts))
