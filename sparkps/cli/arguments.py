"""The arguments of each command. Parsing them needs only the standard library."""

import argparse
import difflib
from collections.abc import Sequence
from typing import Any, NoReturn

import sparkps
from sparkps.io.credentials import without_credentials

DEFAULT_HOLDOUT = 0.2

# These are listed so that any other unknown flag can be refused before Spark starts.
_SPARK_OPTIONS = (
    "--archives",
    "--conf",
    "-c",
    "--deploy-mode",
    "--driver-class-path",
    "--driver-cores",
    "--driver-java-options",
    "--driver-library-path",
    "--driver-memory",
    "--exclude-packages",
    "--executor-cores",
    "--executor-memory",
    "--extra-properties-file",
    "--files",
    "--jars",
    "--keytab",
    "--master",
    "--name",
    "--num-executors",
    "--packages",
    "--principal",
    "--properties-file",
    "--proxy-user",
    "--py-files",
    "--queue",
    "--repositories",
    "--total-executor-cores",
)
_SPARK_SWITCHES = ("--load-spark-defaults",)
_COLUMNS: dict[str, Any] = {"nargs": "+", "action": "extend", "default": [], "metavar": "COLUMN"}
_INPUT_HELP = "a Parquet, CSV or LIBSVM file, a folder of them, or a pattern such as 'sales/*.csv'"


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """Return a command's arguments, or exit with a message. `spark_options` lists those that are spark-submit's."""
    parser = _Parser(prog="sparkps", description="Train models on Spark, and score files with them.")
    parser.add_argument("--version", action="version", version=f"sparkps {sparkps.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (summary, usage, example, declare) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage=f"sparkps {name} {usage}",
            epilog=f"example: sparkps {name} {example}",
        )
        declare(command)
        _declare_spark(command)

    ours, spark_options = _split(argv, parser)
    args, unknown = parser.parse_known_args(ours)
    if args.command == "doctor":  # It is there to show what Spark makes of any option.
        spark_options += unknown
    elif unknown:
        commands.choices[args.command].refuse(unknown)
    args.spark_options = spark_options
    return args


