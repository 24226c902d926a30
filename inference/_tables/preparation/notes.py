"""What a table's fit tells its user about the rows and the columns."""

from ..._posterior.findings import Kind


class RowNote(Kind):
    NO_TARGET = "Skipped {rows}, whose target is missing."
    NO_INFORMATION = "Skipped {count:,} rows, which have no target, weight or exposure."
    COPIES = (
        "{count:,} rows repeat another row, exactly or but for rounding or one cell. They add "
        "weight to it, but say nothing about the noise."
    )
    WHOLE_WEIGHTS = (
        "The weights are whole numbers, so they count repeats: {total:,.0f} rows in all. If they "
        "only say how much a row matters, divide them by their mean."
    )
    RESTRICTED_MEAN = (
        "Follow-up ends at {end:.4g}, so a predicted mean counts only up to there. It is the "
        "restricted mean."
    )
    LATE_START = (
        "No row was seen before {start:.4g}, so a prediction is for one that outlives that."
    )
    GROSS_ERRORS = (
        "Set aside {rows}, whose target lies far from its neighbours' and from what they predict. "
        "Check it."
    )


class ColumnNote(Kind):
    EMPTY = "Left out column {name!r}, which is empty."
    IDENTIFIER = "Left out column {name!r}, which identifies the rows."
    COUNTS_ROWS = "Column {name!r} counts the rows. If it is only a label, leave it out."
    COUNTS_SORTED_ROWS = (
        "Left out column {name!r}, which counts the rows of a table that is sorted by {by}. If it "
        "is an input, move it from the first place."
    )
    GROUP = (
        "Column {name!r} is named like a group, so it is taken for {count:,} groups. To make it an "
        "ordinary input, give --no-groups or group_columns=[]."
    )
    TOO_MANY_GROUPS = (
        "Left out column {name!r}, which names more than the {most:,} groups that a finite chain "
        "takes. The bands treat its rows as independent."
    )
    LETTER_CASE = (
        "In {place}, read {rare!r} as {usual!r}, from which it differs in letter case alone."
    )
