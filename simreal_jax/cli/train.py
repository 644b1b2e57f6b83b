"""Train a protocol and score it on both domains. Repeat the command to resume."""

import argparse
import logging
import runpy
import shlex
import traceback
from pathlib import Path

from ml_collections import ConfigDict

from simreal_jax.cli.arguments import positive
from simreal_jax.cli.tables import format_summary
from simreal_jax.config import checking, presets
from simreal_jax.config.specs import PROTOCOLS
from simreal_jax.errors import UserError, listing

_EPILOG = (
    f"WORDS are presets, separated by commas: a size ({listing(presets.SIZES)}), a scenario "
    f"({listing(presets.SCENARIOS)}), a recipe ({listing(presets.RECIPES)}), an architecture "
    f"({listing(presets.ARCHITECTURES)}), a built-in data set ({listing(presets.BUILTINS)}). Set "
    "any key with --config.KEY=VALUE, such as data.store, data.frames, steps, batch_size, "
    "learning_rate, seed or precision. Without data.store, a built-in data set is used."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("protocol", metavar="PROTOCOL[:WORDS]", help=listing(PROTOCOLS))
    _add_shared_arguments(parser)


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """The arguments of `python -m simreal_jax.main`, which takes a config file."""
    parser.add_argument("--config", required=True, metavar="FILE[:WORDS]", help="configs/joint.py")
    _add_shared_arguments(parser)
    parser.set_defaults(command=_from_file)


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.description, parser.epilog = __doc__, _EPILOG
    parser.add_argument("--workdir", metavar="DIR", help="default: a folder under runs/")
    parser.add_argument("--force", action="store_true", help="train on data that would be refused")
    add = parser.add_argument_group("several processes; see launch/").add_argument
    add("--distributed", action="store_true", help="find the other processes on a cluster or TPU")
    add("--coordinator", metavar="HOST:PORT", help="otherwise, the address of process 0")
    add("--processes", type=positive, metavar="N", help="the number of processes")
    add("--process-id", type=int, metavar="I", help="the index of this process, from 0")
    parser.set_defaults(overrides={})


def execute(args: argparse.Namespace) -> None:
    protocol, _, words = args.protocol.partition(":")
    _train(presets.get_config(protocol.lower(), words), args)


def _from_file(args: argparse.Namespace) -> None:
    name, _, words = args.config.partition(":")
    if not Path(name).is_file():
        raise UserError(
            f"There is no config file {name}. Give one such as configs/joint.py, or use "
            "`simreal train joint`, which needs none."
        )
    try:
        get_config = runpy.run_path(name)["get_config"]
        config = get_config(words) if words else get_config()
    except UserError:
        raise
    except Exception as error:  # the file is the user's own code
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == name]
        where = f"{name}, line {lines[-1]}" if lines else name
        raise UserError(
            f"Cannot get a config from {where}: {error!r}. See configs/joint.py."
        ) from None
    if not isinstance(config, ConfigDict):
        raise UserError(f"get_config in {name} must return the config. See configs/joint.py.")
    _train(config, args)


def _train(config: ConfigDict, args: argparse.Namespace) -> None:
    checking.override(config, args.overrides)
    spec = checking.check(config)

    from simreal_jax.parallel import hosts
    from simreal_jax.parallel.compilation import cache_compilations
    from simreal_jax.runs.workdir import usual_workdir
    from simreal_jax.training.run import train

    cluster = args.coordinator, args.processes, args.process_id
    if args.distributed or any(value is not None for value in cluster):
        hosts.join(*cluster)
    cache_compilations()
    if not hosts.is_first():
        logging.getLogger("simreal_jax").setLevel(logging.ERROR)
    workdir = args.workdir or usual_workdir(spec)
    results = train(config, workdir, args.force)
    if hosts.is_first():
        print(format_summary(results))
        place = shlex.quote(str(workdir).rstrip("/"))
        print(f"\nEvery score is in {place}/results.json. To print them: simreal evaluate {place}")
