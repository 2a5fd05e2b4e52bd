"""Sets that hold every run with small errors (Lemma 13a)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from flint import arb

from prover.arithmetic.balls import ball, require, shown
from prover.arithmetic.ellipsoids import Ellipsoid, is_positive
from prover.arithmetic.matrices import Matrix
from prover.premises.local import SetModel
from prover.theorems.steps import Step
from witnesses.records.claims import Section, Tube

# Room for a checker that rounds differently, on the squares of the four sets. It only ever weakens a bound.
SLACKS = 1 + 2.0**-11, 1 + 2.0**-3, 1 + 2.0**-5, 1 + 2.0**-6
ROUNDING_SLACK = 4


@dataclass(frozen=True)
class TubeStep:
    """One step of a tube. Its section is `scale` times the shape of `model`."""

    model: SetModel
    scale: float
    gap: arb

    def parts(self, logit_tolerance: arb, state_tolerance: arb) -> list[Matrix]:
        """The matrices of the image, half the bend, the logits' noise, and the ball of all other errors."""
        model, s = self.model, arb(self.scale)
        sets = zip((model.image, model.bend, model.noise), (s, s * s / 2, logit_tolerance), strict=True)
        ellipsoids, radius = [], state_tolerance + self.gap
        for axes, factor in sets:
            ellipsoids.append(Ellipsoid.of(Matrix(axes.mid)) * factor)
            radius += ROUNDING_SLACK * factor * axes.rad
        ellipsoids.append(Ellipsoid.ball(len(model.image.mid), radius))
        return [part.gram * arb(slack) for part, slack in zip(ellipsoids, SLACKS, strict=True)]


def shape_of(section: Section) -> Ellipsoid:
    return Ellipsoid.shaped(section.axes, float(section.floor))


def holds(tube: Tube, passages: Iterable[TubeStep], steps: Sequence[Step], last: Section | None) -> None:
    """Every run within the tolerances writes the steps' tokens, and goes from each section to the next.

    The last step leads into the section `last`, or without one into the first.
    """
    epsilon, eta = ball(tube.logit_tolerance), ball(tube.state_tolerance)
    following = [*tube.sections[1:], last or tube.sections[0]]
    for t, (section, passage, step) in enumerate(zip(tube.sections, passages, steps, strict=True)):
        model, shares, token = passage.model, list(map(ball, section.shares)), step.record.token
        covered = 0 < passage.scale <= min(model.room, 1) and epsilon <= model.logit_error
        require(covered, "a section exceeds its set model")
        lead = model.margin + (1 - arb(passage.scale)) * model.margin_gain
        require(
            token is not None and token.id == model.token and lead > 2.125 * epsilon + model.margin_gain / 8,
            f"at step {t} the token's lead on the set, {shown(lead)}, is not well above 2ε",
        )
        require(eta <= ball(section.floor), "η ≤ the floor fails")
        require(last is not None or passage.gap < eta, "gap < η fails")
        require(all(share > 0 for share in shares) and sum(shares) <= 1, "the shares exceed 1")
        room = shape_of(following[t]).gram
        for part, share in zip(passage.parts(epsilon, eta), shares, strict=True):
            room -= part * (1 / share)
        require(is_positive(room), f"at step {t} the image of the set is not inside the next one")
