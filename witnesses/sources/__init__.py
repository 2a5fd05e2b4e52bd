"""Users' files: those that an archive pins, with their origin and their tokenizer, and files of points.

The prover and the auditor share this. Each reads configs and tensors with code of its own.
"""


class Unobtainable(OSError):
    """Something that is needed cannot be had here: a file, a hub's answer, or a working library."""


class Unsupported(ValueError):
    """The files are damaged, or mean something that is not implemented."""


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0][:400] or type(error).__name__
