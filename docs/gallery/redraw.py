"""Runs the gallery, and puts its pictures beside this file. A palette of 256 colours keeps them small."""

import tempfile
from pathlib import Path

from PIL import Image  # which Matplotlib brings

from pdekern.gallery import EXAMPLES
from pdekern.gallery.runner import run

with tempfile.TemporaryDirectory() as folder:
    run(EXAMPLES, Path(folder))
    for path in Path(folder).glob("*.png"):
        with Image.open(path) as picture:
            small = picture.convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
        small.save(Path(__file__).with_name(path.name), optimize=True)
