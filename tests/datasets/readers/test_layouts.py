import re
import shutil
import zipfile

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import make_photos

from caps_keras import InputError, datasets
from caps_keras.datasets.readers.listing import find_images

pytestmark = pytest.mark.one_backend
TRAIN_AND_TEST = "train:cat train:dog test:cat"
PETS, BOTH, LISTED = "cat/1.png cat/2.png dog/3.png", "train:cat train:dog", "train:cat test:cat train:dog"
JSON_LINES = '{{"file_name": "{}", "label": "cat"}}\n\n{{"label": "dog", "file_name": "{}"}}\n'
EXTRA_FILES = [
    "cat/1_mask.png",
    "cat/raw/4.png",
    "dog/masks/3.png",
    "unlabeled/5.png",
    "cover.png",
    "README.md",
    "meta/classes.txt",
    "dog/3.xml",
]
HAM = "part_1/i1.jpg part_1/i2.jpg part_2/i3.jpg"


@pytest.fixture
def write_source(tmp_path):
    def write_files(images, tables=()):
        root = tmp_path / "source"
        for name in images.split():
            (path := root / name.replace("+", " ")).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4)).save(path, "PNG")
        for name, text in dict(tables).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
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
                "sizes.csv": "id,width\n3,4",
            },
            TRAIN_AND_TEST,
        ),
        # Tables that do not replace the class directories.
        ("cat/1.png dog/2.png", {"credits.csv": "file,author\n1.png,x\n2.png,x"}, "train:cat train:dog"),
        ("cat/1.png dog/2.png", {"labels.csv": "file,label\n1.png,0\n2.png,1"}, "train:cat train:dog"),
        # The source's own parts, beside class directories.
        (PETS, {"t.csv": "file,label,split\n1.png,cat,train\n2.png,cat,test\n3.png,dog,train"}, LISTED),
        (PETS, {"t.csv": "file,Usage\n1.png,Training\n2.png,PublicTest\n3.png,Training"}, LISTED),
        (PETS, {"t.csv": "file,label,is_test\n1.png,0,False\n2.png,0,True\n3.png,1,False"}, LISTED),
        (
            PETS,
            {"t.csv": "path,label,is_valid\n1.png,cat,0\n2.png,cat,1\n3.png,dog,0"},
            LISTED.replace("test", "validation"),
        ),
        (PETS, {"train.txt": "cat/1.png\ndog/3.png", "test.txt": "cat/2.png"}, LISTED),
        (PETS, {"train.txt": "cat/1.png 0\ndog/3.png 1", "test.txt": "cat/2.png 0"}, LISTED),
        (PETS, {"testlist.csv": "\ufeffFilename\r\n2.png\r\n"}, LISTED),
        (PETS + " dog/9.png", {"splits/train.txt": "1\n3", "splits/test.txt": "2"}, LISTED),
        (
            "images/cat/1.png images/cat/2.png images/dog/3.png",
            {
                "meta/train.txt": "cat/1\ndog/3",
                "meta/test.txt": "cat/2",
                "meta/test.json": "{}",
                "meta/labels.txt": "cat\ndog",
            },
            LISTED,
        ),
        # Masks, unlabelled images and directories without images.
        ("cat/1.png cat/1_mask.png cat/1_mask_2.png dog/1.png", {}, BOTH),
        ("cat/images/1.png cat/masks/1.png dog/images/1.png dog/masks/1.png", {}, BOTH),
        ("images/cat/1.png images/dog/2.png annotations/trimaps/1.png annotations/trimaps/2.png", {}, BOTH),
        ("cat/1.png dog/2.png masks/1.png masks/2.png", {}, BOTH),
        ("images/1.png images/2.png masks/1.png", {"t.csv": "id,label\n1,cat\n2,dog"}, BOTH),
        ("cat/1.png dog/1.png no_label/1.png", {}, BOTH),
        ("images/cat/1.png images/dog/1.png", {"attributes/a.bin": "", "meta/README.md": ""}, BOTH),
        ("train/cat/1.png train/dog/1.png test/cat/1.png", {"test/dog/.keep": ""}, TRAIN_AND_TEST),
        ("cat/train/1.png cat/test/1.png dog/train/1.png", {"dog/test/.keep": ""}, TRAIN_AND_TEST),
        # Other table formats, and paths from elsewhere.
        (
            "2024-01-05/1.png 2024-02-01/2.png",
            {"metadata.jsonl": JSON_LINES.format("2024-01-05/1.png", "2024-02-01/2.png")},
            BOTH,
        ),
        (
            "train/1.png train/2.png test/1.png test/2.png",
            dict.fromkeys(
                ["train/metadata.jsonl", "test/metadata.jsonl"], JSON_LINES.format("1.png", "2.png")
            ),
            f"{TRAIN_AND_TEST} test:dog",
        ),
        (
            "images/x.png images/y.png",
            {"t.csv": "image,choice\n/data/upload/1/x.png,cat\nC:\\b\\y.png,dog"},
            BOTH,
        ),
        (
            "images_0/x.png images_1/x.png",
            {"t.csv": "path,label\n/code/images_0/x.png,cat\n/code/images_1/x.png,dog"},
            BOTH,
        ),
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
        ("images/1.png masks/1.png", {}, "only the class images"),
        ("images_1/1.png images_2/2.png", {}, "labels are missing"),
        ("x/cat/1.png x/dog/1.png y/cat/1.png y/dog/1.png", {}, "hold the same directories"),
        (HAM, {"metadata.csv": "image_id,dx\ni1,nv\ni4,mel"}, "line 3 .*no file"),
        (HAM, {"metadata.csv": "image_id,colour,shape\ni1,a,b"}, "`label_column`"),
        (HAM, {"a.csv": "id,label\ni1,x", "b.csv": "id,label\ni2,y"}, "several tables"),
        ("x/1.png x/2.png y/3.png", {"t.csv": "id,label\n1,a\n2,b\n3,a"}, "Pass the table as the source"),
        ("images_1/1.png images_2/1.png", {"t.csv": "id,label\n1,a"}, "matches both"),
        ("images_1/1.png images_2/2.png", {"t.csv": "path,label\nimages_1/2.png,a"}, "in another directory"),
        (PETS, {"scores.csv": "path,label\n1.png,cat\n3.png,cat"}, "differ from.*`exclude`"),
        (PETS, {"stale.csv": "path,label\n9.png,cat"}, "no file.*`exclude`"),
        (PETS, {"dog/t.csv": "path,label\n1.png,a\n2.png,b"}, "differ from.*`exclude`"),
        (PETS, {"train_test_split.txt": "71 0\n72 1"}, "names no image.*`exclude`"),
        (PETS, {"test.json": "[]"}, "names no image"),
        (PETS, {"train1.txt": "1\n2", "test1.txt": "3", "test2.txt": "2"}, "puts 2 in train, but .*test2"),
        (PETS, {"t.csv": "file,fold\n1.png,0\n2.png,1\n3.png,0"}, "'fold' .* looks like parts"),
        ("cat/1.png dog/1.png", {"bird/.keep": ""}, "bird has no images"),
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


