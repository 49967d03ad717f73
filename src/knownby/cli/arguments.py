"""The commands and their arguments, passed by keyword to the Python call of the same name."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


class Argument:
    """The parameters of one `add_argument` call."""

    def __init__(self, name: str, metavar: str | None, help: str, **options: Any) -> None:
        self.name = name
        self.dest: str = options.get("dest", name.lstrip("-").replace("-", "_"))
        self.options: dict[str, Any] = {**options, "help": help}
        if metavar:
            self.options["metavar"] = metavar


def make_flag(name: str, help: str) -> Argument:
    return Argument(name, None, help, action="store_true")


def make_list_option(name: str, metavar: str, help: str, **options: Any) -> Argument:
    return Argument(name, metavar, help, action="extend", nargs="+", **options)


@dataclass(frozen=True)
class Command:
    help: str
    arguments: tuple[Argument, ...]


def make_command(help: str, *arguments: Argument) -> Command:
    return Command(help, (*arguments, make_flag("--json", "print one JSON object")))


PROJECT_OPTIONS = (
    Argument("--spec", "FILE", "default: knownby.toml", default="knownby.toml"),
    Argument("--store", "DIR", "default: .knownby beside the spec"),
)
AS_OF_OPTIONS = (*PROJECT_OPTIONS, Argument("--as-of", "TIME", "use only data known by this time"))
CLUSTER_OPTIONS = (*AS_OF_OPTIONS, Argument("--cluster", "ADDRESS", "a Dask scheduler, or local"))
MODEL = Argument("model", "MODEL", "a model, such as M01", nargs="?")
SEEDS = Argument("--seeds", "N", "how many seeds to train with, counting from 0", type=int)

COMMANDS = frozendict(
    demo=make_command(
        "run the full workflow on simulated data",
        Argument("name", "NAME", "fleet (the default), depot or demand", nargs="?"),
        Argument("--folder", "DIR", "default: knownby-demo-NAME", type=Path),
    ),
    init=make_command(
        "write a commented spec for a table",
        Argument("file", "FILE", "CSV, Parquet or xlsx"),
        Argument(
            "--time", "COLUMN", "the row's time; repeat if in several columns", action="append"
        ),
        Argument("--target", "COLUMN", "the column to predict"),
        Argument("--known-at", "COLUMN", "when each label arrived"),
        Argument("--delay", "DURATION", "or the label delay, such as 1h or 14d"),
        Argument("--id", "COLUMN", "the row's key"),
        Argument("--entity", "COLUMN", "the entity or series; repeat if several", action="append"),
        Argument("--horizon", "N", "forecast this many periods ahead", type=int),
        Argument("--frequency", "DURATION", "a forecast's period, such as 1mo; default: inferred"),
        Argument("--absent", "MEANING", "zero or missing: a forecast's period without a row"),
        Argument("--timezone", "ZONE", "of times without a UTC offset; default: UTC"),
        Argument("--time-format", "FORMAT", "strftime codes, or steps; default: inferred"),
        Argument("--missing", "VALUE", "text that means no value; may repeat", action="append"),
        Argument("--positive", "VALUE", "the positive class"),
        Argument("--task", "TASK", "binary, multiclass or regression; default: inferred"),
        Argument("--metric", "NAME", "default: depends on the task"),
        *PROJECT_OPTIONS,
    ),
    audit=make_command("check ids, chronology, label arrival and leaks", *AS_OF_OPTIONS),
    features=make_command(
        "list the features, and write the feature table",
        Argument("--out", "FILE", "Parquet or CSV"),
        make_flag("--labels", "add the label column"),
        *CLUSTER_OPTIONS,
    ),
    run=make_command(
        "score baselines and candidates on the same forward folds",
        make_flag("--resplit", "start a new round with a new test set"),
        *CLUSTER_OPTIONS,
    ),
    try_=make_command(
        "test one change against the best so far",
        Argument("changes", "KEY=VALUE", "a key of the spec, with dots", nargs="+"),
        *CLUSTER_OPTIONS,
    ),
    log=make_command(
        "show every experiment, kept or rejected",
        Argument("--out", "FILE", "CSV, Parquet or HTML"),
        *PROJECT_OPTIONS,
    ),
    explain=make_command(
        "show permutation importance and partial dependence", SEEDS, *CLUSTER_OPTIONS
    ),
    repeat=make_command(
        "train twice, and with several seeds, and compare", SEEDS, *CLUSTER_OPTIONS
    ),
    freeze=make_command("record the plan that final will test", *CLUSTER_OPTIONS),
    final=make_command(
        "evaluate once on the sealed test set, and register the model",
        Argument("--reopen", "REASON", "evaluate on the test set again"),
        *CLUSTER_OPTIONS,
    ),
    promote=make_command(
        "make a model the champion, if it passes the gate",
        MODEL,
        Argument("--override", "REASON", "promote regardless of the gate's verdict"),
        make_flag("--refit", "serve the plan refitted on all mature labels"),
        *CLUSTER_OPTIONS,
    ),
    nightly=make_command(
        "score, deliver, monitor, and then retrain, promote or roll back",
        Argument("--out", "FILE", "also write the predictions here"),
        *CLUSTER_OPTIONS,
    ),
    score=make_command(
        "check, predict, rank and record the rows that are due",
        Argument("file", "FILE", "rows to score; default: those that are due", nargs="?"),
        Argument("--out", "FILE", "also write the predictions here"),
        make_flag("--catch-up", "score a panel's missed batches too"),
        *CLUSTER_OPTIONS,
    ),
    predict=make_command(
        "predict the rows of a file, with no effect on the store or the queue",
        Argument("file", "FILE", "rows to predict"),
        Argument("--out", "FILE", "Parquet or CSV", required=True),
        Argument("--model", "MODEL", "default: the champion, or else the newest"),
        make_flag("--contributions", "add each feature's contribution to the prediction"),
        *AS_OF_OPTIONS,
    ),
    monitor=make_command("check the health of the live system", *AS_OF_OPTIONS),
    retrain=make_command(
        "fit a challenger, when one is due",
        make_flag("--force", "even if it is not due"),
        *CLUSTER_OPTIONS,
    ),
    stage=make_command(
        "run a challenger in shadow",
        MODEL,
        Argument("--canary", "FRACTION", "its fraction of served decisions", type=float),
        *AS_OF_OPTIONS,
    ),
    rollback=make_command("restore the previous champion", MODEL, *AS_OF_OPTIONS),
    models=make_command("list the models, and their deployment history", *AS_OF_OPTIONS),
    verify=make_command(
        "reload and rebuild a model against its fingerprints", MODEL, *AS_OF_OPTIONS
    ),
    export=make_command(
        "write a model in MLflow's format",
        MODEL,
        Argument("--out", "DIR", "a new directory", required=True),
        *PROJECT_OPTIONS,
    ),
    report=make_command(
        "write the project's page and checklist",
        make_flag("--dossier", "also write the six documents"),
        *AS_OF_OPTIONS,
    ),
    prune=make_command(
        "delete old stored files that no servable model needs",
        Argument("--keep", "DURATION", "keep newer files, such as 90d", required=True),
        *AS_OF_OPTIONS,
    ),
    replay=make_command(
        "compare retraining policies over history",
        Argument("--from", "FRACTION|DATE", "when serving starts; default: 0.5", dest="start"),
        make_list_option("--policy", "POLICY", "never, every:7d, floor:0.70 or drop:0.05"),
        make_list_option("--label-delay", "DURATION", "simulate this label delay"),
        make_flag("--gate", "promote only what passes the gate"),
        Argument("--window", "DURATION", "the length of the training window"),
        *CLUSTER_OPTIONS,
    ),
    drill=make_command("inject known faults into the model's inputs", *AS_OF_OPTIONS),
    check=make_command(
        "find skew and drift between two tables",
        Argument("reference", "REFERENCE", "the reference table"),
        Argument("current", "CURRENT", "the table to check"),
        Argument("--time", "COLUMN", "the rows' time", action="append"),
        Argument("--window", "LENGTH", "check per window, such as 7d or 168 (rows)"),
        Argument("--on", "KEY", "compare value by value", action="append"),
    ),
    compare=make_command(
        "run the gate on predictions made anywhere",
        Argument("frame", "FILE", "a table with labels and two models' predictions"),
        Argument("--time", "COLUMN", "the rows' time", required=True),
        Argument("--label", "COLUMN", "the true label", required=True),
        Argument("--champion", "COLUMN", "the current model's prediction", required=True),
        Argument("--challenger", "COLUMN", "the new model's prediction", required=True),
        Argument("--metric", "NAME", "such as accuracy, roc_auc or mae", required=True),
        make_flag("--sequential", "use a test that is valid under repeated looks"),
        Argument("--positive", "VALUE", "the class that probabilities refer to"),
        Argument("--capacity", "N", "for precision_at_capacity", type=float),
        Argument("--horizon", "DURATION", "how long neighbouring labels overlap"),
        Argument("--alpha", "LEVEL", "the significance level", type=float),
    ),
)
