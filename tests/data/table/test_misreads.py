"""Files that were once misread without a word. Each gives its values, a note or a refusal."""

import csv
import datetime
import decimal
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from tngp.data._table.reader import Reading, Wanted, read_inputs, read_training, write_predictions

NUMBER = Wanted("number")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        if isinstance(content, dict):
            pq.write_table(pa.table(content), path := tmp_path / "t.parquet")
        elif isinstance(content, list):
            book = openpyxl.Workbook()
            for row in content:
                book.active.append(row)
            book.save(path := tmp_path / "t.xlsx")
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_training(path, "y", Reading(**options))

    return read


@pytest.mark.parametrize("place", [0, 1, 50, 150])
def test_a_very_long_cell_costs_no_row(read, place):
    lines, limit = ["a,y", *(f"k,{i}" for i in range(200))], csv.field_size_limit()
    lines[place] = "a" * 200_000 + lines[place][1:]
    assert read("\n".join(lines)).y.tolist() == list(range(200))
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    "text",
    [
        'a,y\n"p,1\nq,2\nr",3\ns,4\n',
        'y,a\n1,"p\n2,q"\n3,r\n',
        'b;a;y\n1;"p;1\n\n2;q;2\n3;5";3\n',
        'a,y\n"p,1\n' + "q,2\n" * 200,
    ],
)
def test_stray_quotes_swallow_no_rows(read, text):
    with pytest.raises(ValueError, match=r"Row 2.*stray"):
        read(text)


def test_a_wrapped_cell_is_read_with_a_note(read):
    table = read('a,y\n"Dear all,\nwe met, and left",1\nq,2\n')
    assert (len(table.y), table.notes[0]) == (2, "A quoted cell spans several lines in row 2.")


@pytest.mark.parametrize("mark", [None, ".", ","])
def test_typed_numbers_are_never_read_as_text(read, mark):
    exact = [decimal.Decimal("1.250"), decimal.Decimal("0.300")]
    for content in ({"a": exact, "y": [1.125, 2]}, [["a", "y"], [1.25, 1.125], [0.3, 2]]):
        table = read(content, decimal=mark)
        assert (table.x["a"].tolist(), table.y.tolist()) == ([1.25, 0.3], [1.125, 2])


def test_a_sheets_text_takes_the_mark_and_its_numbers_do_not(read):
    assert read([["a", "y"], [1.125, 1], ["1.250", 2]], decimal=",").x["a"].tolist() == [
        1.125,
        1250,
    ]


@pytest.mark.parametrize("encode", [pa.array, lambda v: pa.array(v).dictionary_encode()])
def test_parquet_text_stays_text(read, encode):
    table = read({"a": encode(["007", "7", "NA", None]), "y": [1, 2, 3, 5]})
    assert table.x["a"].tolist()[:3] == ["007", "7", "NA"]
    assert table.x["a"].isna().sum() == 1
    assert "Read column 'a' as categories" in table.notes[0]


@pytest.mark.parametrize("index", [pd.Index([7, 3], name="key"), pd.RangeIndex(5, 7, name="key")])
def test_a_pandas_index_is_echoed_and_not_fitted(tmp_path, index):
    pd.DataFrame({"a": [1.5, 2], "y": [1, 2]}, index).to_parquet(path := tmp_path / "t.parquet")
    table = read_training(path, "y")
    assert (list(table.x), "'key', which the file marks" in table.notes[0]) == (["a"], True)
    assert read_inputs(path, {"a": NUMBER}).cells["key"].tolist() == list(map(str, index))


@pytest.mark.parametrize("kind", [pa.timestamp("s"), pa.timestamp("ms", "UTC"), pa.date32()])
def test_an_extreme_date_matters_only_where_it_is_used(read, tmp_path, kind):
    days = pa.array([0, 2**31 - 1], pa.int32()).cast(pa.date32())
    with pytest.raises(ValueError, match=r"Row 2, column 'when'.*--ignore"):
        read({"when": days.cast(kind), "a": [1, 2], "y": [1, 2]})
    assert list(read_training(tmp_path / "t.parquet", "y", ignore=["when"]).x) == ["a"]
    write_predictions(out := io.StringIO(), read_inputs(tmp_path / "t.parquet", {"a": NUMBER}), {})
    assert out.getvalue().count("\n") == 3


