"""The command's entry point. Subcommands import the library late, so that it starts quickly."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence

from simreal_jax.cli import (
    blend,
    calibrate,
    evaluate,
    export,
    fit,
    importing,
    inspect,
    predict,
    prepare,
    report,
    study,
    train,
)
from simreal_jax.cli.flags import FlagFormatter, with_flags
from simreal_jax.errors import UserError

_COMMANDS = {
    "prepare": prepare,
    "import": importing,
    "inspect": inspect,
    "calibrate": calibrate,
    "fit": fit,
    "train": train,
    "blend": blend,
    "evaluate": evaluate,
    "study": study,
    "report": report,
    "predict": predict,
    "export": export,
}


def main(argv: Sequence[str] | None = None) -> None:
    """The `simreal` command."""
    parser = argparse.ArgumentParser(
        "simreal", description="Train flow forecasters on simulations and measurements together."
    )
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, allow_abbrev=False))
    run(parser, argv)


def run(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> None:
    """Parses and calls the chosen command, and turns a user's mistake into exit status 2."""
    args, rest = parser.parse_known_args(argv)
    log, handler = logging.getLogger("simreal_jax"), logging.StreamHandler()
    handler.setFormatter(FlagFormatter())
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs what it then raises
    try:
        if "overrides" in args:
            args.overrides = train.parse_overrides(rest)
        elif rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        args.command(args)
    except (UserError, OSError) as error:
        print(f"error: {with_flags(str(error))}", file=sys.stderr)
        _fail(2)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to continue.", file=sys.stderr)
        sys.exit(130)
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _fail(status: int) -> None:
    """Exits. One process of several must not wait at its exit for those that wait on it."""
    if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
