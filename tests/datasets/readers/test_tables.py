import pandas as pd
import pytest
from helpers import draw_pixels
from PIL import Image

from caps_keras import InputError, datasets, spreadsheet
from caps_keras.datasets.readers.tables.label_cells import find_separator

pytestmark = pytest.mark.one_backend
CLEAN = "path,label,group\nin/é 1.png,NA,ann\nin/2.png,007,ann\nin/10.png,NA,bo\n"


@pytest.fixture
def write_table(tmp_path):
    (tmp_path / "in").mkdir()
    for value, name in enumerate(["2.png", "10.png", "é 1.png"]):
        Image.new("L", (4, 4), value).save(tmp_path / "in" / name)

    def write(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return tmp_path / "labels.csv"

    return write


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        "My photos,,\n,,\n" + CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("path,label,group", '"File Name", Class ,Signer ID').replace(
            ",ann\nin/2", ", ANN \nin/2"
        ),
        CLEAN.replace("in/", "IN\\").replace("é", "e\u0301"),
        CLEAN + "in/2.png,007,ann",
        CLEAN.replace("in/", ""),
        CLEAN.replace("in/", "").replace(".png", "").replace("path,label,group", "image_id,dx,lesion_id"),
        CLEAN.replace(".png", "").replace("path,label,group", "id,kind,Animal ID"),
        CLEAN.replace("path,label", "scan,finding"),
        CLEAN.replace("NA,bo", "NA\xa0,bo"),
        CLEAN.replace("group", "group,note").replace("bo", 'bo,"two\nlines"'),
    ],
)
def test_table_variants_load_identically(write_table, text):
    data = datasets.load(write_table(text))
    assert data.images[:, 0, 0, 0].tolist() == [0, 1, 2]
    assert [data.class_names[n] for n in data.labels] == ["007", "NA", "NA"]
    assert data.groups.tolist() == ["ann", "bo", "ann"]


def test_a_split_column_gives_the_parts(write_table):
    data = datasets.load(write_table("path,label,split,age\nin/2.png,a,Train,3\nin/10.png,b,val,4"))
    assert data.parts.tolist() == ["train", "validation"] and data.notes == ("Did not use the columns age.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.partition("\n")[2], "needs a header"),
        (CLEAN.replace("10.png", "11.png"), r"line 4 .*no file .*11\.png"),
        (CLEAN.replace("007", ""), "line 3 .*label is empty"),
        (CLEAN.replace("007", "a,b"), "line 3 .*more cells"),
        (CLEAN + "in/2.png,NA,ann", "line 5 .*line 3 .*has other values"),
        (CLEAN.replace("path,label,group", "path,class,category"), "2 columns for the label.*`label_column`"),
        (CLEAN.replace("007", "NA"), "only the class NA"),
        (CLEAN.replace("007", '"007'), "line 3 .*quote"),
        (CLEAN.replace(",bo\n", ',"bo'), "line 4 .*quote"),
        ('path,label,note\nin/2.png,a,"6 in\nin/10.png,b,5"\nin/é 1.png,b,', "line 2 .*quote"),
        ("path,label\nin/2.png,0.37\nin/10.png,1.92", "measured values .*classification"),
        ("path;label\nin/2.png;0,37\nin/10.png;1,92", "measured values"),
        ("path,colour,shape\nin/2.png,a,b", "`label_column`"),
        ("path,a,b,age\nin/2.png,0,1,30", "'age' has '30' on line 2.*`label_column`"),
        ("path,a,b\n,-,-\nin/2.png,0,1", "`label_column`"),
        (CLEAN.replace("NA,bo", "NA.,bo"), "line 4 .*'NA.' may or may not be"),
        ("path,label\nin/2.png,1\nin/10.png,1.000", "line 3 .*may or may not be"),
        ("path,a,b\nin/2.png,0,1\nin/10.png,,0", "line 3 .*'a' is empty"),
        ("path,label\n", "lists no images"),
        (
            "path,label\nin/2.png,a b\nin/10.png,a\nin/é 1.png,b\nin/2.png,c d",
            "'a b' may be.*`label_separator`",
        ),
        ("path,label,species\nin/2.png,a,x\nin/10.png,a,y", "'species' .* looks like labels"),
        ("path,label,kfold\nin/2.png,a,0\nin/10.png,b,1", "'kfold' .* looks like parts.*`part_column"),
        ("path,label,group,patient\nin/2.png,a,1,p\nin/10.png,b,2,p\nin/é 1.png,b,2,q", "looks like groups"),
    ],
)
def test_invalid_tables_raise_input_error(write_table, text, message):
    with pytest.raises(InputError, match=message):
        datasets.load(write_table(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_rejected(write_table, encoding):
    with pytest.raises(InputError, match="CSV UTF-8"):
        datasets.load(write_table(CLEAN, encoding))


def get_names(data):
    return [data.class_names[label] for label in data.labels]


def test_spellings_of_a_label_or_a_group_are_one(write_table):
    text = "path,label,group\nin/2.png,1,e\u0301 1\nin/10.png,1.0,é\xa01\nin/é 1.png,1.5a,7.0"
    data = datasets.load(write_table(text))
    assert (get_names(data), data.groups.tolist()) == (["1", "1", "1.5a"], ["é 1", "é 1", "7"])


@pytest.mark.parametrize(
    ("headings", "options", "expected"),
    [
        ("study_id,patient_id", {}, ["p", "p", "p"]),
        ("study_id,user_id", {}, ["p", "p", "p"]),
        ("lesion_id,site_id", {}, ["s", "s", "Image 2"]),
        ("visit,site", {"group_column": "Site"}, ["p", "p", "p"]),
        ("visit,site", {"group_pattern": r"^\d(?=\d)|(?<!\d)\d"}, ["2", "1", "1"]),
        ("study_id,patient_id", {"group_column": "none"}, None),
        ("visit,site", {}, None),
    ],
)
def test_the_group_column_is_selected(write_table, headings, options, expected):
    text = f"path,label,{headings}\nin/2.png,a,s,p\nin/10.png,b,s,p\nin/é 1.png,b,,p"
    groups = datasets.load(write_table(text), **options).groups
    assert (None if groups is None else groups.tolist()) == expected


def test_an_id_of_the_class_is_not_a_group(write_table):
    assert datasets.load(write_table("id,breed,breed_id\n2,a,1\n10,b,2\né 1,b,2")).groups is None


def test_options_select_the_columns(write_table):
    file = write_table("code,colour,shape\n2,red,a\n10,blue,b")
    data = datasets.load(file, path_column="code", label_column="colour")
    assert get_names(data) == ["red", "blue"] and "label from 'colour'" in data.layout
    with pytest.raises(InputError, match="no column 'size' for `label_column`"):
        datasets.load(file, path_column="code", label_column="size")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("path,person,dog\nin/2.png,1,1\nin/10.png,0,0\nin/é 1.png,1.0,FALSE", {}),
        (
            "path,person,dog,age\nin/2.png,1,1,3\nin/10.png,0,0,4\nin/é 1.png,1,0,5",
            {"label_column": "dog,person"},
        ),
        ("path,tags\nin/2.png,person| dog\nin/10.png,\nin/é 1.png,person", {"label_separator": "|"}),
    ],
)
def test_multi_label_tables(write_table, text, options):
    data = datasets.load(write_table(text), **options)
    assert data.class_names == ("dog", "person") and data.groups is None
    assert data.labels.dtype == "uint8" and data.labels.tolist() == [[1, 1], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "cells",
    [["dog|cat", "cat", "dog"], ['{"choices": ["cat", "dog"]}', "cat", ["dog"]]],
)
def test_cells_with_several_labels(write_table, tmp_path, cells):
    frame = pd.DataFrame({"path": ["2.png", "10.png", "é 1.png"], "label": cells})
    file = write_table(frame.to_csv(index=False))
    assert datasets.load(file).labels.tolist() == [[1, 1], [1, 0], [0, 1]]
    assert datasets.load(file, label_separator="none").num_classes == 3


