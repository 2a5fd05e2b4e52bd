"""The site model of a language model (Lemma 7)."""

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, ceiling, length, point, precise, require
from prover.arithmetic.ellipsoids import Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.enclosure.chain import _whole, expansion
from prover.enclosure.stages import Slopes
from prover.model.setting import Setting
from prover.premises.local import Axes, Shape
from prover.premises.sites import SiteModel
from witnesses.numbers import Array


@precise
def site_model(setting: Setting, center: Array, shape: Shape) -> SiteModel:
    slopes = Slopes.of(Ellipsoid.shaped(shape.axes, shape.floor))
    found, memory = expansion(setting, center, slopes), float(setting.subject.memory)
    require(found.room.share > 0, found.room.tie)
    shift = Matrix(np.eye(center.shape[0], k=setting.network.width)) * (1 - arb(memory))
    jacobian = (_whole(setting, found.jacobian) + shift).plus_identity(memory)
    value, bend = point(found.image), _whole(setting, found.bend.axes)
    token, margin, margin_gain = found.head.lead()
    return SiteModel(
        value=value,
        value_error=ceiling(length(found.image - balls(value))),
        jacobian=jacobian.mid,
        rounding=ceiling(found.rounding + jacobian.rad * slopes.reach),
        bend=Axes(bend.mid, ceiling(bend.rad)),
        room=found.room.share,
        token=token,
        margin=margin,
        margin_gain=margin_gain,
    )
