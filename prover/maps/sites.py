"""The site model of any map."""

from functools import partial

import numpy as np

from prover.arithmetic.balls import ceiling, floor, precise
from prover.arithmetic.ellipsoids import Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.enclosure import sites
from prover.enclosure.cached import remembered
from prover.maps.formula import FormulaMap
from prover.maps.language import LanguageMap
from prover.maps.protocol import Map
from prover.premises.local import Axes, LocalModel, Shape
from prover.premises.sites import SiteModel
from prover.runtime.errors import NotProved
from witnesses.numbers import Array


def _within_ball(model: LocalModel, shape: Shape) -> SiteModel:
    """Lemma 6 on the least ball that holds the shape."""
    reach, dimension = Ellipsoid.shaped(shape.axes, shape.floor).reach, len(model.jacobian)
    shift = Matrix(np.eye(dimension, k=model.shift or dimension))
    jacobian = (Matrix(model.jacobian) + shift - shift * model.carry).plus_identity(model.carry)
    return SiteModel(
        value=model.value,
        value_error=model.value_error,
        jacobian=jacobian.mid,
        rounding=ceiling((jacobian.rad + model.jacobian_error) * reach),
        bend=Axes(np.eye(dimension) * ceiling(model.growth * reach * reach), 0.0),
        room=min(1.0, floor(model.radius / reach)),
        token=model.token,
        margin=model.margin,
    )


@precise
def site_model(subject: Map, request: tuple[Array, Shape]) -> SiteModel | None:
    """For a center and a shape about it. None if the map has no bound there."""
    try:
        if isinstance(subject, LanguageMap):
            compute = partial(sites.site_model, subject.setting, *request)
            return remembered(subject.setting, ("site model", request), SiteModel, compute)
        if isinstance(subject, FormulaMap):
            return subject.site_model(*request)
        return _within_ball(subject.local_model(request[0]), request[1])
    except NotProved:
        return None
