import bz2
import csv
import gzip
import io
import lzma
import zipfile
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastagg as fa
from fastagg._columns import cells
from fastagg._columns.dates import spelt_days
from fastagg._io.read import opened_path
from fastagg._io.reading import ReadPlan
from fastagg._io.write import save_tables, typed
from tests.notices import allowing, notice

TITLE, WINDOWS = "title-skipped", "encoding-guessed"
CLEAN = "name,x,y\nZoë,1.5,2\nAl,2500.75,3\nBo,-4,5\n"
VALUES = {"name": ["Zoë", "Al", "Bo"], "x": [1.5, 2500.75, -4], "y": [2, 3, 5]}


@pytest.fixture
def read(tmp_path):
    def read(content, numeric=None, **options):
        path = tmp_path / "input.CSV"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with opened_path(path, ReadPlan(**options)) as source:
            batch = source.whole()
            return (
                cells.numbers(batch, numeric).tolist()
                if numeric
                else typed(batch.table).to_pydict()
            )

    return read


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def columnar(write):
    sink = io.BytesIO()
    write(pa.table(VALUES), sink)
    return sink.getvalue()


VARIANTS = {
    "title": "Sales report\n" + CLEAN,
    "padded title": "Sales report,,\n,,\n" + CLEAN,
    "title after a blank line": "\nSales report\n\n" + CLEAN,
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,\n  \n"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": "Title\r\n\r\n" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(table=CLEAN),
    "pipes": CLEAN.replace(",", "|"),
    "tabs": CLEAN.replace(",", "\t"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",", ", ").replace("2500.75", '"2,500.75"'),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "delimiter after rows": CLEAN.replace("\n", ",\n").replace("y,", "y"),
    "delimiter after header": CLEAN.replace("y\n", "y,\n"),
    "decimal comma": "name;x;y\nZoë;1,5;2\nAl;2.500,75;3\nBo;-4;5\n",
    "spaced thousands": "name;x;y\nZoë;1,5;2\nAl;2\u00a0500,75;3\nBo;−4;5\n",
    "parquet": columnar(pq.write_table),
    "arrow": columnar(pyarrow.feather.write_feather),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_reads_as_the_clean_file(read, variant):
    titled = "title" in variant or variant == "crlf"
    expected = (TITLE, " 1 ") if titled else (WINDOWS,) if variant == "windows-1252" else ()
    with notice(*expected) if expected else nullcontext():
        assert read(VARIANTS[variant]) == VALUES


@allowing(WINDOWS)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("cells", [["é", "é"], ["°C", "½"], ["€5"], ["a"] * 300_000 + ["é"]])
def test_accents_in_tiny_files_and_late_in_long_ones(read, cells, encoding):
    text = "a,b\n" + "".join(f"x{cell},74\n" for cell in cells)
    assert read(text.encode(encoding))["a"] == [f"x{cell}" for cell in cells]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("header", ["a", "aa", "aaa", "aaaa"])
def test_a_character_across_the_end_of_the_sample(read, header, encoding):
    cell = "😀" * 50
    assert set(read((f"{header},b\n" + f"{cell},1\n" * 400).encode(encoding))[header]) == {cell}


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_compression_is_written_by_name_and_read_by_content(tmp_path, suffix):
    path = tmp_path / f"t.csv.{suffix}"
    save_tables([pa.table(VALUES)], path)
    assert b"partial" not in path.read_bytes()
    assert not path.read_bytes().startswith(b"name")
    with opened_path(path.rename(tmp_path / "misnamed.gz")) as source:
        assert typed(source.whole().table).to_pydict() == VALUES


def test_ids_stay_as_written(read):
    assert read("a,b,c\n007,9007199254740993,123456789012345678901\n7,,1\n") == {
        "a": ["007", "7"],
        "b": [2**53 + 1, None],
        "c": ["123456789012345678901", "1"],
    }


@pytest.mark.parametrize("start", ["1,1\n" * 1_200_000, "1,\n" * 150], ids=["integers", "blanks"])
def test_a_late_fraction(read, start):
    assert read(f"a,b\n{start}1,2.5\n", "b")[-1] == 2.5


def test_spellings_of_missing(read):
    assert read("a,b\nx,1\nNA,n/a\nz,?\nw,-999\n", missing=("-999",)) == {
        "a": ["x", "NA", "z", "w"],
        "b": [1, None, None, None],
    }


def test_a_total_row_is_pointed_out(read):
    with notice("total-row"):
        read(CLEAN + "Total,2498.25,10\n")


@pytest.mark.parametrize("above", [0, 20_000])
def test_backslashed_quotes(read, above):
    with notice("backslash"):
        found = read("a,b\n" + "pipe,1\n" * above + '"5\\" \\\\, long",2\n')
    assert found["a"][-1] == '5" \\, long'
    assert read('a,b\n"C:\\",1\n"D:\\x",2\n')["a"] == ["C:\\", "D:\\x"]


@pytest.mark.parametrize("text", ["red,Al\nblue,Bo\nred,Cy\n", "J1,Al\nJ2,Bo\nJ3,Cy\n"])
def test_a_first_row_of_text_like_the_rest_is_doubted(read, text):
    with notice("doubtful-header"):
        read(text)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("$1,234.50", 1234.5),
        ("($1,234)", -1234),
        ("$ (7.25)", -7.25),
        ("-£3", -3),
        ("1.234,5 €", 1234.5),
        ("12.5 %", 12.5),
        ("(4)", -4),
        ("4.5-", -4.5),
        ("$ -", 0),
    ],
)
def test_amounts(read, written, value):
    with notice("text-as-numbers", '"x"'):
        assert read(f"a;x\np;{written}\nq;2\n", "x") == [value, 2]


