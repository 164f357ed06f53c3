"""Part of the set-up step: makes a font with Chinese, Japanese and Korean glyphs Matplotlib's fallback."""

import dataclasses
import pathlib
import re
import shutil

import matplotlib

data = pathlib.Path(matplotlib.get_data_path())
name = "wqy-microhei.ttc"
shutil.move(data.parents[1] / "paperang_p2_fonts_cjk/fonts" / name, data / "fonts/ttf" / name)
for settings in [data / "matplotlibrc", *data.glob("stylelib/*.mplstyle")]:
    family = r"(?m)^#?(font\.family *: *[\w-]+) *$"
    settings.write_text(re.sub(family, r"\1, WenQuanYi Micro Hei", settings.read_text()))

# This also lists the fonts, which every program would otherwise wait for.
from matplotlib import font_manager  # noqa: E402

# The font has one weight. Unless it is also listed as bold, all bold text gets a warning.
fonts = font_manager.fontManager
fonts.ttflist += [dataclasses.replace(font, weight=700) for font in fonts.ttflist if "WenQuanYi" in font.name]
[cache] = pathlib.Path(matplotlib.get_cachedir()).glob("fontlist-*.json")
font_manager.json_dump(fonts, cache)
