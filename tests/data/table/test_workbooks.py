"""Workbooks of each format, and the cells that calamine alone would misread."""

import datetime
import re
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
import xlsxwriter
import xlwt

from tngp.data._table.reader import Wanted, read_inputs, read_training

DAY = datetime.datetime(2024, 3, 4)
ROWS = [["Title"], ["c", "side", "day", "y"], [1.125, "north", DAY, 1], [2, "south", DAY, 3]]


def write_xlsx(path, rows, number_format=0, **options):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"} | options) as book:
        sheet = book.add_worksheet()
        style = book.add_format({"num_format": number_format}) if number_format else None
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row[:1], style)
            sheet.write_row(number, 1, row[1:])
    return path


def write_xls(path, rows, number_format="General", change=lambda sheet: None):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Data", cell_overwrite_ok=True)
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            code = number_format if column == 0 else "General"
            code = "yyyy-mm-dd" if isinstance(value, datetime.date) else code
            sheet.write(number, column, value, xlwt.easyxf(num_format_str=code))
    change(sheet)
    book.save(path)
    return path


def ods_cell(value):
    """Text that starts with `<` is a cell's own markup."""
    if isinstance(value, str) and value.startswith("<"):
        return value
    if isinstance(value, str):
        attributes = 'office:value-type="string"'
    elif isinstance(value, datetime.date):
        attributes = f'office:value-type="date" office:date-value="{value:%Y-%m-%d}"'
    else:
        attributes = f'office:value-type="float" office:value="{value}"'
    return f"<table:table-cell {attributes}><text:p>{value}</text:p></table:table-cell>"


def ods_sheet(name, rows, row_attributes=""):
    lines = (
        f"<table:table-row {row_attributes}>{''.join(map(ods_cell, row))}</table:table-row>"
        for row in rows
    )
    return f'<table:table table:name="{name}">{"".join(lines)}</table:table>'


def write_ods(path, rows, row_attributes="", before=""):
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces} xmlns:calcext="urn:calcext"><office:body>'
            f"<office:spreadsheet>{before}{ods_sheet('Data', rows, row_attributes)}"
            "</office:spreadsheet></office:body></office:document-content>",
        )
    return path


