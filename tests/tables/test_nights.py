"""Fits to many releases, against one table made by hand and weighted least squares."""

import numpy as np
import pandas as pd
import pytest

import fastagg as fa
from fastagg._labels.entropy import Entropy
from tests.notices import notice


def night(seed, shops="abc", n_rows=600):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.normal(size=n_rows), "shop": rng.choice(list(shops), n_rows)})
    return table.assign(y=table.x + (table.shop == "b") + rng.normal(0, 0.3, n_rows))


def released(table, **options):
    return fa.release_table(table, **{"label": "y", "min_size": 5, "rng": 0} | options)


def by_hand(releases):
    tables = [each.table.assign(bag=each.table.bag + 10**6 * n) for n, each in enumerate(releases)]
    return pd.concat(tables, ignore_index=True)


@pytest.fixture
def fixed_noise(monkeypatch):
    monkeypatch.setattr("os.urandom", Entropy.keyed(bytes(32), b"")._source)


def test_lists_globs_and_folders_of_any_format_give_the_fit_of_one_table(cli, tmp_path):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(600) % 50, "D")
    tables = [night(n, shops).assign(day=days) for n, shops in enumerate(["ab", "abc", "bcd"])]
    made, rows = [released(table) for table in tables], tables[2]
    (tmp_path / "out").mkdir()
    for each, name in zip(made, ["1.csv", "2.parquet", "3.arrow"], strict=True):
        each.save(tmp_path / "out" / name)
    (tmp_path / "out/2.parquet.manifest.json").unlink()
    expected = fa.fit_table(by_hand(made), loss="bag").predict(rows)
    models = [fa.fit_table(given) for given in (made, tmp_path / "out", tmp_path / "out/*")]
    for given in "out/*", "out/3.arrow out/1.csv out/2.parquet --memory-limit 300MB":
        cli(f"fit {given} -o model.json")
        models.append(fa.Model.load(tmp_path / "model.json"))
    for model in models:
        assert (model.n_rows, model.n_bags) == (1800, sum(r.manifest["n_bags"] for r in made))
        assert model.predict(rows) == pytest.approx(expected, abs=1e-8)


@pytest.mark.usefixtures("fixed_noise")
@pytest.mark.parametrize("shops", ["a", "abcdefghijklmnopqrst"])
def test_noisier_nights_weigh_less(shops):
    columns = ["x", "y"] if shops == "a" else ["x", "shop", "y"]
    tables = [night(n, shops, 4000)[columns] for n in range(2)]
    made = [released(tables[0]), released(tables[1], epsilon=1, bounds=(-5, 5))]
    table = by_hand(made)
    means = pd.get_dummies(table, drop_first=True, dtype=float).groupby("bag").mean()
    sizes, labels = table.groupby("bag").size(), means.pop("bag_label")
    roots = np.sqrt(0.09 / (0.09 + (means.index >= 10**6) * 200 / sizes)).to_numpy()
    design = means.assign(one=1.0).to_numpy()
    best = design @ np.linalg.lstsq(design * roots[:, None], labels * roots)[0]

    def gap(model):
        return np.abs(pd.Series(model.predict(table)).groupby(table.bag).mean() - best).max()

    model = fa.fit_table(made)
    assert gap(model) < 0.002 < 0.02 < gap(fa.fit_table(table, loss="bag"))
    assert model.stderr[0] == pytest.approx(fa.fit_table(made[0]).stderr[0], rel=0.05)
    assert model.epsilon is None


@pytest.mark.usefixtures("fixed_noise")
@pytest.mark.parametrize("learner", ["linear", "trees"])
@pytest.mark.parametrize("is_binary", [False, True])
def test_a_very_noisy_night_does_no_harm(learner, is_binary):
    if learner == "trees":
        pytest.importorskip("lightgbm")
    tables = [night(n, n_rows=2000) for n in range(3)]
    tables = [each.assign(y=each.y + 3 * (each.x > 0)) for each in tables]
    tables = [each.assign(y=1 * (each.y > 0) if is_binary else each.y) for each in tables]
    noise = {"positive": 1} if is_binary else {"bounds": (-9, 9)}
    made = [released(tables[0], allow="exact-labels"), released(tables[1], epsilon=0.03, **noise)]
    models = [fa.fit_table(each, learner=learner, rng=0, alpha="auto") for each in (made[0], made)]
    alone, both = (np.mean((model.predict(tables[2]) - tables[2].y) ** 2) for model in models)
    assert both < 1.25 * alone


