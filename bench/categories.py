"""How much the default bags keep of tables with categories."""

import numpy as np
import pandas as pd

from fastagg._utils.types import IndexArray


def _ranked(rng: np.random.Generator, n_levels: int, n_rows: int, power: float = 1.0) -> IndexArray:
    """Levels with shares in proportion to 1 / rank, or to a power of that."""
    shares = np.arange(1, n_levels + 1) ** -power
    return rng.choice(n_levels, n_rows, p=shares / shares.sum())


def _text(name: str, codes: IndexArray) -> pd.Series:
    names = [f"{name}_{code}" for code in range(codes.max() + 1)]
    return pd.Series(names, dtype="str").take(codes).reset_index(drop=True)


def mixed_table(n_rows: int, seed: int = 0) -> pd.DataFrame:
    """Five numbers, text columns of 3, 16 and 100 unevenly used levels, and a numeric `label`."""
    rng = np.random.default_rng(seed)
    numbers = rng.standard_normal((n_rows, 5))
    frame = pd.DataFrame(numbers, columns=[f"x{column}" for column in range(5)])
    label = numbers @ rng.standard_normal(5) + rng.standard_normal(n_rows)
    for name, n_levels in ("plan", 3), ("region", 16), ("product", 100):
        codes = _ranked(rng, n_levels, n_rows)
        frame[name] = _text(name, codes)
        label += rng.standard_normal(n_levels)[codes]
    return frame.assign(label=label)


def ad_log(n_rows: int, seed: int = 0, n_publishers: int = 20_000) -> pd.DataFrame:
    """Five independent text columns, each level with its own effect on the odds of a `click`."""
    rng = np.random.default_rng(seed)
    frame, logits = pd.DataFrame(), np.full(n_rows, -3.6)
    for name, n_levels, power, deviation in (
        ("campaign", 2000, 1.0, 0.7),
        ("publisher", n_publishers, 1.0, 0.6),
        ("geo", 200, 1.0, 0.3),
        ("device", 4, 1.0, 0.3),
        ("hour", 24, 0.0, 0.2),
    ):
        effects, codes = rng.normal(0, deviation, n_levels), _ranked(rng, n_levels, n_rows, power)
        frame[name] = _text(name, codes)
        logits += effects[codes]
    return frame.assign(click=(rng.logistic(size=n_rows) < logits).astype(np.int64))


def access_log(n_rows: int, seed: int = 0) -> pd.DataFrame:
    """Staff ask for resources, which are `granted` or not: nested columns with 10,000 levels."""
    rng = np.random.default_rng(seed)
    departments, families = _ranked(rng, 400, 3000, 0.8), _ranked(rng, 60, 300)
    manager = _ranked(rng, 3000, n_rows, 0.6)

    def mostly(usual: IndexArray, n_levels: int, share: float) -> IndexArray:
        return np.where(rng.random(n_rows) < share, usual, _ranked(rng, n_levels, n_rows))

    department = mostly(departments[manager], 400, 0.9)
    title = mostly((7 * department + _ranked(rng, 6, n_rows)) % 300, 300, 0.6)
    columns = {
        "resource": mostly((17 * department + _ranked(rng, 40, n_rows)) % 7000, 7000, 0.5),
        "manager": manager,
        "department": department,
        "division": mostly(_ranked(rng, 100, 400)[department], 100, 0.9),
        "title": title,
        "family": families[title],
    }
    logits = 2.5 + sum(rng.normal(0, 0.6, codes.max() + 1)[codes] for codes in columns.values())
    frame = pd.DataFrame({name: _text(name, codes) for name, codes in columns.items()})
    return frame.assign(granted=(rng.logistic(size=n_rows) < logits).astype(np.int64))