class _Parser(argparse.ArgumentParser):
    """A parser that takes no abbreviations, and whose errors are one line without credentials."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {without_credentials(message)}. See `{self.prog} --help`\n")

    def refuse(self, unknown: Sequence[str]) -> NoReturn:
        """Exit over arguments that mean nothing, and name the flag that is closest to a misspelt one."""
        flags = [argument.partition("=")[0] for argument in unknown if argument.startswith("--")]
        if not flags:
            self.error(f"unexpected arguments: {' '.join(unknown)}")
        closest = difflib.get_close_matches(flags[0], [*self._option_string_actions, *_SPARK_OPTIONS], 1, 0.75)
        hint = f" (did you mean {closest[0]}?)" if closest else ""
        self.error(f"there is no flag {flags[0]}{hint}")


def _split(argv: Sequence[str], parser: _Parser) -> tuple[list[str], list[str]]:
    """Return the command's own arguments, and spark-submit's, whose values may start with a dash."""
    ours: list[str] = []
    sparks: list[str] = []
    remaining = iter(argv)
    for argument in remaining:
        if argument in _SPARK_OPTIONS:
            value = next(remaining, None)
            if value is None:
                parser.error(f"{argument} needs a value")
            sparks += [argument, value]
        elif argument in _SPARK_SWITCHES or argument.partition("=")[0] in _SPARK_OPTIONS:
            sparks.append(argument)
        else:
            ours.append(argument)
    return ours, sparks


def _declare_train(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "estimator", metavar="ESTIMATOR", help="an estimator of sparkps.ml, such as GBTClassifier or LinearRegression"
    )
    parser.add_argument("input", metavar="DATA", help=_INPUT_HELP)
    parser.add_argument("model", metavar="MODEL", help="the folder to save the model in")
    parser.add_argument("--label", default="label", metavar="COLUMN", help="the column to learn (default: label)")
    parser.add_argument(
        "--features", **_COLUMNS, help="the columns to learn from (default: the vector column, or else all others)"
    )
    parser.add_argument("--drop", **_COLUMNS, help="columns that aren't features")
    parser.add_argument(
        "--holdout",
        nargs="?",
        const=DEFAULT_HOLDOUT,
        type=_fraction,
        metavar="FRACTION",
        help=f"keep this fraction of the rows ({DEFAULT_HOLDOUT} if none is given) out of training, and measure the "
        "model on them",
    )
    _declare_pairs(parser, "--param", "a Param of the estimator, such as maxDepth=4")
    parser.add_argument("--overwrite", action="store_true", help="replace MODEL if it exists")
    parser.add_argument("--timings", action="store_true", help="show where the fit's time went")
    csv = declare_reading(parser, labelled=True)
    csv.add_argument("--text", **_COLUMNS, help="columns to take as categories, whatever they look like")


def _declare_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder of a saved model")
    parser.add_argument("input", metavar="DATA", help=_INPUT_HELP)
    parser.add_argument("output", metavar="OUTPUT", help="the folder for the rows with their predictions")
    parser.add_argument(
        "--output-format", choices=["parquet", "csv"], default="parquet", type=str.lower, help="default: parquet"
    )
    _declare_pairs(parser, "--param", "a Param of the model, such as predictionCol=guess")
    parser.add_argument("--overwrite", action="store_true", help="replace OUTPUT if it exists")
    declare_reading(parser, labelled=False)


def _declare_evaluate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the folder of a saved model")
    parser.add_argument("input", metavar="DATA", help=_INPUT_HELP)
    parser.add_argument("--label", metavar="COLUMN", help="the column of true labels (default: as in training)")
    _declare_pairs(parser, "--param", "a Param of the model, such as weightCol=exposure")
    declare_reading(parser, labelled=True)


def declare_reading(parser: argparse.ArgumentParser, labelled: bool) -> "argparse._ArgumentGroup":
    """Declare the flags that say how to read DATA. Return the group of those for CSV."""
    reading = parser.add_argument_group("reading DATA")
    reading.add_argument("--format", choices=["csv", "libsvm", "parquet"], type=str.lower, help="default: by extension")
    _declare_pairs(reading, "--option", "an option of Spark's reader, such as encoding=windows-1252 or nullValue='?'")
    if labelled:
        reading.add_argument("--skip-unlabelled", action="store_true", help="leave out the rows that have no label")

    csv = parser.add_argument_group("reading CSV", "The separator and the header are found without a flag.")
    mark = csv.add_mutually_exclusive_group()
    mark.add_argument("--decimal-comma", dest="decimal", action="store_const", const=",", help="numbers like 1.234,5")
    mark.add_argument("--decimal-point", dest="decimal", action="store_const", const=".", help="numbers like 1,234.5")
    order = csv.add_mutually_exclusive_group()
    for first, example in (("day", "31/12/2025"), ("month", "12/31/2025")):
        order.add_argument(
            f"--{first}-first", dest="date_order", action="store_const", const=first, help=f"dates like {example}"
        )
    csv.add_argument("--skip-rows", type=_count, metavar="N", help="lines above the header, blank ones aside")
    csv.add_argument("--skip-footer", type=_count, default=0, metavar="N", help="rows below the data, empty ones aside")
    csv.add_argument("--lowercase", **_COLUMNS, help="columns in whose values letter case doesn't count")
    if labelled:
        csv.add_argument("--no-totals", action="store_true", help="no row holds totals, whatever it looks like")
    return csv


def _declare_spark(parser: argparse.ArgumentParser) -> None:
    spark = parser.add_argument_group(
        "Spark", "The options of spark-submit work too, such as --master, --conf, --properties-file and --archives."
    )
    spark.add_argument("--remote", metavar="URL", help="use a Spark Connect server, as in sc://host:15002")
    spark.add_argument("--verbose", "-v", action="store_true", help="show Spark's own log")


def _declare_pairs(parser: "argparse._ActionsContainer", flag: str, description: str) -> None:
    parser.add_argument(flag, action="append", default=[], type=_pair, metavar="NAME=VALUE", help=description)


def _pair(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name.strip(), value


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a number of rows, not {text!r}")
    return int(text)


def _fraction(text: str) -> float:
    try:
        if 0 < float(text) < 1:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a fraction between 0 and 1, such as {DEFAULT_HOLDOUT}, not {text!r}")


# By name: what a command does, its usage, an example, and the function that declares its arguments.
_COMMANDS = {
    "train": (
        "fit an estimator on files, and save the model",
        "ESTIMATOR DATA MODEL [options]",
        "GBTClassifier sales.csv model --label sold --holdout",
        _declare_train,
    ),
    "predict": (
        "add a saved model's predictions to the rows of files",
        "MODEL DATA OUTPUT [options]",
        "model new.csv scored --output-format csv",
        _declare_predict,
    ),
    "evaluate": (
        "measure a saved model on files that have labels",
        "MODEL DATA [options]",
        "model test.csv",
        _declare_evaluate,
    ),
    "doctor": (
        "check that a cluster can run sparkps, and exit with status 1 if it can't",
        "[options]",
        "--master spark://host:7077",
        lambda parser: parser.add_argument("--path", help="a folder for checkpoints or models, to be checked too"),
    ),
}
