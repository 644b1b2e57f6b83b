"""The library's messages name Python arguments. The command line shows its flags instead."""

import logging
import re
import shlex

from simreal_jax.config.specs import RunSpec

_KEY = re.compile(rf"(?<![^\s(])config\.(?=(?:{'|'.join(vars(RunSpec()))})\b)")
_ARGUMENT = re.compile(r"`([a-z_]+)(?:='([^`]*)'|=True)?`")
_FLAGS = """axes blocks columns coordinator density domain drop_shards dt fields fill fluid force
    grid hlo invalid level method name out parameters pattern plane process_id processes protocols
    reference replace run scale seeds source start store stores stride test_mode time_stride
    trajectories trajectory transfer_to units view viscosity words workdir"""


def with_flags(message: str) -> str:
    """Writes config.steps as --config.steps, `dt` as --dt, and `axes='yxt'` as --axes yxt."""

    def flag(found: re.Match[str]) -> str:
        name, value = found.groups()
        if name not in _FLAGS.split():
            return found[0]
        name = "parameter" if name == "parameters" else name.replace("_", "-")
        return f"--{name} {shlex.quote(value)}" if value else f"--{name}"

    return _ARGUMENT.sub(flag, _KEY.sub("--config.", message))


class FlagFormatter(logging.Formatter):
    """Applies `with_flags` to the library's warnings."""

    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))
