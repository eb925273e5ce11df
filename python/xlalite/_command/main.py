"""The xlalite command."""

import argparse
import atexit
import contextlib
import logging
import os
import re
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from rich.console import Console
from rich.padding import Padding

from xlalite._command import listings, timing
from xlalite._command.run import report_at_exit, run_program
from xlalite._control import disable, enable, stats
from xlalite._core.flags import FlagValue
from xlalite._exports import exporting
from xlalite._reports import wording
from xlalite._reports.explain import explain
from xlalite._reports.report import suffix_of
from xlalite._reports.terminal import plain, table
from xlalite._reports.trial import Subject
from xlalite._reports.verify import not_compared
from xlalite._reports.wording import counted, duration

Flags = dict[str, FlagValue]

_MOST_MESSAGE_LETTERS = 400
_PATIENCE_SECONDS = 5
_FLAGS_HELP = "Any flag of `xlalite flags` may be given as --name=value, such as --tf_xla_auto_jit=fusible."


def main() -> None:
    options, rest = _parser().parse_known_args()
    flags = dict(map(_flag, rest))
    if options.act is _run:
        _run(options, flags)
        return
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    for number in (signal.SIGINT, signal.SIGPIPE):  # Nothing here needs cleaning up.
        signal.signal(number, signal.SIG_DFL)
    with _errors_as_one_line():
        options.act(options, flags)


def _fail(message: str) -> NoReturn:
    line = plain(" ".join(message.split())).plain
    sys.exit(f"xlalite: {line[:_MOST_MESSAGE_LETTERS]}{'...' if len(line) > _MOST_MESSAGE_LETTERS else ''}")


