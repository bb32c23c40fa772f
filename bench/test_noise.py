import numpy as np
import pytest

from bench import peers
from fastagg._kernels import noise
from fastagg._labels.entropy import Entropy

COUNT, SCALE = 200_000, 2**20


@pytest.mark.parametrize("entrant", ["fastagg", "OpenDP"])
@pytest.mark.parametrize("kind", ["laplace", "gaussian"])
def test_sampler(race, kind, entrant):
    def ours():
        return Entropy().draw(getattr(noise, kind.upper()), np.full(COUNT, SCALE))

    ours()
    call = ours if entrant == "fastagg" else lambda: peers.opendp_noise(kind, float(SCALE), COUNT)
    race(f"200,000 discrete {kind.title()} draws", entrant, call)
