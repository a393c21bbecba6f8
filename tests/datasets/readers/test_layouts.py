import pytest
from PIL import Image

from caps_keras import InputError, datasets
from caps_keras.datasets.readers.listing import find_images

pytestmark = pytest.mark.one_backend
TRAIN_AND_TEST = "train:cat train:dog test:cat"
HAM = "part_1/i1.jpg part_1/i2.jpg part_2/i3.jpg"


@pytest.fixture
def write_source(tmp_path):
    def write_files(images, tables=()):
        root = tmp_path / "source"
        for name in images.split():
            (path := root / name.replace("+", " ")).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4)).save(path, "PNG")
        for name, text in dict(tables).items():
            (root / name).write_text(text, encoding="utf-8")
        return root

    return write_files


def format_rows(data):
    return " ".join(f"{part}:{data.class_names[n]}" for part, n in zip(data.parts, data.labels, strict=True))


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("TrainData", "TestData"),
        ("Training+Set", "Testing+Set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("trainset", "testset"),
        ("x/train_val", "x/test"),
    ],
)
def test_part_names(write_source, train, test):
    root = write_source(f"{train}/cat/1.png {train}/dog/1.png {test}/cat/1.png")
    assert format_rows(datasets.load(root)) == TRAIN_AND_TEST


@pytest.mark.parametrize(
    ("images", "tables", "expected"),
    [
        ("train/cat/1.png train/dog/1.png test/Cat/1.png", {}, TRAIN_AND_TEST),
        ("train/A/1.png train/a/1.png test/a/1.png", {}, "train:A train:a test:a"),
        ("cat/train/1.png cat/test/1.png dog/train/1.png dog/test/1.png", {}, f"{TRAIN_AND_TEST} test:dog"),
        ("train/cat/images/1.png train/dog/images/1.png test/cat/images/1.png", {}, TRAIN_AND_TEST),
        ("train/cat/1.png train/dog/1.png test/unknown/1.png", {}, "train:cat train:dog"),
        ("train/cat/1.png train/dog/1.png raw/1.png raw/2.png raw/3.png", {}, "train:cat train:dog"),
        ("cat/1 dog/1.jpg_large", {}, "train:cat train:dog"),
        (
            "train/n1/images/1.png train/n2/images/1.png val/images/v.png test/images/t.png",
            {"val/val_annotations.txt": "v.png\tn2\t0\t3\t4\t6\n", "words.txt": "n1\tcat\nn2\tdog, hound\n"},
            "train:n1 train:n2 validation:n2",
        ),
        (
            "train/cat/1.png train/dog/1.png val/v.png",
            {"train.txt": "cat/1.png 0\ndog/1.png 1", "val.txt": "v.png 1"},
            "train:cat train:dog validation:dog",
        ),
        (
            "train/1.png train/2.png valid/1.png",
            {
                "train/_classes.csv": "filename, label, person\n1.png, 1, 0\n2.png, 0, 1",
                "valid/_classes.csv": "filename, label, person\n1.png, 0, 1",
                "README.dataset.txt": "# Pets > 2024\nProvided by a user",
            },
            "train:label train:person validation:person",
        ),
        (
            "train/1.jpg train/2.jpg test/1.jpg",
            {"labels.csv": "id,breed\n1,pug\n2,collie", "sample_submission.csv": "id,pug,collie\n1,0,0"},
            "train:pug train:collie",
        ),
        (HAM, {"metadata.csv": "image_id,dx,age\ni1,nv,3\ni2,mel,4\ni3,nv,5"}, "train:nv train:mel train:nv"),
        (
            "images/1.png images/2.png images/3.png",
            {
                "train.csv": "id,label\n1,cat\n2,dog",
                "test.csv": "id,label\n3,cat",
                "valid.csv": "id,width\n3,4",
            },
            TRAIN_AND_TEST,
        ),
        # Tables that do not replace the class directories.
        ("cat/1.png dog/2.png", {"credits.csv": "file,author\n1.png,x\n2.png,x"}, "train:cat train:dog"),
        ("cat/1.png dog/2.png", {"labels.csv": "file,label\n1.png,0\n2.png,1"}, "train:cat train:dog"),
        ("cat/1.png dog/2.png", {"scores.csv": "path,label\n1.png,cat\n2.png,cat"}, "train:cat train:dog"),
        ("cat/1.png dog/2.png", {"stale.csv": "path,label\n9.png,cat"}, "train:cat train:dog"),
    ],
)
def test_layouts(write_source, images, tables, expected):
    assert format_rows(datasets.load(write_source(images, tables))) == expected


