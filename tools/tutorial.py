"""Run the tutorial's examples, and put what they print and plot into its page. `make tutorial` runs this."""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import matplotlib
from pyspark.sql import SparkSession

DOCS = Path(__file__).resolve().parents[1] / "docs"
# An example, and the block of output that may follow it.
EXAMPLE = re.compile(r"```python\n(?P<code>.*?)```(\n\n```text\n(?P<output>.*?)```)?", re.DOTALL)


def run(page: str, spark: SparkSession, folder: Path, images: Path) -> str:
    """Return the page with the output of this run. The saved model goes to `folder`, and the plots to `images`."""
    names = {"spark": spark}

    def with_output(example: re.Match[str]) -> str:
        code = re.sub(r'"(late-flights[.\w]*)"', lambda saved: repr(str(folder / saved[1])), example["code"])
        code = re.sub(r'"([\w-]+\.svg)"', lambda image: repr(str(images / image[1])), code)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, names)
        block = f"```python\n{example['code']}```"
        if printed.getvalue():
            block += f"\n\n```text\n{printed.getvalue()}```"
        return block

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "sparkps"}):
        return EXAMPLE.sub(with_output, page)


def main() -> None:
    """Rewrite the tutorial and its images."""
    page = DOCS / "tutorial.md"
    spark = SparkSession.builder.master("local[2]").getOrCreate()
    with tempfile.TemporaryDirectory() as folder:
        page.write_text(run(page.read_text(), spark, Path(folder), DOCS / "images"))


if __name__ == "__main__":
    main()
