"""Tables with no feedback, where no named column shows the header or the mark."""

import json

import pytest

from skcrm.io import read_table

pd = pytest.importorskip("pandas")


def read(path, **options):
    X, _ = read_table(path, action=None, propensity=None, **options)
    return X.astype(object).where(X.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("a;b;c\n1,5;2,5;x\n2,5;3,5;y\n3,5;4,5;\n4,5;1,5;", "a", [1.5, 2.5, 3.5, 4.5]),
        ("a;b\n1;\n2;\n3;", "a", [1, 2, 3]),
        ("age,,town\n30,x,Oslo\n40,y,Rome\n50,z,Bonn", "age", [30, 40, 50]),
        ("age,,town\n30,,Oslo\n40,y,Rome", "age", [30, 40]),
        ("price\n1,5\n2,5\n3,5", "price", [1.5, 2.5, 3.5]),
        ("Report,,Draft\nage,kind,town\n30,x,Oslo", "age", [30]),
        ("Sales\nshop,2023,2024\n1,5,6\n2,7,8", "2023", [5, 7]),
        ("People\nname,town\nAnn,Oslo", "name", ["Ann"]),
    ],
)
def test_the_header_is_found(save, text, name, values):
    assert read(save(text))[name] == values
    assert read(save(text), features=[name]) == {name: values}


@pytest.mark.parametrize(
    "text",
    [
        "name,,town\nAnn,x,Oslo\nBo,y,Rome",
        "age,town\n1,30,Oslo\n2,40,Rome",
        "name,town,\nAnn,Oslo,x\nBo,Rome,y",
    ],
)
def test_a_row_is_never_taken_for_the_header(save, text):
    with pytest.raises(ValueError, match=r"line 2: .* may be the header.*features="):
        read(save(text))


@pytest.mark.parametrize(
    "text", ["age,town\n30,A\n,\n\n50,B\n", 'age\n30\n""\n50\n', "age\n30\n\n50\n\n"]
)
def test_a_row_of_gaps_keeps_its_place(save, text):
    assert read(save(text))["age"] == [30, None, 50]


def test_json_numbers_always_have_a_point(save):
    path = save('{"ids":"1,2","w":1.234}\n{"ids":"3,4","w":2.125}')
    assert read(path) == {"ids": ["1,2", "3,4"], "w": [1.234, 2.125]}
    assert read(path, decimal=",") == {"ids": [1.2, 3.4], "w": [1.234, 2.125]}


def test_a_list_between_commas_does_not_make_thousands(save):
    path = save('ids,w\n"1,2",1.234\n"3,4",2.125\n')
    with pytest.raises(ValueError, match=r"line 2, column 'w'.*'ids'.*decimal="):
        read(path)
    assert read(path, categorical=["ids"])["w"] == [1.234, 2.125]
    assert read(path, decimal=",")["w"] == [1234, 2125]
    assert read(save('w\n"1,5"\n1.234\n'))["w"] == [1.5, 1234]


def test_a_propensity_does_settle_the_mark_between_commas(save):
    path = save('w,a,loss,p\n1.234,x,0,"0,5"\n')
    X, _ = read_table(path, action="a", loss="loss", propensity="p")
    assert X["w"].tolist() == [1234]


@pytest.mark.parametrize("group_size", [1, 3])
def test_parquet_is_flattened_like_json(save, group_size):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    rows = [
        {"v": [0.5, 2], "user": {"town": "A", "seen": [{"n": 1}]}, "m": {"k": 1}},
        {},
        {"v": [3], "user": {"town": "B", "seen": []}, "m": {"k": 2, "j": 3}},
    ]
    maps = pa.array([row.get("m") for row in rows], pa.map_(pa.string(), pa.int8()))
    table, path = pa.Table.from_pylist(rows).set_column(2, "m", maps), save(b"")
    parquet.write_table(table, path, row_group_size=group_size)
    assert read(path) == read(save("\n".join(map(json.dumps, rows))))
    assert read(path)["v.1"] == [2, None, None]
    options = {"features": ["v.1"], "chunk_size": 1}
    chunks = read_table(path, action=None, propensity=None, **options)
    assert [X["v.1"].count() for X, _ in chunks] == [1, 0, 0]
