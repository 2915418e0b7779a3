"""`mtp COMMAND [key=value ...] [-m]`: parse the flags, then run one job or a sweep.

Nothing heavy is imported before a command needs it, so help and completion are instant.
"""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from mini_tabpfn.cli.stdout import protect_stdout
from mini_tabpfn.errors import UserError

COMMANDS = {
    "sample": "draw tasks from a prior, save them and show what they look like",
    "train": "pretrain a model on a prior",
    "eval-heldout": "score a run on unseen tasks of its own prior or another, beside baselines",
    "eval-ood": "score a run on priors shifted along named axes",
    "eval-real": "score a run on real tables, beside baselines",
    "predict": "predict the rows of a file from a labelled file",
    "compare": "pick the best model for one table, and test it once",
    "report": "tables and plots across runs and sweeps",
}


class Parser(argparse.ArgumentParser):
    """A parser whose complaints are one line, like every other mistake."""

    def error(self, message: str) -> NoReturn:
        """Raise a `UserError` instead of printing the usage and exiting."""
        raise UserError(f"{message}; settings are written key=value, see `mtp --help`")


def make_parser() -> Parser:
    """Return the parser of the flags. Hydra reads the `key=value` words later."""
    commands = "\n".join(f"  {name:14}{job}" for name, job in COMMANDS.items())
    parser = Parser(
        prog="mtp",
        usage="mtp COMMAND [key=value ...] [-m]",
        description=f"commands:\n{commands}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        add_help=False,
    )
    flag = parser.add_argument
    flag("command", nargs="?", help=argparse.SUPPRESS)
    flag("overrides", nargs="*", help=argparse.SUPPRESS)
    flag("-h", "--help", action="store_true", help="show this, or a command's keys and defaults")
    flag("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    flag("--finish", action="store_true", help="run what the same sweep left undone last time")
    flag("-c", "--cfg", action="store_true", help="show the config and stop")
    flag("-cd", "--config-dir", type=Path, metavar="DIR", help="your YAML files, searched first")
    flag("--version", action="store_true", help="show the version")
    flag("--complete", nargs="*", help="for bash: complete -o default -C 'mtp --complete' mtp")
    return parser


def dispatch(arguments: Sequence[str]) -> None:
    """Answer a flag that needs no command, or else load the command and hand over to it."""
    parser = make_parser()
    flags = parser.parse_intermixed_args(arguments)
    completing = flags.complete is not None
    if completing:
        *before, word = os.environ.get("COMP_LINE", "").split(" ")
        flags.command = before[1] if len(before) > 1 else None

    if flags.version:
        print(f"mini-tabpfn {version('mini-tabpfn')}")
    elif flags.command in COMMANDS:
        from mini_tabpfn.cli import compose, help, launch  # `mtp --help` does not wait for Hydra

        composer = compose.Composer(flags.command, flags.config_dir)
        if completing:
            print("\n".join(help.completions(composer, word)))
        elif flags.help:
            title = f"mtp {flags.command}: {COMMANDS[flags.command]}"
            print(f"{title}\n\n{help.command_help(composer)}\n", end="")
        elif flags.cfg:
            words = [word for word in flags.overrides if word != "job"]  # Hydra's is `--cfg job`
            print(help.config_text(composer, words, flags.multirun or flags.finish), end="")
        else:
            launch.launch(composer, flags.overrides, flags.multirun, flags.finish)
    elif completing:
        print("\n".join(command for command in COMMANDS if command.startswith(word)))
    elif flags.command is None:
        parser.print_help()
    else:
        raise UserError(f"unknown command {flags.command!r}; choose from {', '.join(COMMANDS)}")


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `mtp` on `arguments`, by default those of this process.

    Returns
    -------
    int
        The exit status: 2 for a user's mistake, 1 for training that diverged, 130 if interrupted.
    """
    if arguments is None:
        # This process is ours. Importing torch makes so many objects that collecting garbage at
        # the usual rate, and again at exit, would take 0.9 s.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        protect_stdout()
    try:
        dispatch(sys.argv[1:] if arguments is None else arguments)
    except UserError as error:
        return stop(f"error: {error}", 2)
    except FloatingPointError as error:
        return stop(f"error: {error}", 1)
    except MemoryError:
        return stop("error: out of memory; use a smaller table, model or batch", 1)
    except KeyboardInterrupt as interrupt:
        return stop(str(interrupt) or "interrupted", 130)
    return 0


def stop(message: str, status: int) -> int:
    """Print one line to stderr, and return the exit status."""
    if os.environ.get("RANK", "0") == "0":  # under torchrun every rank meets the same error
        line = "".join(letter if letter.isprintable() else " " for letter in message)
        print(f"mtp: {line}", file=sys.stderr)
    return status
