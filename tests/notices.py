from contextlib import contextmanager

import pytest

from fastagg import FastaggWarning


@contextmanager
def notice(code, *parts):
    """Expects a notice of this code, which carries each of `parts`: a figure or a name."""
    with pytest.warns(FastaggWarning) as caught:
        yield caught
    found = [str(each.message) for each in caught if getattr(each.message, "code", "") == code]
    assert any(all(part in text for part in parts) for text in found), [*map(str, caught)]