def test_test_images_need_no_group(write_source):
    data = datasets.load(write_source("train/a/p1.png train/b/p2.png test/a/x.png"), group_pattern=r"p(\d)")
    assert data.groups[:2].tolist() == ["1", "2"] and len(set(data.groups)) == 3


def test_a_table_finds_images_beside_its_directory(write_source):
    root = write_source(
        "videos/1.png videos/2.png", {"splits/all.csv": "path,label\n1.png,cat\nvideos/2.png,dog"}
    )
    assert format_rows(datasets.load(root / "splits/all.csv")) == format_rows(datasets.load(root)) == BOTH


def test_photos_that_are_named_like_masks_are_not_dropped(write_source):
    root = write_source("mask/1.png bare/1.png")
    Image.fromarray(make_photos(1)[0]).save(root / "mask/1.png")
    assert datasets.load(root, 4).class_names == ("bare", "mask")
    (root / "bare/1_mask.png").write_bytes((root / "mask/1.png").read_bytes())
    with pytest.raises(InputError, match=r"named like a mask.*`exclude`"):
        datasets.load(root, 4)
    assert [len(datasets.load(root, 4, exclude=x)) for x in ("*_mask.png", "none")] == [2, 3]


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sets(st.sampled_from(EXTRA_FILES)), st.sampled_from([None, "raw", "*.md"]))
def test_every_file_is_used_or_counted(write_source, tmp_path, extras, exclude):
    shutil.rmtree(tmp_path / "source", ignore_errors=True)
    images, others = ([x for x in extras if x.endswith(".png") == kind] for kind in (True, False))
    data = datasets.load(
        write_source(" ".join([PETS, *images]), dict.fromkeys(others, "text")), exclude=exclude
    )
    counts = [int(re.match(r"Left out (\d+)", note)[1]) for note in data.notes]
    assert len(data) + sum(counts) == 3 + len(extras) and data.class_names == ("cat", "dog")
    assert len(data) == 3 + ("cat/raw/4.png" in extras and exclude != "raw")


def test_a_zip_file_is_its_directory(write_source, tmp_path):
    root = write_source("train/cat/1.png train/dog/1.png test/cat/1.png __MACOSX/train/._1.png")
    file = shutil.make_archive(tmp_path / "a", "zip", tmp_path, root.name)
    assert format_rows(datasets.load(file)) == TRAIN_AND_TEST
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("../outside.png", "")
    with pytest.raises(InputError, match="outside the target directory"):
        datasets.load(file)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a/1.png", "")
        archive.filelist[0].file_size = 2**31
    with pytest.raises(InputError, match=r"2\.0 GiB. The limits"):
        datasets.load(file)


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
