"""The entry point of `simreal`.

Each subcommand is a module with `add_arguments(parser)` and `execute(args)`, and its docstring is
its help. It imports JAX only inside `execute`, so that help and usage errors appear quickly.
"""

import argparse
import importlib
import logging
import os
import sys
from collections.abc import Sequence

from simreal_jax.cli.flags import FlagFormatter, with_flags
from simreal_jax.errors import UserError
from simreal_jax.threads import one_blas_thread

_COMMANDS = """describe compare reconstruct prepare import inspect calibrate fit train blend
    evaluate study report predict export"""


def main(argv: Sequence[str] | None = None) -> None:
    """The `simreal` command."""
    parser = argparse.ArgumentParser(
        "simreal", description="Train flow forecasters on simulations and measurements together."
    )
    add_commands(parser)
    run(parser, argv)


def add_commands(parser: argparse.ArgumentParser) -> list[argparse.ArgumentParser]:
    """Adds every subcommand, and returns their parsers."""
    commands = parser.add_subparsers(metavar="COMMAND", required=True)
    for name in _COMMANDS.split():
        file = "importing" if name == "import" else name
        module = importlib.import_module(f"simreal_jax.cli.{file}")
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        command.set_defaults(command=module.execute)
        module.add_arguments(command)
    return list(commands.choices.values())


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
            args.overrides = _parse_overrides(rest)
        elif rest:
            parser.error(f"unrecognized arguments: {' '.join(rest)}")
        with one_blas_thread():
            args.command(args)
    except (UserError, OSError) as error:
        print(f"error: {with_flags(str(error))}", file=sys.stderr)
        if (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
            sys.stderr.flush()
            os._exit(2)  # a normal exit would wait for the other processes, which wait for this one
        sys.exit(2)
    except KeyboardInterrupt:
        print("Interrupted. Run the same command to continue.", file=sys.stderr)
        sys.exit(130)
    finally:
        log.removeHandler(handler)
        log.propagate = True


def _parse_overrides(arguments: Sequence[str]) -> dict[str, str]:
    """Reads `--config.KEY=VALUE` and `--config.KEY VALUE`. A flag without a value means true."""
    overrides, rest = {}, list(arguments)
    while rest:
        flag, equals, value = rest.pop(0).partition("=")
        if not flag.startswith("--config."):
            raise UserError(
                f"Unexpected argument {flag + equals + value!r}. Settings are written "
                "--config.KEY=VALUE, such as --config.steps=500."
            )
        if not equals:
            value = rest.pop(0) if rest and not rest[0].startswith("--") else "true"
        overrides[flag.removeprefix("--config.")] = value
    return overrides
