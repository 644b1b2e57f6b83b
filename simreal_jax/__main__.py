"""`python -m simreal_jax` is the `simreal` command."""

from simreal_jax.cli.process import set_up_process


def main() -> None:
    """The command as a process of its own. From Python, call `cli.app.main`."""
    set_up_process()
    from simreal_jax.cli import app  # only now, since the program may have started again

    app.main()


if __name__ == "__main__":
    main()
