"""`python -m simreal_jax` is the `simreal` command."""

from simreal_jax.cli.pages import use_huge_pages


def main() -> None:
    """The command as a process of its own. From Python, call `cli.app.main`."""
    use_huge_pages()
    from simreal_jax.cli import app  # only now, since the program may have started again

    app.main()


if __name__ == "__main__":
    main()
