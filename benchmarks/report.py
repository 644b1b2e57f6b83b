"""What every benchmark prints: a table, or one line of JSON, with the hardware and versions."""

import json
import resource
from typing import Any

from simreal_jax.cli.tables import aligned
from simreal_jax.runs.environment import environment


def peak_host_bytes() -> int:
    """This process's largest resident size so far. Needs Linux."""
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def show(rows: list[dict[str, Any]], summary: dict[str, Any], as_json: bool) -> None:
    """Prints the rows as a table, and with `as_json` a last line that also holds `summary`."""
    machine = environment()
    print(machine.hardware, ", ".join(map(" ".join, machine.versions.items())), sep="\n")
    columns = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key, "-") for key in columns] for row in rows]
    text = [[f"{c:.3g}" if isinstance(c, float) else str(c) for c in row] for row in cells]
    print(aligned([columns, *text]))
    if as_json:
        print(json.dumps({**summary, "rows": rows, **vars(machine)}))
