"""The hypotheses of a theorem in words: which map it is about."""

from witnesses.archive import Claim
from witnesses.display import printable, quoted
from witnesses.forecasts import Tipping
from witnesses.intervals import Interval
from witnesses.numbers import Array, Dyadic
from witnesses.subjects import Chat, Custom, LanguageModel, Source, Subject


def exactly(number: Dyadic) -> str:
    """The shortest decimal whose nearest binary64 is the number, or else its mantissa and exponent."""
    if abs(number.exponent) < 900 and number.fraction == float(number):
        return repr(float(number))
    return f"{number.mantissa}·2^{number.exponent}"


def _named(vector: Array) -> str:
    return f"{vector.digest[:16]} times 2^{vector.exponent}"


def _source(label: str, source: Source) -> list[str]:
    revision = f" at {source.revision}" if source.revision else ""
    hashes = [f"    sha256 {digest}  {name}" for name, digest in sorted(source.files.items())]
    return [f"  {label}: {printable(source.name)}{revision}", *hashes]


def _prompt(subject: LanguageModel) -> list[str]:
    prompt = subject.prompt
    if isinstance(prompt, Chat):
        system = [] if prompt.system is None else [f"  system: {quoted(prompt.system)}"]
        return [*system, f"  user: {quoted(prompt.user)}"]
    return [f"  text: {quoted(prompt.text)}"] if prompt else []


def parameter_name(subject: Subject, varied: int | None) -> str:
    """What an interval's parameter is called on the command line."""
    if varied is None:
        return "parameter" if isinstance(subject, Custom) else "log10_temperature"
    return f"alpha{varied + 1}" if varied else "alpha"


def hypotheses(subject: Subject, claim: Claim) -> list[str]:
    def value(number: Dyadic, varied: int | None) -> str:
        return "varies" if isinstance(claim, Interval) and claim.varied == varied else f"= {exactly(number)}"

    if isinstance(subject, Custom):
        return [f"F is the map {quoted(subject.name)}, and any other that satisfies the archive's bounds."]
    lines = [
        "F is the exact real-number map of these constants, not a floating-point run of it.",
        "Each decimal below stands for its nearest binary64.",
        *_source("model", subject.checkpoint),
        *(_source("adapter", subject.adapter) if subject.adapter else []),
        *_prompt(subject),
        f"  prefix: {len(subject.token_ids)} tokens {subject.token_ids}",
    ]
    if not isinstance(claim, Tipping):  # whose forecast is greedy
        name = "log10 T" if subject.temperature_scale == "log10" else "T"
        lines.append(f"  {name} {value(subject.temperature, None)}")
    for index, steering in enumerate(subject.steering):
        lines.append(
            f"  steering after layer {steering.layer}: alpha {value(steering.alpha, index)}, "
            f"the archive's vector {_named(steering.vector)}"
        )
    if subject.logit_bias:
        lines.append(f"  logit bias: the archive's vector {_named(subject.logit_bias)}")
    if subject.memory.mantissa:
        lines.append(f"  memory = {exactly(subject.memory)}")
    if subject.window > 1:
        lines.append(f"  window = {subject.window}")
    if blend := subject.blend:
        lines.append(
            f"  blend at position {blend.position}: token {blend.token_id}, weight {exactly(blend.weight)}"
        )
    return lines
