"""The audit's page tells the truth of every kind of release, and replaces only its own kind."""

import html
import json
import math
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fastagg as fa

pytestmark = pytest.mark.usefixtures("quiet")
FORMATS = Path(__file__).parents[1] / "formats"
STORED = sorted(each.name for each in FORMATS.glob("release-*") if each.suffix != ".json")
NOISY = {"label": "spend", "epsilon": 1, "bounds": (0, 100)}
SECRET = "From true labels"


@pytest.fixture
def table(rng):
    """It has too few rows for the outsider with trees, who is slow."""
    n = 180
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "city": rng.choice(["Oslo", "Rome"], n),
            "spend": rng.uniform(1, 150, n).round(2),
            "sick": np.where(rng.random(n) < 0.15, "yes", "no"),
            "vote": rng.choice(["red", "green", "blue"], n),
            "owner": np.arange(n) // 2,
        }
    )


def release(table, **options):
    used = [*np.atleast_1d(options["label"]), *filter(None, [options.get("person")])]
    return fa.release_table(table[["age", "city", *used]], **{"min_size": 6, "seed": 0} | options)


def read(path):
    """Each section's text by its heading, with a bar after each cell, and all of it under ""."""
    body = Path(path).read_text(encoding="utf-8").partition("<body>")[2]

    def plain(markup):
        return html.unescape(re.sub("<.*?>", " ", re.sub("</t[dh]><t[dh]>", "|", markup)))

    found = re.findall("<h2>(.*?)</h2>(.*?)</section>", body, re.DOTALL)
    return {"": plain(body), "top": plain(" ".join(found[0]))} | {h: plain(t) for h, t in found}


@pytest.fixture
def page(tmp_path):
    def written(*given, **options):
        fa.audit_table(*given, output=tmp_path / "page.html", **options)
        return read(tmp_path / "page.html")

    return written


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"label": "spend"}, ["no privacy guarantee", "average of", "no label was clipped"]),
        ({"label": "spend", "mode": "mir"}, ["the true label of one of its rows"]),
        ({"label": "spend", "strategy": "labels"}, ["had a say in which", "exact-labels|"]),
        ({"label": "spend", "min_size": 1}, ["exact label of 180 of 180 rows"]),
        (NOISY, ["ε = 1 for each row", "which is 2.72", "spend|0 to 100|discrete Laplace"]),
        (NOISY | {"epsilon": 800}, ["over a billion", "little or no protection"]),
        (NOISY | {"delta": 0.01}, ["δ = 0.01", "Gaussian", "the guarantee is weak"]),
        (NOISY | {"strategy": "labels"}, ["each row's label before", "records no consent"]),
        (NOISY | {"person": "owner", "max_rows": 2}, ["ε = 1 for each person", "up to 2 rows"]),
        ({"label": "sick", "positive": "yes", "epsilon": 2}, ["0 or 1, where 1 stands for “yes”"]),
        ({"label": "vote", "classes": "red,green,blue", "epsilon": 2}, ["One of the classes"]),
        (
            NOISY | {"label": ["spend", "sick"], "positive": {"sick": "yes"}},
            ["ε = 1 for each row", "2 labels of a row share", "spend|0 to 100", "sick|0 or 1"],
        ),
    ],
)
def test_each_kind_of_release_is_described(table, page, options, said):
    released = release(table, **options)
    public, private = page(released), page(released, table)
    for text in public[""], private[""]:
        assert [each for each in said if each not in text] == []
        assert ("ε =" in text) == ("epsilon" in options)
        assert "FAILED" not in text
    assert re.findall(r"(\w+)\|A feature", public["Which columns go out"]) == ["age", "city"]
    assert SECRET not in public[""]
    assert "Keep this page" in private[""]
    for label in np.atleast_1d(options["label"]):
        assert f"Guessing “{label}”" in private["What a best guess gains"]
    # Any section that the original changes is marked, but for two that hold no figures.
    changed = {each for each in private if private[each] != public.get(each)}
    unmarked = {each for each in changed if SECRET not in private[each]}
    unmarked = {each for each in unmarked if not each.startswith(("top", "This release passed"))}
    assert unmarked <= {"Which columns go out", "What this audit cannot check"}


@pytest.mark.parametrize("epsilon", [0.01, 0.5, 3, 9])
def test_the_odds_follow_bayes_rule_and_are_never_understated(table, page, epsilon):
    text = page(release(table, **NOISY | {"epsilon": epsilon}))["What the guarantee means"]
    rows = re.findall(r"(\d+)%\|([\d.]+)%", text)
    assert len(rows) == 3
    for before, after in rows:
        odds = math.exp(epsilon) * float(before) / (100 - float(before))
        assert 0 <= float(after) - 100 * odds / (1 + odds) < 0.1


def test_the_counts_are_those_of_the_rows(table, page):
    released = release(table, label="sick", positive="yes", allow="exact-labels")
    rows, text = released.table, page(released, by="city")["Who can be singled out"]
    is_fixed = rows.bag_label.isin([0, 1])
    assert f"{(~rows.duplicated(['age', 'city'], keep=False)).sum()} of 180 rows" in text
    assert f"exact label of {is_fixed.sum()} of 180 rows" in text
    for city, own in is_fixed.groupby(rows.city):
        assert f"{city}|{own.sum()} of {len(own)} rows" in text


