import io
from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from helpers import ROOT
from matplotlib.font_manager import FontEntry, fontManager

from caps_keras.experiments.cfc import report as cfc
from caps_keras.reports import figures, fonts

# Matplotlib warns of each box that it draws.
pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("error:Glyph")]
IMAGE = np.zeros((4, 4, 1), "uint8")
CLASS_NAMES = ("猫", "बिल्ली", "قطة", "$x^$")


@pytest.fixture(autouse=True)
def hide_system_fonts(monkeypatch):
    bundled = [
        font for font in fontManager.ttflist if Path(font.fname).is_relative_to(matplotlib.get_data_path())
    ]
    monkeypatch.setattr(fontManager, "ttflist", bundled)
    fonts.find_font_family.cache_clear()
    yield
    fonts.find_font_family.cache_clear()


def install_font(path, characters):
    """A font with a triangle for each of `characters`."""
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    pen.lineTo((400, 800))
    pen.lineTo((800, 0))
    pen.closePath()
    glyphs = dict.fromkeys([".notdef", "triangle"], pen.glyph())
    builder = FontBuilder(1000)
    builder.setupGlyphOrder(list(glyphs))
    builder.setupCharacterMap(dict.fromkeys(map(ord, characters), "triangle"))
    builder.setupGlyf(glyphs)
    builder.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200)
    builder.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    builder.setupOS2(sTypoAscender=800, sTypoDescender=-200)
    builder.setupPost()
    builder.save(path)
    fontManager.addfont(path)


def render_labels(inside):
    """Renders the figures that name classes. Returns the labels, on which they must agree, and the title."""
    reconstructions, couplings = inside.reconstruction_figure(), inside.coupling_figure()
    for figure in (reconstructions, couplings):
        figure.savefig(io.BytesIO(), dpi=30)
    labels = [label.get_text() for label in couplings.axes[0].get_yticklabels()]
    assert [axes.get_title() for axes in reconstructions.axes[: len(labels)]] == labels
    return labels, couplings.get_suptitle()


def test_class_names_without_a_font_become_indices(create_inside):
    labels, title = render_labels(create_inside(IMAGE, CLASS_NAMES, "images of 动物"))
    assert labels == ["#0", "#1", "قطة", "$x^$"]
    assert title.endswith("class #0\nimages of \\u52a8\\u7269")


def test_installed_fonts_are_fallbacks(create_inside, tmp_path):
    fontManager.ttflist.append(FontEntry(str(tmp_path / "deleted.ttf"), name="Deleted"))
    install_font(tmp_path / "triangles.ttf", "猫动物बिल्ली")
    labels, title = render_labels(create_inside(IMAGE, CLASS_NAMES, "images of 动物"))
    assert tuple(labels) == CLASS_NAMES
    assert title.endswith("class 猫\nimages of 动物")


def test_html_keeps_the_names_as_text(create_inside, render_comparison):
    page = render_comparison(create_inside(IMAGE, CLASS_NAMES, "images of <动物>"))
    assert all(f"<figcaption>{name}</figcaption>" in page for name in CLASS_NAMES)
    assert "images of &lt;动物&gt;" in page


def test_an_experiment_keeps_the_dataset_name_in_its_table(tmp_path):
    results = pd.read_csv(ROOT / "docs/results/cfc_same_budget/results.csv").assign(data="动物")
    assert "| 动物 " in cfc.render_same_budget(results, "images of 动物", tmp_path)
    assert (tmp_path / "accuracy.png").exists()


def test_control_characters_and_surrogates_are_escaped():
    figure = figures.create_figure("a\x01b", "c\udce9", (4, 2))
    figure.savefig(io.BytesIO())
    assert figure.get_suptitle() == "a\\x01b\nc\\udce9"