@pytest.mark.parametrize(
    ("images", "tables", "message"),
    [
        ("train/cat.1.jpg train/dog.7.jpg test/cat.2.jpg", {}, "labels .* are missing.*`label_pattern`"),
        ("cat.1.jpg dog.7.jpg", {}, "labels .* are missing.*`label_pattern`"),
        (
            "train/a/1.png train/b/1.png bus/1.png bus/2.png car/1.png",
            {},
            "training part, or a class like bus",
        ),
        ("images/1.png masks/1.png", {}, "labels are missing"),
        ("images_1/1.png images_2/2.png", {}, "labels are missing"),
        ("x/cat/1.png x/dog/1.png y/cat/1.png y/dog/1.png", {}, "hold the same directories"),
        (HAM, {"metadata.csv": "image_id,dx\ni1,nv\ni4,mel"}, "line 3 .*no file"),
        (HAM, {"metadata.csv": "image_id,colour,shape\ni1,a,b"}, "`label_column`"),
        (HAM, {"a.csv": "id,label\ni1,x", "b.csv": "id,label\ni2,y"}, "several tables"),
        ("x/1.png x/2.png y/3.png", {"t.csv": "id,label\n1,a\n2,b\n3,a"}, "Pass the table as the source"),
        ("images/1.png masks/1.png", {"t.csv": "id,label\n1,a"}, "matches both"),
        (
            "train/cat/1.png train/dog/1.png val/1.png",
            {"val/t.csv": 'file,label\n1.png,"cat'},
            "line 2 .*quote",
        ),
        ("cat/1.png dog/1.png", {"dog/2.dcm": ""}, r"2\.dcm"),
    ],
)
def test_unknown_layouts_raise_input_error(write_source, images, tables, message):
    with pytest.raises(InputError, match=message):
        datasets.load(write_source(images, tables))


def test_patterns_give_labels_and_groups(write_source):
    root = write_source("train/cat.1.jpg train/dog.7.jpg val/1.jpg test/cat.2.jpg")
    data = datasets.load(root, label_pattern=r"^(\w+)\.", group_pattern=r"\.(\d)")
    assert (format_rows(data), data.groups.tolist()) == (TRAIN_AND_TEST, ["1", "7", "2"])
    assert "1 held-out images" in data.notes[0]
    with pytest.raises(InputError, match=r"`label_pattern` cat does not match .*dog\.7"):
        datasets.load(root, label_pattern="cat")
    with pytest.raises(InputError, match=r"`group_pattern` 1 does not match .*dog\.7"):
        datasets.load(root, label_pattern="cat|dog", group_pattern="1")


def test_patterns_match_directories(write_source):
    root = write_source("x/cat/1.png x/dog/1.png y/cat/1.png y/dog/1.png")
    data = datasets.load(root, label_pattern="([^/]+)/[^/]+$", group_pattern="^([^/]+)/")
    assert (data.class_names, data.groups.tolist()) == (("cat", "dog"), ["x", "x", "y", "y"])


def test_a_table_gives_groups_to_class_directories(write_source):
    root = write_source("cat/1.png dog/2.png", {"t.csv": "file,label,patient\n1.png,0,p\n2.png,1,p"})
    data = datasets.load(root)
    assert (data.class_names, data.groups.tolist()) == (("cat", "dog"), ["p", "p"])


def test_roboflow_copies_are_groups_and_several_ones_are_multi_label(write_source):
    names = ["a_jpg.rf.0f.jpg", "a_jpg.rf.1e.jpg", "b_jpg.rf.2d.jpg"]
    text = "filename,cat,dog,fox\n{},1,1,0\n{},1,1,0\n{},0,1,0".format(*names)
    data = datasets.load(write_source(" ".join(f"train/{n}" for n in names), {"train/_classes.csv": text}))
    assert data.groups[0] == data.groups[1] != data.groups[2]
    assert data.labels.tolist() == [[1, 1, 0], [1, 1, 0], [0, 1, 0]]


def test_a_single_class_is_named_after_its_directory(write_source):
    assert datasets.stream(write_source("cat/images/1.png"), min_classes=1).class_names == ("cat",)


def test_find_images_skips_no_image(write_source):
    root = write_source("a.HEIC b.avif c.cr2 d", {"e.txt": "", "f.bin": ""})
    images, notes = find_images(root, "photos")
    assert [path.name for path in images] == ["a.HEIC", "b.avif", "c.cr2", "d"]
    assert notes == ["Left out 2 other files in photos, such as e.txt."]