@pytest.mark.parametrize(
    ("change", "note"),
    [
        (lambda sheet: sheet.write_formula("A3", "=1+1"), "Every formula, in 'A3', was saved as 0"),
        (lambda sheet: sheet.write_formula("A3", "=1+1", None, ""), "'A3' were never calculated"),
        (lambda sheet: sheet.set_row(2, options={"hidden": True}), "hidden rows,"),
        (lambda sheet: sheet.set_column(0, 0, options={"hidden": True}), "hidden columns,"),
        (lambda sheet: sheet.write_formula("A3", "=1+1", None, 2), None),
    ],
)
def test_what_a_sheet_does_not_show_gets_a_note(tmp_path, change, note):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([["a", "y"], [1, 1], [2, 2]]):
            sheet.write_row(number, 0, row)
        change(sheet)
    notes = read_training(tmp_path / "t.xlsx", "y").notes
    assert note in notes[0] if note else notes == []


def test_strict_open_xml_is_named(read, tmp_path):
    read([["a", "y"], [1, 2]])
    with (
        zipfile.ZipFile(tmp_path / "t.xlsx") as old,
        zipfile.ZipFile(strict := io.BytesIO(), "w") as new,
    ):
        for name in old.namelist():
            usual = b"schemas.openxmlformats.org/officeDocument/2006"
            new.writestr(name, old.read(name).replace(usual, b"purl.oclc.org/ooxml/officeDocument"))
    with pytest.raises(ValueError, match="Strict Open XML"):
        read(strict.getvalue(), "s.xlsx")


def test_dates_that_a_spreadsheet_half_understood_are_refused(read):
    with pytest.raises(ValueError, match=r"Row 4.*may have swapped"):
        read([["a", "y"], *([datetime.date(2024, m, 4), 1] for m in (3, 5)), ["13/04/2024", 2]])


@pytest.mark.parametrize("text", ["a   b     y\n1   2.5   3\n", "  a y\n  1 2\n"])
def test_a_table_aligned_with_spaces_is_named(read, text):
    with pytest.raises(ValueError, match="part its columns with spaces"):
        read(text)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["$215,000.50", "-$3.00", "($4.00)", ""], [215_000.5, -3, -4, np.nan]),
        (["$215,000", "$950"], [215_000, 950]),
        (["1.234,50 €", "7 €"], [1234.5, 7]),
        (["12%", "-0.5 %"], [0.12, -0.005]),
    ],
)
def test_a_sign_that_all_cells_carry_is_read_with_a_note(read, tmp_path, cells, values):
    table = read("a,y\n" + "".join(f'"{cell}",1\n' for cell in cells))
    np.testing.assert_array_equal(table.x["a"], values)
    assert table.notes[0].startswith("Read column 'a' as ")
    assert read_inputs(tmp_path / "t.csv", {"a": NUMBER}).cells["a"].tolist() == cells


@pytest.mark.parametrize("other", ["€2", "2", "2%", "US$2"])
def test_signs_that_differ_are_refused(read, other):
    with pytest.raises(ValueError, match="column 'a'"):
        read(f"a,y\n$1,1\n{other},2\n")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_named_encoding(read, encoding):
    content = "größe,y\n1,2\n".encode(encoding)
    assert list(read(content, encoding=encoding).x) == ["größe"]
    with pytest.raises(ValueError, match=r"not UTF-8.*--encoding"):
        read(content)
    with pytest.raises(ValueError, match="no known encoding"):
        read(content, encoding=f"{encoding}x")


def test_spellings_that_look_the_same_are_one_category(read):
    table = read("a,y\nS\u00e3o Paulo,1\nSa\u0303o\u00a0Paulo,2\nRio,4\n")
    assert table.x["a"].cat.codes.tolist() == [1, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,y\n24-03-01,1\n24-03-02,2\n24-03-15,3\n", "If the year is first"),
        ("a,y\n1.234 €,1\n215.000 €,2\n950 €,3\n", "--decimal"),
        ("a;y\n$215,000;1,5\n", "--decimal"),
    ],
)
def test_what_could_be_read_in_two_ways_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_duration_is_in_days_whatever_its_unit(read):
    length = datetime.timedelta(hours=30)
    contents = [{"a": pa.array([length], pa.duration(unit)), "y": [1]} for unit in ("s", "ns")]
    for content in (*contents, [["a", "y"], [length, 1]]):
        assert read(content).x["a"].tolist() == [1.25]


def test_true_is_one_among_numbers(read, tmp_path):
    read("a,y\nTRUE,1\nfalse,2\n")
    assert read_inputs(tmp_path / "t.csv", {"a": NUMBER}).x["a"].tolist() == [1, 0]


