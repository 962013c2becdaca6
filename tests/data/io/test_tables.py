import contextlib
import csv
import gzip
import io
import json
from unittest import mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pplcrowd.data import limits, read_annotations, read_gold
from pplcrowd.data.io import delimited
from pplcrowd.data.io.numerals import to_numbers
from pplcrowd.data.io.tables import read_table, write_csv
from pplcrowd.errors import InputError

HEADER = ["item", "annotator", "label"]
CELLS = st.text("ab7 0.,;|\"'\t\né€=+-@#", min_size=1, max_size=6).map(lambda text: f"x{text}y")
ROWS = st.lists(
    st.lists(CELLS | st.sampled_from(["007", "1.10", "NA", "-1"]), min_size=3, max_size=3),
    min_size=1,
    max_size=6,
)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("tables") / "table.csv"


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_table(path)


def cells(table):
    return [list(table.columns), *table.to_numpy().tolist()]


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


@settings(max_examples=100)
@given(
    rows=ROWS,
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]),
    top=st.sampled_from(
        [[], [["Batch 3"]], [["Batch 3", "", ""], []], [[], ["Date:", "1 May"], ["", "", ""]], "sep"]
    ),
    gap=st.sampled_from([[], [[]], [["", "", ""]]]),
    arrow_from=st.sampled_from([0, 10**9]),
)
def test_any_dialect_reads_back_the_same(
    path, rows, separator, line_end, quoting, encoding, top, gap, arrow_from
):
    lines = [f"sep={separator}"] if top == "sep" else []
    for row in [*([] if top == "sep" else top), HEADER, *gap, *rows, *gap]:
        line = io.StringIO()
        csv.writer(line, delimiter=separator, quoting=quoting).writerow(row)
        lines.append(line.getvalue().removesuffix("\r\n"))
    with mock.patch.object(delimited, "ARROW_FROM_BYTES", arrow_from):
        try:
            table = read(path, (line_end.join(lines) + line_end).encode(encoding))
        except (
            InputError
        ) as error:  # with no byte-order mark, a file that is dense with symbols needs the flag
            assert encoding in ("utf-16-le", "utf-16-be", "cp1252") and "--encoding" in str(error)
            assert not "".join(lines).isascii()
            table = read_table(path, encoding)
    assert cells(table) == [HEADER, *rows]
    assert table.index[0] == len(lines) - len(gap) - len(rows) + 1


@given(rows=ROWS, form=st.sampled_from(["xlsx", "parquet", "gzip", "lines", "records", "columns", "split"]))
def test_any_format_reads_back_the_same(path, rows, form):
    frame = pd.DataFrame(rows, columns=HEADER)
    content = {
        "xlsx": lambda: workbook(notes=[["Made by hand"]], data=[["Batch 3"], [], HEADER, *rows]),
        "parquet": lambda: frame.set_index("item").to_parquet(),
        "gzip": lambda: gzip.compress(frame.to_csv(index=False).encode()),
        "lines": lambda: frame.to_json(orient="records", lines=True),
    }.get(form, lambda: frame.to_json(orient=form))()
    assert cells(read(path, content)[HEADER]) == [HEADER, *rows]


PIECES = [
    b"item",
    b"annotator",
    b"label",
    b"id",
    b"a",
    b"b",
    b"1",
    b"-1",
    b"0,5",
    b"NA",
    b",",
    b",",
    b";",
    b"\t",
    b" ",
]
PIECES += [
    b"\n",
    b"\n",
    b"\r",
    b'"',
    b"'",
    b"[",
    b"]",
    b"{",
    b"}",
    b":",
    b"#",
    b"\xe9",
    b"\xff\xfe",
    b"\x00",
    b"sep=",
]
STARTS = [
    b"",
    b"item,annotator,label\n",
    b"item;a;b\n",
    b"item,label\n",
    b'{"item":',
    b"PK\x03\x04",
    b"PAR1",
    b"\x1f\x8b",
]
BYTES = st.binary(max_size=40) | st.lists(st.sampled_from(PIECES), max_size=30).map(b"".join)


