"""An unexpected notice fails a test. These keep that so, while they pick notices by code."""

import warnings
from contextlib import contextmanager

from fastagg import FastaggWarning
from tests.notices import notice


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
    """Ignores notices of these codes, and raises any other. It also decorates a test."""
    with warnings.catch_warnings(action="always", category=FastaggWarning):
        show = warnings.showwarning

        def sift(message, *where):
            if not isinstance(message, FastaggWarning):
                show(message, *where)
            elif message.code not in codes:
                raise message

        warnings.showwarning = sift
        yield