def test_an_address_of_two_lines_and_a_named_encodings_mark_are_read(read):
    table = read('\ufeffy,a,b\n1,"Flat 2, High St\nLeeds, UK",1\n2,b,2\n', encoding="utf-8")
    assert table.y.tolist() == [1, 2]


@pytest.mark.parametrize("labels", [["1st", "2nd", "3rd"], ["18-25", "26-64", "65+"]])
def test_labels_that_begin_with_a_digit_and_recur_are_categories(read, labels):
    table = read("a,b,y\n" + "".join(f"{label},$5,{i}\n" for i, label in enumerate(labels * 5)))
    assert (table.x["a"].cat.categories.tolist(), table.x["b"].max()) == (labels, 5)


def test_names_that_differ_in_case_alone_are_never_confused(read, tmp_path):
    assert read("r,R,y\n1,2,3\n").x.to_dict("list") == {"r": [1], "R": [2]}
    both = {"R": NUMBER, "r": NUMBER}
    assert read_inputs(tmp_path / "t.csv", both).x.to_dict("list") == {"r": [1], "R": [2]}
    read("r,y\n1,3\n")
    with pytest.raises(ValueError, match=r"no column 'R'.*spell it exactly"):
        read_inputs(tmp_path / "t.csv", both)


ROWS = st.tuples(
    st.none() | st.floats(-1e9, 1e9).map(lambda value: float(f"{value:.12g}")),
    st.none()
    | st.text('p ,;"\n', max_size=5).map("k{}k".format)
    | st.sampled_from([20_000, 140_000]).map("k".__mul__),
    st.none() | st.dates(datetime.date(1950, 1, 1), datetime.date(2100, 1, 1)),
    st.integers(-999, 999),
)


@settings(max_examples=150)
@given(
    rows=st.lists(ROWS, min_size=1, max_size=8),
    form=st.sampled_from(["xlsx", "parquet", "%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"]),
    strays=st.lists(st.tuples(st.integers(0, 7), st.booleans()), max_size=2),
)
def test_a_random_table_is_read_whole_or_refused(tmp_path_factory, rows, form, strays):
    path = tmp_path_factory.getbasetemp() / f"random.{form if form.isalpha() else 'csv'}"
    frame = pd.DataFrame(rows, columns=["a", "b", "c", "y"])
    frame = frame.astype({"a": float, "b": object, "c": "datetime64[us]"})
    if form == "xlsx":
        frame["b"] = frame["b"].str[:30_000]  # A sheet's cell holds no more.
        frame.to_excel(path, index=False)
    elif form == "parquet":
        frame.to_parquet(path)
    else:
        spelled = frame["b"].map(lambda t: '"' + t.replace('"', '""') + '"', na_action="ignore")
        for row, opens in strays:  # As a program writes it that quotes nothing.
            spelled.loc[row % len(rows)] = frame.loc[row % len(rows), "b"] = '"k' if opens else 'k"'
        cells = frame.assign(b=spelled, c=frame["c"].dt.strftime(form)).to_numpy(object)
        cells[pd.isna(cells)] = ""
        path.write_text("a,b,c,y\n" + "".join(",".join(map(str, r)) + "\n" for r in cells))
    try:
        table = read_training(path, "y")
    except ValueError as error:
        causes = ["stray", "field(s)"] * bool(strays) + ["--date-order"] * ("/" in form)
        assert not form.isalpha() and any(cause in str(error) for cause in causes)  # noqa: PT017, PT018
        return
    assert table.y.tolist() == frame["y"].tolist()
    for name in "abc":
        assert table.x[name].isna().tolist() == frame[name].isna().tolist()
        assert table.x[name].dropna().tolist() == frame[name].dropna().tolist()


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2024-03-04", "05/03/2024"], ["2024-03-04", "2024-03-05"]),
        (["01/02/69", "01/02/68"], ["1969-02-01", "2068-02-01"]),
        (["10:30"], ["1970-01-01 10:30"]),
    ],
)
def test_dates_that_pandas_and_dateutil_read_otherwise(read, cells, expected):
    table = read("a,y\n" + "".join(f"{cell},1\n" for cell in cells), date_order="day-first")
    assert table.x["a"].tolist() == list(map(pd.Timestamp, expected))


def test_commas_in_every_name_and_number_are_no_separators(read):
    table = read("length, m;y\n1,5;2\n2,5;3\n")
    assert table.x.to_dict("list") == {"length, m": [1.5, 2.5]}