@pytest.mark.filterwarnings("ignore::pplcrowd.errors.CrowdWarning")
@settings(max_examples=150)
@given(
    st.sampled_from(STARTS),
    BYTES,
    st.sampled_from(["classification", "regression"]),
    st.sampled_from([0, 10**9]),
)
def test_arbitrary_bytes_give_a_result_or_our_error(path, start, rest, task, arrow_from):
    path.write_bytes(start + rest)
    with mock.patch.object(delimited, "ARROW_FROM_BYTES", arrow_from):
        with contextlib.suppress(InputError):
            assert read_annotations(path, task=task).n_labels > 0
        with contextlib.suppress(InputError):
            assert read_gold(path, task).index.is_unique


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('item, label\n a , "x, y"\n', [["item", "label"], ["a", "x, y"]]),
        ("item label\na   x\nb y\n", [["item", "label"], ["a", "x"], ["b", "y"]]),
        ("item,label,,\na,x,,\n", [["item", "label"], ["a", "x"]]),
        (",label\n0,x\n", [["Unnamed: 0", "label"], ["0", "x"]]),
        ('"p","q"\n"r1",1,2\n"r2",3,4\n', [["Unnamed: 0", "p", "q"], ["r1", "1", "2"], ["r2", "3", "4"]]),
        ("item,label\na,x\n\ufeffitem,label\nb,y\n", [["item", "label"], ["a", "x"], ["b", "y"]]),
        ("# made by hand, in May\nitem,label\na,1\nTotal,1\n", [["item", "label"], ["a", "1"]]),
        ('item\ttext\na\t"Hi" she said\n', [["item", "text"], ["a", '"Hi" she said']]),
        ('item,text\na,"say \\"hi\\" now"\n', [["item", "text"], ["a", 'say "hi" now']]),
        ("p;q;r\n1;0,5;0,3\n2;1,5;2,5\n", [["p", "q", "r"], ["1", "0,5", "0,3"], ["2", "1,5", "2,5"]]),
        ("Report,May,\nitem,p,q\na,x,y\n", [["item", "p", "q"], ["a", "x", "y"]]),
        (
            "turn,p,q\na,question,answer\nb,answer,question\n",
            [["turn", "p", "q"], ["a", "question", "answer"], ["b", "answer", "question"]],
        ),
        ('{"id": 12345678901234567890, "v": 1.10}', [["id", "v"], ["12345678901234567890", "1.10"]]),
        (json.dumps({"count": 1, "rows": [{"id": "a", "v": None}]}), [["id", "v"], ["a", ""]]),
    ],
)
def test_irregular_files(path, content, expected):
    assert cells(read(path, content)) == expected


@pytest.mark.parametrize("arrow_from", [0, 10**9])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("item,label\na,x\nb,y,z\n", "row 3: 3 cells"),
        ('item,label\na,x\nb,"y\nc,z\n', "row 3: a quote"),
        ('item,label\na,"x\nb,"y\nc,z\n', "row 2: a quote"),
        ("item,label\na,x\nb,x\nc;y\n", "row 4 is not split"),
        ("item,label,label\na,x,y\n", "'label' twice"),
        ('{"item": 1}\n{"item": \n', "line 3.*JSON is broken"),
        (b"\xd0\xcf\x11\xe0abc", "Excel"),
        (b"PK\x03\x04abc", "damaged"),
        (b"PAR1\x00\x00", "damaged"),
        ("<!DOCTYPE html><p>Sign in", "HTML"),
    ],
)
def test_broken_files_name_the_cause(path, content, message, arrow_from, monkeypatch):
    monkeypatch.setattr(delimited, "ARROW_FROM_BYTES", arrow_from)
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(path, content)


def test_utf8_is_never_taken_for_another_encoding(path):
    assert read(path, "item,a,b\ni0,−1.0,0.0\ni1,−0.5,1234.5\n")["a"].tolist() == ["−1.0", "−0.5"]
    assert cells(read(path, "a,?,!\n")) == [["a", "?", "!"]]


def test_a_named_encoding_leaves_unicode_alone_and_a_guess_shows_its_words(path):
    for encoding in ("utf-8", "utf-16", "cp1251"):
        path.write_bytes("item,label\na,кошка\n".encode(encoding))
        assert cells(read_table(path, "cp1251"))[1] == ["a", "кошка"]
    assert "('café')" in read(path, "item,label\na,café\nb,dog\n".encode("cp1252")).attrs["notes"][0]


