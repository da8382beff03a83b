import numpy as np
import pytest

from skcrm.io import read_log

pytest.importorskip("pandas")


@pytest.fixture
def split(tmp_path):
    def split(option, cells):
        path = tmp_path / "log.csv"
        path.write_text("k;a;l;p\n" + "".join(f"{cell};a;0;0.5\n" for cell in cells))
        log = read_log(path, action="a", loss="l", propensity="p", **{option: "k"})
        return log.hold_out(), log.groups

    return split


@pytest.mark.parametrize(
    "times",
    [
        ["9", "10", "2", "3"],
        ["2024-01-31", "2024-02-01 00:00:01.5", "2024-02-01", "2023-12-31"],
        ["2024-01-01T12:00+05:00", "2024-01-01T09:00Z", "2024-01-01", "2023-01-01"],
        ["2024/01/31", "2024/02/01", "2024/01/02", "2023/12/31"],
        ["31.01.2024", "01.02.2024", "02.01.2024", "31.12.2023"],
        ["1/2/2024", "2/1/2024", "1/31/2024", "12/31/2023"],
        ["1/2/24 9:00", "1/31/24 13:00", "1/31/24 9:00", "12/31/23 9:00"],
        ["31 Jan 2024", "1 Feb 2024", "2 May 2023", "31 Dec 2023"],
        ["2 May 2023", "1 Feb 2024", "31 Jan 2024", "31 Dec 2023"],
        ["01.2024", "02.2024", "12.2023", "11.2023"],
        ["2023.9", "2023.10", "2023.2", "2022.12"],
        ["31.01.24", "01.02.24", "02.01.24", "31.12.23"],
        ["31-Jan-24", "01-Feb-24", "02-Jan-24", "31-Dec-23"],
        ["1/2/24 9:00 AM", "1/31/24 1:00 PM", "1/31/24 9:00 AM", "12/31/23 9:00 PM"],
        ["Jan 31, 2024", "February 1, 2024", "May 2, 2023", "Dec 31, 2023"],
        ["Jan 2024", "Feb 2024", "May 2023", "Dec 2023"],
        ["Wed 31/01/2024", "Thu 01/02/2024", "Tue 02/01/2024", "Sun 31/12/2023"],
        ["9:00 31.01.2024", "8:00 01.02.2024", "9:00 02.01.2024", "9:00 31.12.2023"],
        ["31. 01. 2024", "01. 02. 2024", "02. 01. 2024", "31. 12. 2023"],
        ["31 January 24", "1 February 24", "2 May 23", "31 December 23"],
        ["20191231", "20200101", "20190102", "20190101"],
    ],
    ids=lambda times: times[0],
)
def test_the_latest_rows_are_held_out(split, times):
    assert split("time", times)[0].tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "02/01/2024"], "the day or the month may come first"),
        (["23-12-31", "24-01-02"], "the year, the day or the month may come first"),
        (["23-Dec-31", "24-Jan-02"], "the year, the day or the month may come first"),
        (["Nov-23", "Dec-23", "Jan-24", "Feb-24"], "'Nov-23' has no year, or one"),
        (["Dec 31 10:00", "Jan 2 10:00"], "has no year"),
        (["31012024", "01022024"], "a number or a date"),
        (["31.01", "01.02"], "a number or a date"),
        (["2024-01-01", "soon"], "line 3, column 'k': 'soon' is not a time"),
        (["2024-01-01", ""], "line 3, column 'k': the cell is empty"),
        (["2024-01-01", "2024-01-01"], "at least two times"),
    ],
)
def test_times_are_never_guessed(split, times, message):
    with pytest.raises(ValueError, match=message):
        split("time", times)


def test_no_group_is_on_both_sides(split):
    users = np.random.default_rng(0).integers(30, size=300)
    is_held, groups = split("group", users)
    assert not set(users[is_held]) & set(users[~is_held])
    assert len(set(zip(users, groups, strict=True))) == len(set(groups)) == 30
    assert is_held.mean() == pytest.approx(0.25, abs=0.04)
