"""`python -m simreal_jax.main --config=configs/joint.py[:WORDS] [--config.KEY=VALUE ...]`."""

import argparse
from collections.abc import Sequence

from simreal_jax.cli import app, train
from simreal_jax.cli.process import set_up_process


def main(argv: Sequence[str] | None = None) -> None:
    """Trains and scores the run that a config file describes."""
    parser = argparse.ArgumentParser("python -m simreal_jax.main", allow_abbrev=False)
    train.add_file_arguments(parser)
    app.run(parser, argv)


if __name__ == "__main__":
    set_up_process()
    main()