def rewrite(path, pattern, new):
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    assert any(re.search(pattern, text) for text in parts.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in parts.items():
            archive.writestr(name, re.sub(pattern, new, text))
    return path


def table_of(cells):
    return [["c", "y"], *([cell, number**2] for number, cell in enumerate(cells))]


def column(path, **options):
    return read_training(path, "y", **options).x["c"].tolist()


@pytest.mark.parametrize(
    ("write", "name"),
    [
        *((write_xlsx, name) for name in ("t.xlsx", "t.xlsm", "T.XLSX", "t.xls")),
        (write_xls, "t.xls"),
        (write_ods, "t.ods"),
    ],
)
def test_each_format_gives_the_same_table(write, name, tmp_path):
    path = write(tmp_path / name, ROWS)
    table = read_training(path, "y")
    assert table.x.to_dict("list") == {
        "c": [1.125, 2],
        "side": ["north", "south"],
        "day": [DAY] * 2,
    }
    assert table.x.index.tolist() == [3, 4]
    assert table.y.tolist() == [1, 3]
    echo = read_inputs(path, {"c": Wanted("number")}).cells
    assert echo.iloc[1].tolist() == ["2", "south", "2024-03-04 00:00:00", "3"]


def test_text_that_is_named_xls_is_read_as_text(tmp_path):
    (path := tmp_path / "t.xls").write_text("c\ty\n1.5\t2\n")
    assert column(path) == [1.5]


@pytest.mark.parametrize(
    ("write", "suffix"), [(write_xlsx, "xlsx"), (write_xls, "xls"), (write_ods, "ods")]
)
def test_a_file_that_is_cut_short_is_refused(write, suffix, tmp_path):
    path = write(tmp_path / f"t.{suffix}", ROWS)
    path.write_bytes(path.read_bytes()[:700])
    with pytest.raises(ValueError, match=f"is not an {suffix} workbook that can be read"):
        column(path)


def test_an_error_cell_is_never_taken_for_an_empty_one(tmp_path):
    xlsx = write_xlsx(tmp_path / "t.xlsx", table_of([1, 77, 3]))
    rewrite(xlsx, "><v>77</v>", ' t="e"><f>1/0</f><v>#DIV/0!</v>')
    xls = write_xls(
        tmp_path / "t.xls",
        table_of([1, 77, 3]),
        change=lambda sheet: sheet.row(2).set_cell_error(0, "#DIV/0!"),
    )
    error = (
        '<table:table-cell table:formula="of:=1/0" office:value-type="string" '
        'office:string-value="" calcext:value-type="error"><text:p>#DIV/0!</text:p>'
        "</table:table-cell>"
    )
    ods = write_ods(tmp_path / "t.ods", table_of([1, error, 3]))
    for path in (xlsx, xls, ods):
        with pytest.raises(ValueError, match="Row 3, column 'c': '#DIV/0!'"):
            column(path)
    np.testing.assert_array_equal(column(rewrite(xlsx, "#DIV/0!", "#N/A")), [1, np.nan, 3])


@pytest.mark.parametrize("number_format", ["0%", '0 "days"', "[Red]0.0", "0.0\\m", "[h]:mm"])
def test_a_format_that_is_no_date_leaves_the_number(number_format, tmp_path):
    cells = [0.12, -1.5, 30]
    assert column(write_xlsx(tmp_path / "t.xlsx", table_of(cells), number_format)) == cells


@pytest.mark.parametrize("epoch", [datetime.datetime(1899, 12, 30), datetime.datetime(1904, 1, 1)])
def test_dates_before_a_workbooks_first_day_keep_their_days(epoch, tmp_path):
    dates = [datetime.datetime(1850, 1, 2), datetime.datetime(1905, 6, 7, 8, 30), DAY]
    book = openpyxl.Workbook()
    book.epoch = epoch
    for row in table_of(dates):
        book.active.append([None, None, *row])
    book.save(path := tmp_path / "t.xlsx")
    assert column(path) == dates


@pytest.mark.parametrize("has_addresses", [True, False])
@pytest.mark.parametrize("from_1904", [True, False])
def test_times_outside_a_day_keep_their_days(from_1904, has_addresses, tmp_path):
    days = [-0.25, 1, 1.25, 60.5]
    path = write_xlsx(tmp_path / "t.xlsx", table_of(days), "h:mm", date_1904=from_1904)
    if not has_addresses:
        rewrite(path, r' r="[A-Z]*\d+"', "")
    assert column(path) == [pd.Timestamp(0) + pd.Timedelta(days=own) for own in days]


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (20_240_304, "Row 2, column 'c': '#VALUE!'"),
        (-1e6, "Row 2, column 'c': '#VALUE!'"),
        (-1e12, "not an xlsx workbook that can be read|'#VALUE!'"),  # calamine 0.12 panics.
    ],
)
def test_a_number_that_no_date_has_is_refused_in_a_dates_format(days, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        column(write_xlsx(tmp_path / "t.xlsx", table_of([days]), "yyyy-mm-dd"))


def test_long_times_are_read_in_ods_and_refused_in_xls(tmp_path):
    cell = '<table:table-cell office:value-type="time" office:time-value="{}"/>'
    cells = map(cell.format, ["PT12H00M00S", "PT30H00M00S", "-PT06H00M00S"])
    expected = [pd.Timestamp(0) + pd.Timedelta(hours=hours) for hours in (12, 30, -6)]
    assert column(write_ods(tmp_path / "t.ods", table_of(cells))) == expected
    assert column(write_xls(tmp_path / "t.xls", table_of([0.5]), "h:mm")) == expected[:1]
    with pytest.raises(ValueError, match=r"Row 3, column 1: .*24 hours or more.* as xlsx"):
        column(write_xls(tmp_path / "t.xls", table_of([0.5, 1.25]), "h:mm"))


def test_long_keys_stay_apart(tmp_path):
    path = write_xlsx(tmp_path / "t.xlsx", table_of([77, 78]))
    rewrite(path, "<v>(7[78])<", r"<v>12345678901234567\1<")
    assert column(path, categorical=["c"]) == ["1234567890123456777", "1234567890123456778"]


@pytest.mark.parametrize("inline", [True, False])
def test_escaped_characters_are_read_once(inline, tmp_path):
    cells = ["a\rb", "a_x000D_b", "R&D <1>"]
    path = write_xlsx(tmp_path / "t.xlsx", table_of(cells), constant_memory=inline)
    assert column(path) == ["a\nb", "a_x000D_b", "R&D <1>"]


def test_a_table_away_from_the_corner_keeps_its_rows_and_merges(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("C4", ["c", "y"])
        sheet.merge_range("C5:C6", "north")
        sheet.write_column("D5", [1, 2])
    assert read_training(path, "y").x["c"].to_dict() == {5: "north", 6: "north"}


def test_a_merged_cell_of_xls_counts_in_each_of_its_rows(tmp_path):
    path = write_xls(
        tmp_path / "t.xls", table_of(["a", "", "b"]), change=lambda sheet: sheet.merge(1, 2, 0, 0)
    )
    assert column(path) == ["a", "a", "b"]


def test_what_an_ods_sheet_does_not_show_gets_a_note(tmp_path):
    merged = ods_cell(1).replace(">", ' table:number-rows-spanned="2">', 1)
    formula = '<table:table-cell table:formula="of:=1+1"/>'
    rows = table_of([merged, "<table:covered-table-cell/>", formula])
    hidden = 'table:visibility="collapse"'
    notes = " ".join(read_training(write_ods(tmp_path / "t.ods", rows, hidden), "y").notes)
    for phrase in ("hidden rows", "merged over several rows", "never calculated"):
        assert phrase in notes
    other = ods_sheet("Other", rows[1:], hidden)
    path = write_ods(tmp_path / "t.ods", table_of([1, 2]), before=other)
    assert read_training(path, "y").notes == ["Read only the sheet 'Data', of 2 sheets."]


def test_hidden_empty_and_chart_sheets_are_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for name, cells in (("Old", [1, 2]), ("New", [3, 4])):
        sheet = book.create_sheet(name)
        for row in table_of(cells):
            sheet.append(row)
    book["Old"].sheet_state = "hidden"
    book.create_chartsheet("Chart", 0)
    book.save(path := tmp_path / "t.xlsx")
    assert column(path) == [3, 4]
    openpyxl.Workbook().save(path)
    with pytest.raises(ValueError, match="table is empty"):
        column(path)


@pytest.mark.parametrize("size", ["A1", "A1:XFD1048576"])
def test_a_sheets_stated_size_is_not_believed(size, tmp_path):
    path = write_xlsx(tmp_path / "t.xlsx", table_of([1, 2]))
    assert column(rewrite(path, '"A1:B3"', f'"{size}"')) == [1, 2]


def test_a_sheet_past_the_limit_is_refused_before_it_takes_memory(tmp_path):
    xlsx = write_xlsx(tmp_path / "t.xlsx", table_of([1, 2]))
    far = '<row r="1048576"><c r="XFD1048576"><v>1</v></c></row>'
    rewrite(xlsx, "</sheetData>", f"{far}</sheetData>")
    with pytest.raises(ValueError, match=r"max 100000000.*'Sheet1' for a stray cell"):
        column(xlsx)
    wide = ods_cell(1).replace(">", ' table:number-columns-repeated="16000">', 1)
    ods = write_ods(tmp_path / "t.ods", [[wide]], 'table:number-rows-repeated="1000000"')
    with pytest.raises(ValueError, match="max 100000000"):
        column(ods)