def test_a_space_separates_labels_only_if_it_does_so_more_than_once():
    assert find_separator({"cat dog", "cat fox", "cat", "dog", "fox"}) == " "
    assert find_separator({"great dane", "great pyrenees", "pug"}) is None
    with pytest.raises(ValueError, match="'apple pie' may be one class or several"):
        find_separator({"apple pie", "apple", "pie"})


@pytest.mark.parametrize("kind", ["frame", "indexed frame", "xlsx", "jsonl"])
def test_other_formats_equal_the_csv_file(write_table, tmp_path, monkeypatch, kind):
    expected = datasets.load(file := write_table(CLEAN))
    frame = pd.read_csv(file, dtype=str, keep_default_na=False)
    with pd.ExcelWriter(tmp_path / "labels.xlsx") as workbook:
        pd.DataFrame({"About": ["Some photos"]}).to_excel(workbook, sheet_name="Notes")
        frame.to_excel(workbook, sheet_name="Data", startrow=2, index=False)
    frame.to_json(tmp_path / "labels.jsonl", orient="records", lines=True)
    monkeypatch.chdir(tmp_path)
    data = datasets.load(
        {"frame": frame, "indexed frame": frame.set_index("path")}.get(kind, f"labels.{kind}")
    )
    assert (data.digest(), data.groups.tolist()) == (expected.digest(), expected.groups.tolist())


def test_pixel_tables_are_square_images(tmp_path):
    images = draw_pixels(3, 4, 4)
    frame = pd.DataFrame(images.reshape(3, 16), columns=[f"pixel{n + 1}" for n in range(16)])
    frame.insert(0, "label", [10, 2, 10])
    frame.to_csv(tmp_path / "signs_train.csv", index=False)
    frame[:1].to_csv(tmp_path / "signs_test.csv", index=False)
    data = datasets.load(tmp_path / "signs_train.csv")
    assert (data.images[..., 0] == images).all() and get_names(data) == ["10", "2", "10"]
    assert datasets.load(tmp_path).parts.tolist() == ["train"] * 3 + ["test"]
    for invalid, message in [
        (frame.assign(pixel17=0), "17 pixel columns"),
        (frame.assign(pixel3=[1, "x", 1]), "line 3 .*not 'x'"),
    ]:
        invalid.to_csv(tmp_path / "invalid.csv", index=False)
        with pytest.raises(InputError, match=message):
            datasets.load(tmp_path / "invalid.csv")


def test_text_stays_text_in_a_spreadsheet():
    cells = pd.DataFrame({"=a": ["=1+1", "@x", "-2+3", "-1", "+", 'a,"b"']})
    assert spreadsheet.format_csv(cells).split() == ["'=a", "'=1+1", "'@x", "'-2+3", "-1", "+", '"a,""b"""']
