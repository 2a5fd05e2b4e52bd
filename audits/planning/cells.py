"""The plan for chaos, which rests on cells and on an orbit."""

from audits.network.map import Network
from audits.planning import effort, points
from witnesses.archive import Archive
from witnesses.records.cells import Graph


def first_seconds(archive: Archive) -> float:
    claim, size = archive.claim, archive.models[0].center.shape[0] if archive.models else 0
    assert isinstance(claim, Graph)
    ovals = [oval.axes for cell in claim.cells for oval in (cell.across, cell.spread)]
    unpacking = 2e-4 + max(len(axes.data) for axes in ovals) * 4e-6
    seconds = len(claim.links) * (unpacking + effort.step(size, max(axes.shape[-1] for axes in ovals), []))
    seconds += (len(claim.cells) + len(claim.fences.pairs)) * unpacking
    return seconds + len(claim.cells) ** 2 * (size + 8) * 3e-7 + points.first_seconds(archive)


def second_seconds(archive: Archive, network: Network) -> float:
    assert isinstance(archive.claim, Graph)
    return effort.passes(network, 2.5 * (len(archive.models) + len(archive.claim.cells)))
