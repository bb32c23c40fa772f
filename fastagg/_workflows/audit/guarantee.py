"""What a release's guarantee means, in words for a reader who does not know the mathematics."""

import math
from collections.abc import Sequence
from decimal import Decimal

from fastagg._io.manifest import Manifest
from fastagg._utils.errors import counted

_PRIORS = 0.01, 0.1, 0.5
_LARGEST_EPSILON = math.log(1e9)
_WEAK_EPSILON = math.log(99)
"""Above it, even odds can become more than 99%."""


def stated(manifest: Manifest) -> str:
    """The guarantee in one phrase."""
    if (privacy := manifest.privacy) is None:
        return "none"
    return f"{_budget(privacy.epsilon, privacy.delta)} for each {privacy.unit}"


def in_brief(manifest: Manifest) -> str:
    if (privacy := manifest.privacy) is None:
        return "There is no privacy guarantee, because no noise was added to the labels."
    most = _percent(most_sure(0.5, privacy.epsilon))
    weak = " That is little or no protection." * (privacy.epsilon > _WEAK_EPSILON)
    exception = ", with the exception that δ allows" * bool(privacy.delta)
    return (
        f"The stated guarantee is {stated(manifest)}. Someone who was 50% sure of a label can "
        f"become at most {most} sure{exception}.{weak}"
    )


def unit(manifest: Manifest) -> str:
    if (privacy := manifest.privacy) is None:
        return (
            "There is no guarantee, so there is no unit of protection. Bags count rows and not "
            "persons: if a person has several rows, a bag may hold that person alone."
        )
    labels = counted(len(manifest.labels), "label")
    shared = f" The {labels} of a row share one ε, which covers them all." * bool(manifest.labels)
    if privacy.max_rows is None:
        return (
            "The unit is a row. A person with several rows is protected less: with 3 rows, "
            f"their ε is {3 * privacy.epsilon:g}.{shared}"
        )
    return (
        f"The unit is a person, as named in the column “{privacy.person}”. The guarantee covers "
        f"all of a person's labels in this release, in up to {counted(privacy.max_rows, 'row')}."
        f"{shared}"
    )


def meaning(manifest: Manifest) -> list[str | list[list[str]]]:
    if (privacy := manifest.privacy) is None:
        return [
            "There is no ε and no guarantee, because no noise was added. Bags alone do not limit "
            "what a receiver can learn. Someone who knows the other labels in a bag may work out "
            "the last one, and several releases of the same rows can give every label away."
        ]
    epsilon, delta = privacy.epsilon, privacy.delta
    times = "over a billion" if epsilon > _LARGEST_EPSILON else _rounded_up(math.exp(epsilon))
    blocks: list[str | list[list[str]]] = [
        f"The labels have differential privacy with {stated(manifest)}. A smaller ε (epsilon) is "
        "more private. It limits how much the release can change the mind of someone who wants "
        f"one {privacy.unit}'s label, even if they know all the others. Their odds on that label "
        f"change by a factor of at most e^ε, which is {times}.",
        [
            ["How sure before the release", "How sure after it, at most"],
            *([f"{prior:.0%}", _percent(most_sure(prior, epsilon))] for prior in _PRIORS),
        ],
    ]
    if delta:
        n_exposed = delta * manifest.n_rows
        blocks.append(
            f"δ (delta) allows an exception to those limits: the chance of any outcome may exceed "
            f"its limit by {_decimal(delta)}. It should be far below 1 divided by the number of "
            f"rows, which is {_decimal(1 / max(manifest.n_rows, 1), 2)}."
            + " This δ is not, so the guarantee is weak."
            * (n_exposed > 0.1)
        )
    return [
        *blocks,
        "The guarantee does not stop a receiver from learning patterns that hold for many rows, "
        "and then guessing a label from a row's other columns. That is what a release is for.",
        "If the same rows are released again, their ε add up."
        + " A ledger has recorded this release." * manifest.has_ledger,
    ]


def together(manifests: Sequence[Manifest]) -> str:
    """What is left of the guarantee for someone who is in all of these releases."""
    rows = [found for each in manifests if (found := each.guarantee)]
    if len(rows) < len(manifests):
        return "Not all the releases have noise. A row in one without noise has no guarantee."
    persons = {each.privacy.person for each in manifests if each.privacy}
    is_person = len(persons) == 1 and None not in persons
    each = [found for one in manifests if (found := one.stated)] if is_person else rows
    epsilon, delta = sum(one.epsilon for one in each), sum(one.delta for one in each)
    return (
        f"A {'person' if is_person else 'row'} that is in all {len(manifests):,} releases has "
        f"{_budget(epsilon, delta)} in total, so 50% sure can become "
        f"{_percent(most_sure(0.5, epsilon))} sure."
    )


def most_sure(prior: float, epsilon: float) -> float:
    """The chance whose odds are e^ε times those of `prior`."""
    return prior / (prior + (1 - prior) * math.exp(-epsilon))


def _budget(epsilon: float, delta: float) -> str:
    return f"ε = {epsilon:g}" + f" and δ = {_decimal(delta)}" * bool(delta)


def _decimal(small: float, digits: int = 6) -> str:
    """Written out as 0.000001, since not every reader knows 1e-06."""
    return f"{Decimal(f'{small:.{digits}g}'):f}"


def _percent(chance: float) -> str:
    """The chance in per cent, rounded up because it is an upper limit."""
    return f"{math.ceil(1000 * chance) / 10:g}%"


def _rounded_up(factor: float) -> str:
    return f"{math.ceil(100 * factor) / 100:g}" if factor < 100 else f"{math.ceil(factor):,}"
