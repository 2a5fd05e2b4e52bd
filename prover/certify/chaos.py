"""`certify chaos`."""

from concurrent.futures import Executor

import numpy as np
from threadpoolctl import threadpool_limits

from prover.arithmetic.balls import require
from prover.certify.cells import FINE
from prover.certify.cycles import Cycle, ProvedOrbit
from prover.certify.growth import Graph, Seed, best_graph
from prover.certify.job import MapJob
from prover.certify.saving import quantized
from prover.enclosure.cached import remembered
from prover.maps.formula import FormulaMap
from prover.maps.protocol import Map
from prover.model.problem import Problem
from prover.runtime.errors import NotProved, check_count
from prover.search import graphs
from prover.search.fences import Coding
from prover.search.given import Points, Sought
from prover.search.saddles import Saddle, saddles
from prover.search.shooting import FloatStep
from prover.statements.result import Result
from prover.theorems import entropy
from witnesses.records import cells as records
from witnesses.statements.chaos import ChaosFacts

BUDGETS = {False: 1000, True: 40}  # by whether models are costly, which those of a formula are not
KEPT_WIDTH = 128  # from here on a model's float steps are worth caching


def _steps(job: MapJob) -> FloatStep:
    """A run with a larger budget finds the float steps of the smaller in the cache, as it does its models."""
    if (setting := job.setting) is None or setting.network.width < KEPT_WIDTH:
        return job.map.step
    return lambda x: remembered(setting, ("float steps", x), np.ndarray, lambda: job.map.step(x))


def _texts(cells: list[records.Cell], links: list[records.Link]) -> records.Texts | None:
    found = graphs.words([cell.token for cell in cells], [(link.source, link.target) for link in links])
    if found is None:
        return None
    growth = entropy.growth(found.successors, found.weights, found.radius)
    entropy.distinct(texts := records.Texts(found.groups, found.successors, growth), cells, links)
    return texts


def _result(job: MapJob, orbit: ProvedOrbit, graph: Graph) -> Result[ChaosFacts]:
    mesh, period = graph.mesh, len(orbit.models)
    cells, links = mesh.proved()
    coding, kept = Coding(mesh.sites, mesh.cells, mesh.links), mesh.linked()
    symbols, close = coding.symbols[kept].tolist(), np.searchsorted(kept, coding.pairs).tolist()
    fences = records.Fences([(i, j) for i, j in close], quantized(coding.normals, FINE))
    entropy.coded(cells, links, symbols, fences)
    pairs = [(link.source, link.target) for link in links]
    radius, weights = graphs.perron(matrix := graphs.adjacency(len(cells), pairs))
    successors = [row.tolist() for row in np.split(matrix.indices, matrix.indptr[1:-1])]
    loop = graphs.shortest_loop(matrix, [(i, j) for i, j in pairs if i < period and j != (i + 1) % period])
    tokens = [token for i in loop if (token := cells[i].token) is not None]
    claim = records.Graph(
        orbit=orbit.claim(job),
        cells=cells,
        links=links,
        symbols=symbols,
        fences=fences,
        growth=entropy.growth(successors, weights, radius),
        texts=_texts(cells, links),
        loop=loop,
        text=job.setting.decode(tokens) if job.setting and len(tokens) == len(loop) else None,
    )
    return job.result(orbit.models, claim)


def _about(job: MapJob, step: FloatStep, saddle: Saddle, asked: int | None) -> Result[ChaosFacts]:
    default = BUDGETS[costly := not isinstance(job.map, FormulaMap)]
    cycle = Cycle(job, saddle.states)
    orbit = cycle.proved(undecided=False)
    require(cycle.multiplier > 1, f"the orbit of period {cycle.period} is not unstable")
    with threadpool_limits(1), job.workers.bar("Growing the graph", asked or default) as advance:
        seed = Seed(job, step, saddle, max(saver.model.growth for saver in cycle.savers), costly)
        advance(spent := cycle.period + seed.spent)
        graph = best_graph(seed, (asked or default) - spent, asked is not None, advance)
    if graph.chart.entropy > 0:
        return _result(job, orbit, graph)
    if graph.wanted:
        raise NotProved(
            f"the budget of {asked or default} local models holds no loop besides the saddle's own; "
            f"the shortest that was found needs --budget {spent + graph.spent + graph.wanted}"
        )
    raise NotProved(
        f"no homoclinic loop of the saddle of period {cycle.period} is proved, as its cells outgrow their "
        "sites; try a larger --budget, or another saddle with --period or --centers"
    )


def certify_chaos(
    problem: Problem | Map,
    *,
    budget: int | None = None,
    period: int | None = None,
    centers: Points | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[ChaosFacts]:
    """Prove a graph of coverings, and with it lower bounds on the entropy of the map and of its text.

    The graph is grown with about `budget` local models, by default 1,000 for a formula and else 40. It starts
    from a saddle orbit: the one near `centers`, or else one that the start's trajectory passes, of `period`
    if that is given. The other arguments are those of `certify_orbit`.
    """
    if budget is not None:
        check_count("the budget", budget, 1, records.MAX_CELLS)
    job = MapJob(problem, executor, progress)
    sought = Sought(period, [] if centers is None else [job.states(centers, "centers")])

    def prove() -> Result[ChaosFacts]:
        job.prepare()
        step, failures = _steps(job), []
        try:
            for saddle in saddles(step, job.map.start, sought, job.workers):
                try:
                    return _about(job, step, saddle, budget)
                except NotProved as failure:
                    failures.append(failure)
        except NotProved as failure:
            failures.append(failure)
        raise failures[0]

    return job.run(prove)
