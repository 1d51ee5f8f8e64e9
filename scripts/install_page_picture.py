"""Takes the README's picture of an index's front page. Needs Chromium on PATH, playwright and pillow.

python scripts/install_page_picture.py dist docs/install-page.png
"""

import argparse
import io
import shutil
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

# The page prints its own address in the command, so it is handed to the browser under a presentable one.
ADDRESS = "https://example.org/"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("index", type=Path, help="a dist/ or a published folder")
    parser.add_argument("picture", type=Path)
    parser.add_argument("--choices", default="driver=570&torch=2.8", help="as in the page's address")
    parser.add_argument("--search", default="GTX 1080", help="what to type in the search for a GPU")
    parser.add_argument("--width", type=int, default=1100)
    parser.add_argument("--dark", action="store_true")
    args = parser.parse_args()
    html = (args.index / "index.html").read_text(encoding="utf-8")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        parser.error("chromium is not on PATH")

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(
            viewport={"width": args.width, "height": 400},
            device_scale_factor=1.5,
            color_scheme="dark" if args.dark else "light",
            offline=True,
        )
        page.route("**/*", lambda route: route.fulfill(body=html, content_type="text/html"))
        page.goto(f"{ADDRESS}#{args.choices}")
        page.fill("#search", args.search)
        page.locator("#search").blur()
        picture = Image.open(io.BytesIO(page.screenshot(full_page=True)))
    picture.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        args.picture, optimize=True
    )


if __name__ == "__main__":
    main()