def test_a_night_without_a_positive_label_is_still_binary():
    clicks = night(0).assign(y=lambda table: 1 * (table.y > 0.5))
    made = [released(each, allow="exact-labels") for each in (clicks, night(1).assign(y=0))]
    model = fa.fit_table(made)
    assert model.family == "binomial"
    assert fa.fit_table([made[0], released(night(1))]).family == "gaussian"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda first: first, "release 2 is the same release as release 1"),
        (lambda _: released(night(1), mode="mir"), "release 1 and release 2 differ in their mode"),
        (lambda _: released(night(1), label="x"), 'their label: "y" and "x"'),
        (lambda _: released(night(1), drop="shop"), '"shop" is not in release 2'),
        (lambda first: first.table, "release 2 has no manifest"),
    ],
)
def test_releases_that_do_not_go_together_are_refused_by_name(other, message):
    first = released(night(0))
    with pytest.raises(fa.InputError, match=message):
        fa.fit_table([first, other(first)])


@pytest.mark.usefixtures("fixed_noise")
def test_dask_gives_the_same_model(tmp_path):
    dask = pytest.importorskip("dask")
    from fastagg.dask import fit

    released(night(0)).save(tmp_path / "1.parquet")
    released(night(1, "bcd"), epsilon=8, bounds=(-5, 5)).save(tmp_path / "2.parquet")
    with dask.config.set(scheduler="synchronous"):
        model = fit(tmp_path / "*.parquet")
    assert model.coef == pytest.approx(fa.fit_table(tmp_path / "*.parquet").coef)


@pytest.mark.usefixtures("fixed_noise")
def test_nights_of_classes_and_of_several_labels():
    tables = [night(n, n_rows=2000) for n in range(2)]
    tables = [each.assign(kind=np.array([*"pqr"])[np.digitize(each.y, [0, 1])]) for each in tables]
    options = {"label": "kind", "classes": [*"pqr"], "drop": "y", "allow": "exact-labels"}
    made = [released(tables[0], **options), released(tables[1], epsilon=0.03, **options)]
    alone, both = (fa.fit_table(each).predict(tables[1]) for each in (made[0], made))
    assert np.abs(np.asarray(alone) - np.asarray(both)).mean() < 0.01
    assert made[1].manifest["privacy"]["noise"] == "discrete Laplace on counts"
    made = [released(each.assign(z=each.y.abs()), label=["y", "z"], drop="kind") for each in tables]
    expected = fa.fit_table(by_hand(made), label="bag_label_z", loss="bag").coef
    assert fa.fit_table(made, label="z").coef == pytest.approx(expected)


def test_many_releases_are_scored_as_one_table(cli):
    model, later = fa.fit_table(released(night(0))), [released(night(n)) for n in (1, 2)]
    table = by_hand(later)
    bags = table.assign(guess=model.predict(table)).groupby("bag")[["bag_label", "guess"]].mean()
    expected = 1 - ((bags.bag_label - bags.guess) ** 2).mean() / bags.bag_label.var(ddof=0)
    assert model.score(later) == pytest.approx(expected)
    model.save("model.json")
    later[0].save("night1.csv")
    later[1].save("night2.parquet")
    for given in "night1.csv night2.parquet", "night*":
        assert f"{expected:.4f}" in cli(f"score model.json {given}").stdout
    assert "only once" in cli("score model.json night1.csv night1.csv", code=2).stderr
    with pytest.raises(fa.InputError, match="differ in their mode"):
        model.score([later[0], released(night(3), mode="mir")])


def test_a_score_on_another_label_is_pointed_out():
    model, other = fa.fit_table(released(night(0))), night(1).rename(columns={"y": "cost"})
    with notice("other-label", '"y"', '"cost"'):
        model.score(released(other, label="cost"))
