"""What an archive says, as typed facts and in words, for `certify`, `show` and `audit` alike.

It copies the archive's numbers and rounds them for print. It derives no bound and checks nothing.
A sentence belongs here only if the auditor checks every field that it rests on.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from witnesses.archive import Archive
    from witnesses.statements.facts import Facts

# The tag of a claim names its class of facts, `<Tag>Facts`, and the file of that class, unless it is here.
SHARED_FILES = dict.fromkeys(("window", "region", "flip", "fold"), "intervals") | {"graph": "chaos"}


def facts_of(archive: "Archive") -> "Facts":
    """Raises ArchiveError if the claim's parts do not fit each other."""
    kind = str(archive.claim.__struct_config__.tag)
    return resolve_name(f"{__name__}.{SHARED_FILES.get(kind, kind)}:{kind.title()}Facts").of(archive)
