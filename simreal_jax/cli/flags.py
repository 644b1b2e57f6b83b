"""The library's messages name Python arguments. The command line shows its flags instead."""

import argparse
import functools
import logging
import re
import shlex

from simreal_jax.config.specs import RunSpec

# A key starts a word, so config.txt and my/config.seed are left alone.
_KEY = re.compile(rf"(?<![^\s(])config\.(?=(?:{'|'.join(vars(RunSpec()))})\b)")
_ARGUMENT = re.compile(r"`([a-z_]+)(?:='([^`]*)'|=True)?`")


def with_flags(message: str) -> str:
    """Writes config.steps as --config.steps, `dt` as --dt, and `axes='yxt'` as --axes yxt."""

    def as_flag(found: re.Match[str]) -> str:
        name, value = found.groups()
        flag = "--parameter" if name == "parameters" else "--" + name.replace("_", "-")
        if flag not in _flags():
            return found[0]
        return f"{flag} {shlex.quote(value)}" if value else flag

    return _ARGUMENT.sub(as_flag, _KEY.sub("--config.", message))


@functools.cache
def _flags() -> set[str]:
    """The flags of all commands."""
    from simreal_jax.cli.app import add_commands  # only now, because the commands import this file

    usages = [command.format_usage() for command in add_commands(argparse.ArgumentParser())]
    return set(re.findall(r"--[a-z-]+", " ".join(usages)))


class FlagFormatter(logging.Formatter):
    """Applies `with_flags` to the library's warnings."""

    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))