def test_options_override_guesses(read):
    assert read("y\n1,5\n2,5\n", delimiter=";") == {"y": [1.5, 2.5]}
    assert read("a;b\n1.234;1\n", decimal=",")["a"] == [1234]
    assert read("a;b\n1.234;1\n", decimal=".")["a"] == [1.234]
    assert read("a;b\n1.234;1,5\n")["a"] == [1234]
    assert read("1,2\n3,4\n", header=False) == {"column1": [1, 3], "column2": [2, 4]}
    assert read("1,2\n3,4\n", names=("a", "b")) == {"a": [1, 3], "b": [2, 4]}
    assert read("1,\n3,4\n", header=False) == {"column1": [1, 3], "column2": [None, 4]}
    assert read("2020,2021\n3,4\n", header=True) == {"2020": [3], "2021": [4]}
    assert read("x,y\na,b\n3,4\n", skip_lines=1) == {"a": [3], "b": [4]}
    assert read("a,b\nř,1\n".encode("cp1250"), encoding="cp1250")["a"] == ["ř"]


@allowing(TITLE)
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("y\n1,5\n2,5\n", "commas are decimal marks"),
        ("a;x\n1;1.234\n", 'has "1.234" on line 2.*decimal='),
        ("a,x\n1,2\n\n3\n4,5\n", "line 4 .* 1 cell, not 2"),
        ("a,x\n1,2\n3,4,5\n4,5\n", "line 3 .* 3 cells"),
        ('a,x\n1,2\n3,"4', "line 3 .* quote"),
        ('a,x\n1,"2\n3,4\n5,6\n', "line 2 .* quote"),
        ('T\na,x\n"two\nlines",1\n\nb,2\nc,3\nd,oops\n', '"oops" on line 8'),
        ("a,x\n1,2\n3,inf\n", "infinite on line 3"),
        ("a,x\n1,2,\n3,4,\n" + "5,6,\n" * 300 + "7,8,9\n", "line 304 .* 3 cells, not 2"),
        ('"a","x","b"\n' + '"J","l:7;f:9;"\n' * 9, "line 2 .* 2 cells, not 3"),
        ("Al,2024-01-31,NA\nBo,2024-02-01,4\nCy,2024-02-02,5\n", "header=False"),
        ("Al,$5\nBo,$6\n", "header=False"),
        ("1,2\n3,4\n", "header=False"),
        pytest.param("a,x\n" + "b" * 2**22 + ",1\n", "line 2 .* longer than the limit", id="long"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "cut off"),
        (VARIANTS["parquet"][:-30], "cut off"),
        (zipped(**{"[Content_Types].xml": "", "xl/workbook.xml": ""}), "workbook"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16), "Excel workbook"),
        ('{"x": 1}\n', "JSON"),
        pytest.param(
            b"a,x\n\xc3\xa9,1\n" + b"b,1\n" * 10**4 + b"\xe9,1\n",
            "line 10,003 .* not utf-8",
            id="mixed",
        ),
        (b"a,x\n1,\x00\n", "binary data on line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_errors_name_their_cause(read, content, message):
    with pytest.raises(fa.InputError, match=message):
        read(content, "x")


TEXT = st.text("abé€ ,;|\t\"'=+-@\n", min_size=1, max_size=8).map(lambda text: f"{text.strip()}z")


@allowing(TITLE, WINDOWS)
@given(
    rows=st.lists(
        st.tuples(TEXT, st.integers(-(10**8), 10**8), st.integers(-999, 999)),
        min_size=1,
        max_size=20,
    ),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([".,", ",.", ", ", ".'"]),
    grouped=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    title=st.sampled_from(["", "A title\n", "\n\n"]),
)
def test_random_dialects(read, rows, delimiter, marks, grouped, encoding, ending, title):
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=delimiter, lineterminator=ending, quoting=csv.QUOTE_NONNUMERIC
    )
    writer.writerow(["text", "amount", "count"])
    for words, cents, count in rows:
        amount = format(cents / 100, ",.2f" if grouped else ".2f")
        writer.writerow([words, amount.translate(str.maketrans(".,", marks)), count])
    found = read((title + text.getvalue()).encode(encoding), escape=False)
    assert list(zip(*found.values(), strict=True)) == [
        (words, cents / 100, count) for words, cents, count in rows
    ]


