import csv
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tngp.data._table import columns as _table_files
from tngp.data._table.reader import Reading, Wanted, read_inputs, read_training, write_predictions

CLEAN = "floor area,side,y\n1.5,north,-2.25\n1200,None,0.125\n"
NUMBER, CATEGORY = Wanted("number"), Wanted("category")
COLUMNS = {"floor area": NUMBER, "side": CATEGORY}


@pytest.fixture
def save(tmp_path):
    def save(text, name="table.csv"):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return save


def assert_clean(table):
    assert table.x.columns.tolist() == ["floor area", "side"]
    assert table.x.dtypes.astype(str).tolist() == ["float64", "category"]
    assert table.x.to_numpy().tolist() == [[1.5, "north"], [1200.0, "None"]]
    assert table.y.tolist() == [-2.25, 0.125]
    assert table.skipped == []


def written(table, **added):
    write_predictions(stream := io.StringIO(), table, added)
    return stream.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "spaces": CLEAN.replace(",", " , "),
    "title": "Houses, 2024; all\n\n" + CLEAN,
    "title is the target": "y,,\n" + CLEAN,
    "empty rows": "\n" + CLEAN.replace("\n", "\n,,\n \n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "quoted": '"floor area","side","y"\n"1,5","north","-2,25"\n"1200","None","0,125"',
    "thousands": CLEAN.replace("1200", '"1,200.0"'),
    "spaced thousands": CLEAN.replace("1200", "1\u00a0200").replace("-", "\u2212"),
    "index": ",floor area,side,y\n0,1.5,north,-2.25\n1,1200,None,0.125\n",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_give_the_clean_result(save, text):
    assert_clean(read_training(save(text), "Y"))
    table = read_inputs(save(text), {"SIDE": CATEGORY, "Floor_Area": NUMBER})
    assert table.x.to_dict("list") == {"SIDE": ["north", "None"], "Floor_Area": [1.5, 1200]}


@pytest.mark.parametrize(
    ("form", "order"),
    [
        *((form, None) for form in ("%Y-%m-%d", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y", "%d-%b-%y")),
        *((form, None) for form in ("%Y-%m-%dT%H:%M:%S+02:00", "%a, %d %b %Y %H:%M")),
        *((form, "day-first") for form in ("%d/%m/%Y", "%d.%m.%y %H:%M")),
        *((form, "month-first") for form in ("%m/%d/%Y", "%m-%d-%Y %I:%M %p")),
    ],
)
def test_dates(save, form, order):
    dates = pd.to_datetime(["2024-03-04 00:30", "1999-12-25 12:05"])
    dates = dates if "%M" in form else dates.normalize()
    cells = [f'"{cell}",1\n' for cell in dates.strftime(form)]
    dates = dates.tz_localize("+02:00") if "+02:00" in form else dates
    table = read_training(save("a,y\n" + "".join(cells)), "y")
    assert (table.x["a"].tolist(), table.x.attrs["date_orders"]) == (dates.tolist(), {"a": order})
    alone = save("a,y\n" + cells[0])
    assert read_training(alone, "y", Reading(date_order=order)).x["a"].tolist() == [dates[0]]
    assert read_inputs(alone, {"a": Wanted("date", date_order=order)}).x["a"].tolist() == [dates[0]]


def test_notes_and_row_numbers(save):
    text = 'Title\n,a,c,Price\n0,1,"p\nq",2\n\n1,NA,r,3\n2,4,s,\n3,5,NA,7\n4,6,s,8\n'
    table = read_training(save(text), "price")
    assert (table.target, table.skipped, table.y.tolist()) == ("Price", [7], [2, 3, 7, 8])
    assert table.x["c"].cat.categories.tolist() == ["p\nq", "r", "s"]
    assert table.x.index.tolist() == [3, 6, 8, 9]
    notes = " ".join(table.notes)
    for phrase in [
        "which is row 2",
        "row index",
        "'NA' in column 'c'",
        "1 of 5",
        "row 7",
        "missing values in 'a', 'c'",
    ]:
        assert phrase in notes


def test_categorical_and_ignore(save):
    path = save("id,code,land,y\n#REF!,1,NA,1\nb,2,EU,2\nc,NA,EU,4\n")
    table = read_training(path, "y", categorical=["Code", "land"], ignore=["ID"])
    assert table.x.dropna().to_numpy().tolist() == [["1", "NA"], ["2", "EU"]]
    inputs = read_inputs(path, {"land": Wanted("category", ["EU", "NA"]), "code": CATEGORY})
    assert inputs.x.notna().all(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("text", "decimal", "value"),
    [
        ("a,y\n1.234,1\n", None, 1.234),
        ("a;y\n1.234;1\n", ".", 1.234),
        ("a;y\n1.234;1\n", ",", 1234),
        ("a;y\n1.234;0.5\n", None, 1.234),
        ("a;y\n1.234;0,5\n", None, 1234),
        ("a;y\n1,234;0,5\n", None, 1.234),
        ("a;y\n1.234.567,5;1\n", None, 1234567.5),
        ("a;y\n1,5E-3;1\n", None, 0.0015),
    ],
)
def test_decimal_mark(save, text, decimal, value):
    assert read_training(save(text), "y", Reading(decimal)).x["a"].tolist() == [value]


@pytest.mark.parametrize(
    "cell", ["#DIV/0!", "abc", "inf", "-Infinity", "1e999", "1_000", "None", "5%", "1.2.3"]
)
def test_bad_cell_among_numbers(save, cell):
    path = save(f"a,y\n1,2\n\n{cell},3\n4,5\n")
    with pytest.raises(ValueError, match=f"Row 4, column 'a': '{cell}'"):
        read_training(path, "y")
    with pytest.raises(ValueError, match=f"Row 4, column 'a': '{cell}'"):
        read_inputs(path, {"a": NUMBER})


@pytest.mark.parametrize("form", ["{} kg", "{}%%", "${}k", "USD {}", "2024-13-0{}", "March {}"])
def test_amounts_and_dates_do_not_become_categories(save, form):
    path = save("a,y\n" + "".join(f"{form.format(i)},{i}\n" for i in (1, 2, 3)))
    with pytest.raises(ValueError, match=r"Row 2, column 'a'.*--categorical 'a'"):
        read_training(path, "y")


@pytest.mark.parametrize("form", ["A{}", "Marker {}", "Site {}"])
def test_numbered_labels_are_categories(save, form):
    table = read_training(save(f"a,y\n{form.format(1)},1\n{form.format(2)},2\n"), "y")
    assert table.x["a"].tolist() == [form.format(1), form.format(2)]


MISTAKES = [
    ("", "table is empty"),
    ("a,y\n,\n", "no data rows"),
    ("a,b\n1,2\n", "no column 'y' for --target. Its columns are 'a', 'b'"),
    ("y\n1\n", "0 input columns"),
    ("a,y\n1,2\n1,2,3\n", "Row 3 has 3 field"),
    ("a,y\n1,2\n1\n", "Row 3 has 1 field"),
    ('a,y\n1,2\n"1,2\n3,4\n', "Row 3 is not valid CSV"),
    ("a b,y,A_B\n1,2,3\n", "Columns 1 and 3 have duplicate names"),
    ("a,,y\n1,2,3\n", "Row 2.*column 2, which has no name"),
    ("a,y\n1,2\n1,high\n", "Row 3, column 'y'.*must be numeric"),
    ("a,y\n1,\n", "'y' has no values"),
    ("a,y\n03/04/2024,1\n", "Row 2, column 'a'.*day or the month first.*--date-order"),
    ("a,y\n13/04/2024,1\n04/13/2024,1\n", "Row 3, column 'a'.*read day-first"),
    ("a,y\n2024-02-28,1\n2024-02-30,1\n", "Row 3, column 'a'.*not a date"),
    ("a;y\n1.234;1\n", "Row 2, column 'a': '1.234' could be.*--decimal"),
    ('a,y\n"1,234",1\n', "Row 2, column 'a': '1,234' could be"),
    ("a;y\n1.5;1\n1,234;2\n", "Row 3, column 'a': '1,234' could be"),
    ("a;y\n1,5;1,5\n2.5;2\n", "Row 3, column 'a': '2.5' has the decimal mark"),
    ("a,y\n?,1\n?,2\n?,3\n1.5,4\n", "Row 2, column 'a'.*not a plain"),
    ("a,y\np,1\n#REF!,2\n", "Row 3, column 'a'.*spreadsheet error"),
    ("a,y\np,1\nq,2\nTotal,3\n", "Row 4, column 'a'.*totals"),
    ("a,y\n1,2\na,b,y\n1,2,3\n", "Row 3 has 3 field"),
    (",".join(f"x{i}" for i in range(257)) + ",y\n", "257 input columns"),
    ("größe,y\n1,2\n".encode("latin-1"), "not UTF-8"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[m for _, m in MISTAKES])
def test_mistakes(save, text, message):
    with pytest.raises(ValueError, match=message):
        read_training(save(text), "y")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reading": Reading(";")}, "--decimal must be"),
        ({"ignore": ["z"]}, "no column 'z' for --ignore"),
        ({"categorical": ["y"]}, "target 'y' cannot"),
    ],
)
def test_bad_options(save, options, message):
    with pytest.raises(ValueError, match=message):
        read_training(save(CLEAN), "y", **options)


def test_unlabelled_total_is_noted(save):
    assert "Row 5's target" in read_training(save("a,y\n1,1\n2,2\n3,4\n6,7\n"), "y").notes[0]


@pytest.mark.parametrize("tail", ["", "bad,row,of,many,fields\n"])
def test_row_limit(save, monkeypatch, tail):
    monkeypatch.setattr(_table_files, "MAX_ROWS", 3)
    assert len(read_training(save("a,y\n" + "1,2\n,\n" * 3), "y").y) == 3
    with pytest.raises(ValueError, match="more than 3 rows"):
        read_training(save("a,y\n" + tail + "1,2\n" * 4), "y")


def test_unreadable_files(save, tmp_path):
    (empty := tmp_path / "empty").mkdir()
    for path, message in [
        (tmp_path / "absent.csv", "Cannot read"),
        (empty, "no Parquet"),
        (save(CLEAN, "t.xlsx"), "not an xlsx"),
        (save(CLEAN, "t.parquet"), "not a Parquet"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_training(path, "y")


@pytest.mark.parametrize(("extra", "module"), [("xlsx", "python_calamine"), ("parquet", "pyarrow")])
def test_missing_extra(save, monkeypatch, extra, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=rf'pip install "\.\[{extra}\]"'):
        read_training(save("", f"t.{extra}"), "y")


@pytest.mark.parametrize("decimal", [None, ","])
def test_parquet(tmp_path, decimal):
    frame = pd.read_csv(io.StringIO(CLEAN), keep_default_na=False).set_axis(["p", "q"])
    frame.to_parquet(tmp_path / "t.parquet")
    assert_clean(read_training(tmp_path / "t.parquet", "y", Reading(decimal)))


def test_xlsx(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["About these data"])
    sheet = book.create_sheet("Houses")
    rows = [["floor area", "side", "y"], [1.5, "north", -2.25], [], ["1200", "None", 0.125]]
    for row in [["Title"], *rows]:
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    assert_clean(table := read_training(path, "y"))
    assert "sheet 'Houses'" in table.notes[1]
    sheet.append([3])
    book.save(path)
    assert read_training(path, "y").skipped == [6]


def test_inputs_keep_every_row_and_column(save):
    table = read_inputs(
        save("id;Side;FloorArea;y\n007;north;-2,3;-0,5\n\n@b;;1;\n-1,5;None;NA;2\n"), COLUMNS
    )
    assert table.x.notna().all(axis=1).tolist() == [True, False, False]
    assert table.lines.tolist() == [2, 4, 5]
    assert table.cells["id"].tolist() == ["007", "@b", "-1,5"]
    np.testing.assert_array_equal(table.x["floor area"], [-2.3, 1, np.nan])
    assert written(table, mean=np.array([0.1, 2, 3])) == (
        'id,Side,FloorArea,y,mean\n007,north,-2.3,-0.5,0.1\n\'@b,,1,,2.0\n"-1,5",None,NA,2,3.0\n'
    )


def test_one_column_of_decimal_commas(save):
    with pytest.raises(ValueError, match="--decimal"):
        read_inputs(save("a\n1,5\n"), {"a": NUMBER})
    assert read_inputs(save("a\n1,5\n"), {"a": NUMBER}, Reading(",")).x["a"].tolist() == [1.5]


def test_input_mistakes(save):
    with pytest.raises(ValueError, match=r"no column 'age'.*'floor area', 'side', 'y'"):
        read_inputs(save(CLEAN), COLUMNS | {"age": NUMBER})
    table = read_inputs(save(CLEAN), COLUMNS)
    assert written(table, Y=np.zeros(2)).startswith("floor area,side,input_y,Y\n")
    with pytest.raises(ValueError, match="shape"):
        written(table, mean=np.zeros(3))


def test_formulas_stay_text(save):
    table = read_inputs(save('a,=b\n-1,=1+1\n+2,"\t-2+3"\n-3e2,-\n4,"x\r=1"\n'), {"a": NUMBER})
    assert written(table) == "a,'=b\n-1,'=1+1\n+2,'-2+3\n-3e2,-\n4,\"x\n=1\"\n"


FLOATS = st.floats(allow_nan=False, allow_infinity=False)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    rows=st.lists(st.tuples(FLOATS, st.text('p ,;"\n\té'), FLOATS), min_size=1, max_size=6),
    delimiter=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_round_trip(tmp_path_factory, rows, delimiter, decimal):
    a, labels, y = map(list, zip(*rows, strict=True))
    labels = [f"k{label}k" for label in labels]
    spelled = [[repr(value).replace(".", decimal) for value in column] for column in (a, y)]
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(
            [("label", "a", "y"), *zip(labels, *spelled, strict=True)]
        )
    training = read_training(path, "y", Reading(decimal))
    assert training.x.to_dict("list") == {"label": labels, "a": a}
    assert training.y.tolist() == y
    output = written(read_inputs(path, {"a": NUMBER}, Reading(decimal)), mean=training.y)
    back = pd.read_csv(io.StringIO(output), converters=dict.fromkeys(["a", "y", "mean"], float))
    assert back.to_dict("list") == {"label": labels, "a": a, "y": y, "mean": y}
