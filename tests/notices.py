"""Notices by their codes, which Python's own filters cannot see."""

import warnings
from collections import defaultdict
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


@contextmanager
def only_notice(code, *parts):
    """As `notice`, but other warnings go on to the test's filters."""
    with notice(code, *parts) as caught:
        yield caught
    for each in caught:
        if getattr(each.message, "code", "") != code:
            warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)


@contextmanager
def allowing(*codes):
    """Lets notices of these codes pass, and raises any other. It also decorates a test."""
    with warnings.catch_warnings(action="always", category=FastaggWarning):
        outer = warnings.showwarning

        def show(message, *where):
            if not isinstance(message, FastaggWarning):
                outer(message, *where)
            elif message.code not in show.codes:
                raise message

        show.codes = {*codes, *getattr(outer, "codes", ())}
        warnings.showwarning = show
        yield


def allowing_everywhere(*codes):
    """A fixture that does so for each test of the module that holds it."""

    @pytest.fixture(autouse=True)
    def fixture():
        with allowing(*codes):
            yield

    return fixture


def by_code(caught):
    """The text of the notices among these warnings."""
    told = defaultdict(str)
    for each in caught:
        if isinstance(each.message, FastaggWarning):
            told[each.message.code] += f"{each.message}\n"
    return dict(told)