def test_absent_file_and_folder(tmp_path):
    with pytest.raises(InputError, match="no file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="is a folder"):
        read_table(tmp_path)


def test_limits_are_checked_before_parsing(path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LABELS", 10)
    with pytest.raises(InputError, match="more rows than the limit of 10"):
        read(path, "item,label\n" + 'a,"broken,\n' * 11)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1000)
    with pytest.raises(InputError, match="limit for one table file"):
        read(path, gzip.compress(b"x" * 5000))


def test_workbook_cells_and_sheets(path):
    assert cells(read(path, workbook(a=[HEADER, [7, 2.0, 0.1]])))[1] == ["7", "2", "0.1"]
    with pytest.raises(InputError, match="several sheets: 'a', 'b'"):
        read(path, workbook(a=[HEADER, [1, 2, 3]], b=[HEADER, [1, 2, 3]]))
    with pytest.raises(InputError, match="C2 is a formula"):
        read(path, workbook(a=[HEADER, [1, 2, "=A2+B2"]]))


@pytest.mark.parametrize(
    ("separator", "texts", "numbers"),
    [
        (",", ["1.234", "", "NA", "1e-3"], [1.234, np.nan, np.nan, 0.001]),
        (";", ["1,234", "2,000"], [1.234, 2]),
        (";", ["1.234", "0.500"], [1.234, 0.5]),
        (";", ["1.234", "2.000"], "row 2.*could be 1.234 or 1234"),
        (";", ["1.234,5", "2.000"], [1234.5, 2000]),
        (",", ["1,234.5", "2,000"], [1234.5, 2000]),
        ("\t", ["0,5", "1\u00a0234,5", "−3"], [0.5, 1234.5, -3]),
        (",", ["7%", "(3)", "$1.50", "+2"], [0.07, -3, 1.5, 2]),
        (",", ["1,234", "2,000"], "row 2.*could be 1234 or 1.234"),
        (";", ["0,5", "0.25"], "row 2.*decimal comma.*row 3"),
        (",", ["1", "about 3"], "row 3, column 'value': 'about 3' is not a number"),
    ],
)
def test_number_spellings(path, separator, texts, numbers):
    table = read(path, pd.DataFrame({"item": "a", "value": texts}).to_csv(sep=separator, index=False))
    if isinstance(numbers, str):
        with pytest.raises(InputError, match=numbers):
            to_numbers("value", table)
    else:
        np.testing.assert_array_equal(to_numbers(table["value"], table), numbers)
    assert to_numbers("item", table, required=False) is None


def test_formulas_are_escaped_and_numbers_are_not(path):
    names = ["=1+1", "@x", "-a", "+1+1", "'=x", "-1.5", "-", "+", "it's"]
    write_csv(pd.DataFrame({"=p": -0.5, "n_labels": 3}, index=pd.Index(names, name="item")), path)
    written = list(csv.reader(io.StringIO(path.read_text())))
    assert written[0] == ["item", "'=p", "n_labels"]
    assert [row[0] for row in written[1:]] == [
        "'=1+1",
        "'@x",
        "'-a",
        "'+1+1",
        "''=x",
        "-1.5",
        "-",
        "+",
        "it's",
    ]
    assert cells(read_table(path)) == [["item", "=p", "n_labels"], *([name, "-0.5", "3"] for name in names)]


@settings(max_examples=100)
@given(
    st.dictionaries(
        st.text("a1'\"=+-@,;| \né.", min_size=1).filter(lambda s: s == s.strip()),
        st.floats(allow_nan=False),
        min_size=1,
    )
)
def test_written_ids_and_numbers_read_back_exactly(path, values):
    write_csv(pd.Series(values, name="label").rename_axis("item").to_frame().assign(sd=1), path)
    table = read_table(path)
    assert dict(zip(table["item"], to_numbers("label", table), strict=True)) == values


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    target = tmp_path / "out.csv"
    target.write_text("earlier")
    with (
        mock.patch("os.fsync", side_effect=OSError(28, "No space left on device")),
        pytest.raises(InputError, match="No space"),
    ):
        write_csv(pd.DataFrame({"a": [1]}), target)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.csv", "earlier")]
    for unwritable in (tmp_path, tmp_path / "absent" / "out.csv"):
        with pytest.raises(InputError, match="Cannot write"):
            write_csv(pd.DataFrame({"a": [1]}), unwritable)


@pytest.mark.parametrize(
    "text", ["id,text\n1, Anne flew\n", 'id, text\n1, " Anne flew"\n', '{"id": 1, "text": " Anne flew"}']
)
def test_a_text_can_keep_the_spaces_that_offsets_count(path, text):
    path.write_text(text)
    assert read_table(path, strip=False)["text"].tolist() == [" Anne flew"]
