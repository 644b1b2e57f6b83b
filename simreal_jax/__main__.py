"""`python -m simreal_jax` is the `simreal` command."""

import gc
import os

from simreal_jax.cli.pages import use_huge_pages


def main() -> None:
    """The command as a process of its own. From Python, call `cli.app.main`."""
    use_huge_pages()
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")  # or each idle thread spins for 0.1 s
    gc.set_threshold(100_000)  # with the default of 700, collecting takes a tenth of the imports
    from simreal_jax.cli import app  # only now, since the program may have started again

    app.main()
    gc.freeze()  # so that Python does not search all objects for garbage as it ends


if __name__ == "__main__":
    main()