@contextlib.contextmanager
def _errors_as_one_line() -> Iterator[None]:
    try:
        yield
    except exporting.NeedsTensorFlowError as error:  # It has a line for each op.
        sys.exit("xlalite: " + "\n".join(plain(line).plain for line in str(error).splitlines()))
    except Exception as error:
        # TensorFlow puts the cause of an error in a graph after a stack trace.
        message = str(getattr(error, "message", error)) or type(error).__name__
        _fail(re.sub(r"(?s)^Graph execution error:.*\n\n(?=\S)|\n\s*\[\[.*", "", message))


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _fail(f"{message} (see {self.prog} --help)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="xlalite", description="A JIT compiler that plugs into stock TensorFlow.", allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, act: Callable[..., None], purpose: str, epilog: str = _FLAGS_HELP) -> Any:
        made = commands.add_parser(name, help=purpose, description=purpose, epilog=epilog, allow_abbrev=False)
        made.set_defaults(act=act)
        return made

    run = command("run", _run, "Run an unchanged script with xlalite on, and sum up at its exit.")
    run.add_argument("--report", type=Path, metavar="FILE", help="show where the time went, and save as .json or .html")
    run.add_argument("script", type=Path)
    run.add_argument("arguments", nargs=argparse.REMAINDER, help="passed on to the script")

    explained = command("explain", _explain, "Report what is compiled in a model, and why the rest is not.")
    timed = command("bench", _time, "Time a model with and without xlalite.")
    exported = command("export", _write, "Compile a model into a C library that needs no TensorFlow.", "")
    for made in (explained, timed, exported):
        made.add_argument(
            "model", type=Path, help="a SavedModel, a Keras file (.keras, .h5), or a GraphDef (.pb, .pbtxt)"
        )
        many: dict[str, Any] = {"action": "append", "default": []}
        made.add_argument("--shape", type=_shape, metavar="[NAME=]N,N,...", help="the sizes of an input", **many)
        made.add_argument("--signature", help="of a SavedModel (default: serving_default)")
        nodes = "--node" if made is exported else "--output"
        made.add_argument(
            nodes, dest="nodes", metavar="NODE", help="of a GraphDef (default: all unused results)", **many
        )
        made.set_defaults(nodes_option=nodes)
    for made in (explained, timed):
        purpose = "a number, a list, a text, a .npy file, or @FILE for a file's bytes as a string"
        made.add_argument("--input", dest="values", type=_value, metavar="NAME=VALUE", help=purpose, **many)
    purpose = "makes an input a constant, as in is_training=false"
    exported.add_argument("--input", dest="values", type=_value, metavar="NAME=VALUE", help=purpose, **many)
    exported.add_argument("--output", type=Path, required=True, metavar="FOLDER", help="gets the three files")
    exported.add_argument("--name", default="model", help="of the files and the C functions (default: model)")
    exported.add_argument("--target", default="native", metavar="CPU", help="such as avx2 (default: this one)")
    precision = {
        "choices": ["float32", "bfloat16"],
        "type": str.lower,
        "help": "of large products (default: the flag's)",
    }
    exported.add_argument("--product-precision", "--product_precision", "--xlalite_product_precision", **precision)
    exported.add_argument("--fixed", action="store_true", help="take only the sizes of --shape")
    explained.add_argument("--save", type=Path, metavar="FILE", help="write the report as .json or .html", **many)
    timed.add_argument("--rounds", type=_count, default=11, help="of timing (default: 11)")

    for name, purpose in (("flags", "List the flags."), ("ops", "List the supported ops.")):
        listing = command(name, _list, purpose, "")
        listing.add_argument("--markdown", action="store_true", help="print the table of the manual")
        listing.set_defaults(rows=getattr(listings, name))
    return parser


def _flag(word: str) -> tuple[str, FlagValue]:
    if not word.startswith("--"):
        _fail(f"unexpected argument {word!r}; a flag is written --name=value")
    name, equals, value = word[2:].partition("=")
    return name, value if equals else True


def _shape(word: str) -> tuple[str, list[int]]:
    name, _, sizes = word.rpartition("=")
    numbers = re.findall(r"[^\s,xX()\[\]]+", sizes)
    if not all(re.fullmatch("[0-9]{1,18}", number) for number in numbers):
        raise argparse.ArgumentTypeError(f"{word!r} is no shape such as 8,224,224,3 or images=8,224,224,3")
    return name.strip(), list(map(int, numbers))


def _value(word: str) -> tuple[str, str]:
    name, equals, value = word.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{word!r} is no input such as rate=0.1 or images=images.npy")
    return name.strip(), value


def _count(word: str) -> int:
    if not word.isdecimal() or int(word) < 1:
        raise argparse.ArgumentTypeError(f"{word!r} is no positive number")
    return int(word)


@contextlib.contextmanager
def _progress(first_step: str) -> Iterator[Callable[[str], None]]:
    """A spinner in a terminal. Elsewhere, a line for each step that follows a long wait."""
    latest = time.monotonic()

    def show(step: str) -> None:
        nonlocal latest
        status.update(plain(step))
        if not console.is_terminal and time.monotonic() - latest > _PATIENCE_SECONDS:
            latest = time.monotonic()
            console.print(plain(step))

    console = Console(stderr=True)
    with console.status(plain(first_step)) as status:
        yield show


def _run(options: argparse.Namespace, flags: Flags) -> None:
    if not options.script.exists():
        _fail(f"{options.script}: no such file")
    process = os.getpid()
    is_on = False
    try:
        recording = report_at_exit(options.script, options.report) if options.report else None
    except (OSError, ValueError) as error:
        _fail(f"--report: {error}")

    def sum_up() -> None:
        if os.getpid() == process:
            print(f"xlalite: {_totals()}", file=sys.stderr)
            for note in _missed_gains():
                print(f"xlalite: {note}", file=sys.stderr)

    def switch_on() -> None:
        nonlocal is_on
        if not is_on:
            is_on = True
            with _errors_as_one_line():
                enable(**flags)
            if recording is not None:
                recording.watch_tensorflow()
            atexit.register(sum_up)

    run_program(options.script, options.arguments, switch_on)
    switch_on()  # A script that never imports TensorFlow still has its flags checked.


def _totals() -> str:
    done = stats()
    return (
        f"{done.ops_clustered} of {counted(done.ops_clustered + done.ops_left, 'op')} in "
        f"{counted(done.clusters, 'cluster')}; {counted(done.compiles, 'program')} compiled in "
        f"{duration(done.compile_seconds)}; {counted(done.compiled_runs, 'run')} of compiled code, "
        f"{done.fallback_runs} handed back to TensorFlow"
    )


def _missed_gains() -> list[str]:
    from xlalite._hooks import xla

    done, taken = stats(), xla.functions_taken()
    notes = [f"XLA took {counted(taken, 'function')}. {wording.HOW_TO_REPLACE_XLA}"] if taken else []
    return notes if taken or done.ops_clustered + done.ops_left else [f"No graph ran. {wording.WHAT_EAGER_CALLS_GAIN}"]


def _enable_quietly(flags: Flags) -> None:
    """Importing TensorFlow writes notes that its log level does not stop."""
    kept = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        enable(**flags)
    finally:
        os.dup2(kept, 2)
        os.close(kept)


def _note(note: str) -> None:
    print(f"xlalite: {plain(note).plain}", file=sys.stderr)


def _open(options: argparse.Namespace) -> Any:
    disable()  # The flags are checked and kept, and the functions that restore a model do not count.
    # Loaders warn of old formats, which a user of the command cannot act on.
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from xlalite._models import model_files

    feeds = [name for name, _ in (*options.shape, *options.values)]
    return model_files.load(options.model, options.signature, options.nodes, options.nodes_option, feeds)


def _load(options: argparse.Namespace) -> tuple[Any, Any, list[Any]]:
    """The model as it is, the same without the old ops of TensorFlow 1, and the inputs for both."""
    from xlalite._command import model_inputs
    from xlalite._models import model_files, old_graphs

    model = _open(options)
    inputs = model_inputs.inputs_for(model, options.shape, _note, options.values)
    function = model_files.as_function(model, options.model.resolve().name)
    concrete = function.get_concrete_function()
    upgraded, note = old_graphs.upgraded(concrete)
    if note:
        _note(note)
    if upgraded is concrete:
        return function, function, inputs
    upgraded.__name__ = function.__name__
    return function, upgraded, inputs


def _explain(options: argparse.Namespace, flags: Flags) -> None:
    for path in options.save:
        suffix_of(path)
        if not path.parent.is_dir():
            raise ValueError(f"--save: there is no folder {path.parent}")
    _enable_quietly(flags)
    with _progress(f"Loading {options.model}") as step:
        _, function, inputs = _load(options)
        step("Compiling and timing")
        report = explain(function, *inputs)
    for path in options.save:
        report.save(path)
    Console().print(report)


def _time(options: argparse.Namespace, flags: Flags) -> None:
    _enable_quietly(flags)
    with _progress(f"Loading {options.model}") as step:
        function, upgraded, inputs = _load(options)
        original = Subject(function, tuple(inputs), {})
        subject = original if upgraded is function else Subject(upgraded, tuple(inputs), {})
        found = timing.compare(original, subject, flags, options.rounds, step)
    rows = [
        [name, *map(duration, (times.median, times.first_call, times.ready))]
        for name, times in (("TensorFlow", found.plain), ("xlalite", found.compiled))
    ]
    Console().print(table("", ["", "One call", "First call", "Ready after"], rows, [1, 2, 3]))
    print(f"Speed-up: {found.plain.median / found.compiled.median:.2f}x\n{_totals()}.")
    if found.differences:
        raise ValueError(f"the results differ, in {found.differences[0]}")
    unstable = found.reference.unstable
    if not unstable:
        print("The results agree.")
    else:
        others = " The other results agree." if len(unstable) < len(found.reference.values) else ""
        print(f"{not_compared(unstable)}.{others}")


def _write(options: argparse.Namespace, flags: Flags) -> None:
    for name in flags:
        raise ValueError(f"--{name} is no option of an export (see xlalite export --help)")
    exporting.check_destination(options.output, options.name)
    _enable_quietly(flags)
    with _progress(f"Loading {options.model}") as step:
        from xlalite._command import model_inputs
        from xlalite._exports import exported_graph
        from xlalite._models import model_files

        model, given = model_inputs.with_constants(_open(options), options.shape, options.values)

        def write_form(form: model_files.Model) -> None:
            shapes = model_inputs.shapes_for(form, given, _note) if given or options.fixed else []
            exported = exported_graph.Exported(
                model_inputs.with_shapes(form, shapes, options.fixed) if shapes else form
            )
            usual = [[shape.as_list() for shape in shapes]] if shapes else exporting.usual_shapes(model, form)
            exporting.write(exported, options.output, usual, options.name, options.target, options.product_precision)

        step("Compiling")
        if options.fixed and not given:
            model = model.with_inputs(list(model.inputs.values()))
        for warning in exporting.write_widest(model, write_form):
            _note(warning)
    print(plain(f"Wrote {', '.join(exporting.files_of(options.name))} to {options.output}").plain)


def _list(options: argparse.Namespace, flags: Flags) -> None:
    _enable_quietly(flags)
    rows = options.rows()
    if options.markdown:
        print(listings.markdown(rows))
    elif rows[0][0] == "Flag":  # Their names are too long for columns.
        for name, kind, default, meaning in rows[1:]:
            Console().print(plain(f"--{name}={default}", "bold") + plain(f"  ({kind})", "dim"), soft_wrap=True)
            Console().print(Padding.indent(plain(meaning), 4))
    else:
        Console().print(table("", rows[0], rows[1:]))