def test_clipping_and_the_gain_are_those_of_the_true_labels(table, page):
    excess = (table.spend - 100).clip(lower=0)
    text = page(release(table, **NOISY), table)["What was clipped"]
    assert f"spend|{(excess > 0).sum()} of 180 rows" in text
    assert f"|{excess.sum() / table.spend.sum():.1%}" in text
    table["age"] = np.arange(180) % 97 + np.arange(180) // 97 / 2
    found = page(release(table, label="sick", positive="yes", min_size=1), table)
    common = (table.sick == "no").mean()
    gain = f"Guessed right|{common:.1%}|100.0%|{100 - 100 * common:.1f} points"
    assert gain in found["What a best guess gains"]
    assert "gives away much of “sick”" in found["top"]


def test_previous_releases_add_up(table, page):
    first, second = (release(table, **NOISY | {"epsilon": each}) for each in (1, 0.5))
    assert "row that is in all 2 releases has ε = 1.5" in page(first, previous=second)["top"]
    plain = release(table, label="spend", min_size=1)
    assert "without noise has no guarantee" in page(first, previous=[second, plain])["top"]
    one, other = (release(table, **NOISY, person="owner", max_rows=2) for _ in range(2))
    assert "person that is in all 2 releases has ε = 2 " in page(one, previous=other)["top"]
    mixed = page(one, previous=first)
    assert "row that is in all 2 releases has ε = 1.5" in mixed["top"]
    assert "could not be told from others" in mixed["Notices"]


def test_a_label_that_went_out_as_a_column_is_known(table, page):
    table = table.assign(age=np.linspace(18, 80, len(table)))[["age", "spend", "sick"]]
    earlier = fa.release_table(table[:60], **NOISY, min_size=6)
    both = NOISY | {"label": ["spend", "sick"], "positive": {"sick": "yes"}}
    top = page(fa.release_table(table, **both, min_size=6), previous=earlier)["top"]
    assert top.startswith("This release passed the audit, but labels are exposed")
    assert "has published “sick”" in top
    assert "exact label of 60 of 180 rows" in top


@pytest.mark.parametrize("name", STORED)
def test_every_stored_format_has_a_page(page, name):
    manifest, found = fa.TableRelease.load(FORMATS / name).manifest, page(FORMATS / name)
    assert ("no privacy guarantee" in found["top"]) == (manifest["privacy"] is None)
    published = [each for each in manifest["columns"] if not each.startswith("bag")]
    assert re.findall(r"(\S+)\|", found["Which columns go out"])[1:] == published


def test_a_failed_audit_still_writes_its_page(cli, table):
    release(table, label="sick", positive="yes", allow="exact-labels").save("r.csv")
    manifest = json.loads(Path("r.csv.manifest.json").read_text())
    for change, said in [
        ({"allowed": []}, "did not allow"),
        ({"min_size": 50}, "fewer than 50 rows"),
        ({"columns": ["age"]}, "columns differ"),
        ({"sha256": "0" * 64}, "does not match its manifest"),
    ]:
        Path("r.csv.manifest.json").write_text(json.dumps(manifest | change))
        cli("audit r.csv -o page.html", code=1)
        top = read("page.html")["top"]
        assert top.startswith("This release FAILED")
        assert said in top


def test_what_a_page_may_replace(cli, table):
    table.to_csv("in.html", index=False)
    release(table, label="spend").save("r.csv")
    Path("mine.html").write_text("<!DOCTYPE html><title>Mine</title>")
    Path("folder.html").mkdir()
    Path("link.html").symlink_to("r.csv.manifest.json")
    before = {each: each.read_bytes() for each in Path().iterdir() if each.is_file()}
    for line, said in [
        ("absent.csv -o page.pdf", ".html"),
        ("absent.csv -o -", ".html"),
        ("absent.csv -o mine.html", "--overwrite"),
        ("absent.csv -o folder.html", "is a folder"),
        ("absent.csv -o no/page.html", "does not exist"),
        ("r.csv --original in.html -o in.html --overwrite", "an input"),
        ("r.csv -o link.html --overwrite", "an input"),
    ]:
        assert said in cli(f"audit {line}", code=2).stderr
    cli("audit r.csv --original in.html -o page.html --strict", code=1)
    with pytest.raises(fa.InputError, match="an input"):
        fa.audit_table("r.csv", "in.html").save("in.html", overwrite=True)
    assert before == {each: each.read_bytes() for each in Path().iterdir() if each.is_file()}
    cli("audit r.csv -o mine.html --overwrite")
    written = Path("mine.html").read_bytes()
    fa.audit_table("r.csv").save("mine.html")
    assert Path("mine.html").read_bytes() == written


def test_users_text_stays_text(table, tmp_path):
    markup = '<img src="x">&amp;\u202e'
    table = table[["age", "city", "vote"]].replace({"Oslo": markup, "red": markup})
    table.columns = ["age", f"city{markup}", f"vote{markup}"]
    classes = [markup, "green", "blue"]
    released = fa.release_table(
        table, label=table.columns[2], classes=classes, epsilon=1, min_size=6
    )
    fa.audit_table(released, table, by=[table.columns[1]], output=tmp_path / "page.html")
    source = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "<img" not in source
    assert "\u202e" not in source
    assert 'city<img src="x">&amp;\\u202e|' in read(tmp_path / "page.html")[""]
