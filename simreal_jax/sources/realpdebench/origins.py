"""Fetching the benchmark's files, from a local folder or from the Hugging Face Hub."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from simreal_jax.errors import UserError, require

REPOSITORY = "AI4Science-WestlakeU/RealPDEBench"


class Folder:
    """Files named by their paths in the benchmark's repository."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def has(self, name: str) -> bool:
        """Whether the file can be fetched."""
        return (self.root / name).is_file()

    def size(self, name: str) -> int:
        """The size of the file in bytes, or 0 if it is absent."""
        return (self.root / name).stat().st_size if self.has(name) else 0

    def fetch(self, name: str) -> Path:
        """The local path of the file."""
        if not self.has(name):
            raise UserError(f"{self.root / name} is missing. Finish downloading the scenario.")
        return self.root / name


class Hub(Folder):
    """Downloads each file when it is first needed. HF_ENDPOINT and HF_TOKEN are honoured."""

    def __init__(self, root: Path, scenario: str) -> None:
        super().__init__(root)
        self._hub, self._scenario = require("huggingface_hub", "realpdebench"), scenario
        self._started = time.time()
        with _explained("the list of files"):
            tree = self._hub.HfApi().list_repo_tree
            entries = [
                *tree(REPOSITORY, repo_type="dataset"),
                *tree(REPOSITORY, scenario, repo_type="dataset", recursive=True),
            ]
        self._sizes = {entry.path: entry.size for entry in entries if hasattr(entry, "size")}

    def has(self, name: str) -> bool:
        return name in self._sizes

    def size(self, name: str) -> int:
        return self._sizes.get(name, 0)

    def fetch(self, name: str) -> Path:
        with _explained(name):
            self._hub.hf_hub_download(REPOSITORY, name, repo_type="dataset", local_dir=self.root)
        return self.root / name

    def remove_partial_downloads(self) -> None:
        """Deletes what earlier, killed downloads of this scenario left and this one did not use."""
        for path in self.root.glob(f".cache/huggingface/download/{self._scenario}/**/*.incomplete"):
            with contextlib.suppress(FileNotFoundError):
                if path.stat().st_mtime < self._started:
                    path.unlink()


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the types depend on which HTTP client the Hub's library uses
        cause = " ".join(str(error).split())[:200]
        raise UserError(
            f"Could not download {what} from {REPOSITORY} ({cause}). Run the command again to "
            "continue. Set HF_TOKEN if you are rate limited, or HF_ENDPOINT to use a mirror."
        ) from None
