"""Write the pages that come from the code. Usage: make docs"""

from docs.generator.pages import FOLDER, PAGES

for name, render in PAGES.items():
    (FOLDER / name).write_text(render(), encoding="utf-8")