@given(
    texts=st.lists(TEXT, min_size=1, max_size=9),
    name=st.sampled_from(["t.csv", "t.tsv", "t.csv.gz"]),
)
def test_written_text_is_inert_and_reads_back(tmp_path, texts, name):
    table = pa.table({"=name": texts, "n": -np.arange(len(texts))})
    save_tables([table], tmp_path / name)
    with opened_path(tmp_path / name) as source:
        assert typed(source.whole().table).to_pydict() == table.to_pydict()
    written = pd.read_csv(
        tmp_path / name, sep="\t" if "tsv" in name else ",", header=None, dtype=str
    )
    assert not written[0].str.match(r"[=+\-@]").any()


@pytest.mark.usefixtures("quiet")  # Damage may bring any notice.
@given(variant=st.sampled_from(sorted(VARIANTS)), seed=st.integers(0, 2**32))
def test_damaged_bytes_are_read_or_refused(read, variant, seed):
    rng, content = np.random.default_rng(seed), VARIANTS[variant]
    content = bytearray(content.encode() if isinstance(content, str) else content)
    for place in rng.integers(len(content), size=rng.integers(4)):
        content[place] = rng.choice([*b'",;\n\0', rng.integers(256)])
    try:
        outcome = read(bytes(content[: rng.choice([len(content), rng.integers(len(content))])]))
    except fa.InputError as error:
        outcome = str(error)
    assert outcome


def test_a_partitioned_folder(tmp_path):
    pq.write_to_dataset(pa.table(VALUES), tmp_path / "folder", partition_cols=["y"])
    (tmp_path / "folder" / "_SUCCESS").touch()
    with opened_path(tmp_path / "folder") as source:
        assert source.whole().table.to_pydict() == VALUES


@pytest.mark.parametrize(
    ("text", "order", "moment"),
    [
        ("2024-02-01", "mdy", "2024-02-01"),
        ("2024/2/1 13:30", "dmy", "2024-02-01 13:30"),
        ("2024-02-01T13:30:15.5-02:30", "dmy", "2024-02-01 16:00:15.5"),
        ("01/02/2024", "dmy", "2024-02-01"),
        ("2/1/24 12:30 AM", "mdy", "2024-02-01 00:30"),
        ("01.02.2024", "mdy", "2024-02-01"),
        ("1-Feb-99", "mdy", "1999-02-01"),
        ("Thursday, February 1st, 2024", "dmy", "2024-02-01"),
        ("30/02/2024", "dmy", None),
        ("1.2.10", "dmy", None),
        ("red green 12", "dmy", None),
    ],
)
def test_date_spellings(text, order, moment):
    days = np.nan if moment is None else pd.Timestamp(moment).timestamp() / 86_400
    assert spelt_days(pa.array([text]))[order][0] == pytest.approx(days, abs=1e-9, nan_ok=True)
