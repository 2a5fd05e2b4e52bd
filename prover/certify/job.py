"""What every prover shares: the map, its workers, exact centers, and the way to a result."""

import importlib.metadata
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from typing import Any, Generic, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from prover.arithmetic.balls import balls, midpoints, point, precise
from prover.arithmetic.platform import blas_build, check_platform
from prover.certify.memory import POINT, Load, workers_for
from prover.enclosure.long import load_weights
from prover.enclosure.prefix import ACCURACY, stored_prefix
from prover.maps.formula import own_subject
from prover.maps.language import LanguageMap, OfSetting
from prover.maps.protocol import Map, Searched
from prover.model.problem import Problem
from prover.model.setting import resolve
from prover.premises.local import LocalModel
from prover.runtime.errors import OUT_OF_MEMORY, TRY_NEARBY, BadInput, NotProved
from prover.runtime.shelf import Shelf
from prover.runtime.workers import Workers
from prover.search.given import Points, read_states
from prover.search.rotation import readable
from prover.search.shooting import Solver, residuals_of
from prover.statements.result import Result
from witnesses.archive import VERSION, Archive, Claim
from witnesses.numbers import Array
from witnesses.records import claims
from witnesses.records.intervals import CurveModel
from witnesses.system.cores import idle_cores

M = TypeVar("M", bound=Searched)


def producer() -> str:
    names = "orbitproof", "python-flint", "numpy"
    return ", ".join([*(f"{name} {importlib.metadata.version(name)}" for name in names), blas_build()])


class Job(Generic[M]):
    """One proof in progress, about a map or a family of maps. `setting` is that of a language model."""

    def __init__(self, subject: M, executor: Executor | None, progress: bool, load: Load = POINT) -> None:
        self.map = subject
        self.setting = setting = subject.setting if isinstance(subject, OfSetting) else None
        self.workers = (
            workers_for(setting, executor, progress, load) if setting else Workers(executor, progress)
        )
        self.dimension = len(subject.start)
        self._loading: list[Future[None]] = []
        self._accuracy: int | None = None

    def states(self, given: Points, what: str, exact: bool = False) -> np.ndarray:
        window = self.setting.subject.window if self.setting else 1
        return read_states(given, what, self.dimension, window, exact)

    def state(self, start: Points | None) -> np.ndarray:
        """Exactly the given start, or else the map's own."""
        first, *others = self.states(self.map.start if start is None else start, "start", exact=True)
        if others:
            raise BadInput(f"start: expected one state, not {len(others) + 1}")
        return first

    def prepare(self, accuracy: int | None = ACCURACY) -> None:
        """The workers load the weights during the search. The prefix will be needed to this accuracy."""
        self._accuracy = accuracy
        if self.setting and self.workers.executor:
            self._loading += [
                self.workers.submit(load_weights, self.setting) for _ in range(self.workers.count)
            ]

    def await_preparation(self) -> None:
        if self.setting and self._accuracy:
            stored_prefix(self.setting, self._accuracy, self.workers)
            self._accuracy = None
            if self.workers.processes:  # from here on this process works only while they wait
                threadpool_limits(idle_cores())

    def text(self, models: Sequence[claims.LocalModel | CurveModel]) -> str | None:
        token_ids = [model.token.id for model in models if model.token]
        return self.setting.decode(token_ids) if self.setting and len(token_ids) == len(models) else None

    def require_tokens(self, models: Sequence[claims.LocalModel | CurveModel], place: str) -> None:
        """A theorem about a language model's output needs a leading token at every step."""
        for index, model in enumerate(models):
            if self.setting and model.token is None:
                raise NotProved(
                    f"at {place} {index} no token is proved to lead: the two largest logits are tied or "
                    f"too close; {TRY_NEARBY}"
                )

    def result(
        self, models: Sequence[claims.LocalModel], claim: Claim, reason: str | None = None
    ) -> Result[Any]:
        """With a `reason`, the claim is true but less than was asked."""
        subject = self.setting.subject if self.setting else own_subject(self.map)
        return Result(Archive(VERSION, subject, list(models), claim, producer()), reason)

    def run(self, prove: Callable[[], Result[Any]]) -> Result[Any]:
        """The result of `prove`, at the working precision, and at first with one thread of BLAS."""
        try:
            with (
                self.workers.cancelling(self._loading),
                threadpool_limits(1 if self.workers.executor else None),
            ):
                check_platform()
                return precise(prove)()
        except NotProved as failure:
            return Result(None, str(failure))
        except MemoryError as error:
            raise BadInput(OUT_OF_MEMORY) from error


class MapJob(Job[Map]):
    def __init__(self, problem: Problem | Map, executor: Executor | None, progress: bool) -> None:
        if not (isinstance(problem, Problem) or hasattr(problem, "local_model")):
            raise BadInput(f"expected a problem or a map, not a {type(problem).__name__}")
        subject = LanguageMap(resolve(problem)) if isinstance(problem, Problem) else problem
        super().__init__(subject, executor, progress)

    def readable(self, cycle: np.ndarray) -> np.ndarray:
        """A cycle that a search has found, from the phase at which its text reads best."""
        if not isinstance(self.map, LanguageMap) or len(cycle) == 1:
            return cycle
        return readable(cycle, self.map.floats.logits(cycle).argmax(axis=-1), self.map.setting)

    def local_models(self, centers: Sequence[Array]) -> Shelf[LocalModel]:
        self.await_preparation()
        return Shelf(self.workers.each("Local models", self.map.local_model, centers))

    def sharpened(self, centers: list[Array], solve: Solver, closed: bool = True) -> list[Array]:
        """Newton steps on a chain, with residuals taken beyond float64. Each gains about 20 bits."""
        self.await_preparation()
        steps, enough = (3, 2.0**-44) if self.setting else (12, 2.0**-84)  # a formula's steps cost little
        for _ in range(steps):
            values = self.workers.map("Refining the centers", self.map.value, centers)
            exact, images = (np.array([balls(array) for array in arrays]) for arrays in (centers, values))
            states = midpoints(exact)
            delta = solve(states, self.map.step(states), midpoints(residuals_of(exact, images, closed)))
            centers = [point(row) for row in exact + balls(delta)]
            if np.linalg.norm(delta, axis=1).max() < enough:
                break
        return centers


def refuse_soft_options(problem: Problem, forecast: str) -> None:
    """Forecasts are about real tokens, so the variants that act on a soft state have no meaning."""
    for key, given in ("memory", problem.memory != 0), ("window", problem.window != 1):
        if given:
            raise BadInput(f"`{key}` acts on a soft state, and {forecast} has none; remove it")
