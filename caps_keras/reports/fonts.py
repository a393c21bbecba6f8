"""User text in figures. Matplotlib draws a box for a character that its configured fonts lack."""

import functools
import re
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.font_manager import fontManager
from matplotlib.ft2font import FT2Font


@functools.cache
def find_font_family(character: str) -> str | None:
    """The name of an installed font with a glyph for `character`, preferably matplotlib's default."""
    for font in sorted(fontManager.ttflist, key=lambda font: (font.name != "DejaVu Sans", font.name)):
        # Last Resort has a box for every character, and `ttflist` can list a font that has been deleted.
        is_usable = not re.search("Last ?Resort", font.name) and Path(font.fname).is_file()
        if is_usable and FT2Font(font.fname, face_index=font.index).get_char_index(ord(character)):
            return font.name
    return None


def replace_missing_glyphs(text: str, substitute: str = "") -> str:
    """`text` if the installed fonts cover it, else `substitute`, else `text` with escapes such as \\u732b."""
    missing = {character for character in text if character != "\n" and not find_font_family(character)}
    if missing and substitute:
        return substitute
    return text.translate({ord(character): ascii(character)[1:-1] for character in missing})


def get_text_properties(text: str) -> dict[str, Any]:
    """Keyword arguments that add the fallback fonts of `text`, and keep `$` from starting a formula."""
    fallbacks = dict.fromkeys(filter(None, map(find_font_family, text.replace("\n", ""))))
    return {"fontfamily": [*matplotlib.rcParams["font.family"], *fallbacks], "parse_math": False}
