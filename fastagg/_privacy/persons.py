"""A guarantee for all of a person's labels, from a stronger one for each."""

import math
from dataclasses import replace

from fastagg._privacy.guarantee import Privacy


def for_each_row(person: Privacy, max_rows: int) -> Privacy:
    """What each of `max_rows` labels must get, for all of them together to get `person`.

    Changing g labels one by one turns (ε, δ) into (gε, δ(e^gε − 1)/(e^ε − 1)). This inverts that.
    """
    whole, epsilon = person.epsilon, person.epsilon / max_rows
    share = math.exp(epsilon - whole) * math.expm1(-epsilon) / math.expm1(-whole)
    return replace(person, epsilon=epsilon, delta=person.delta * share)
