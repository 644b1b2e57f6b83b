"""The checkpoints that MORPH's authors released on the Hugging Face Hub."""

from pathlib import Path

from simreal_jax.errors import UserError, require

REPOSITORY = "mahindrautela/MORPH"
FILES = {
    "morph-Ti": "morph-Ti-FM-max_ar1_ep225.pth",
    "morph-S": "morph-S-FM-max_ar1_ep225.pth",
    "morph-M": "morph-M-FM-max_ar1_ep290_latestbatch.pth",
    "morph-L": "morph-L-FM-max_ar16_ep189_latestbatch.pth",
}
_BY_NAME = {name.lower(): file for short, file in FILES.items() for name in (short, file)}


def is_name(source: str) -> bool:
    """Whether `source` is the short name or file name of a checkpoint, and not an existing path."""
    return source.lower() in _BY_NAME and not Path(source).exists()


def fetch(name: str) -> Path:
    """The file in the Hub's cache, downloaded if it is not there yet."""
    hub, file = require("huggingface_hub", "hub"), _BY_NAME[name.lower()]
    try:
        return Path(hub.hf_hub_download(REPOSITORY, file, subfolder="models/FM"))
    except Exception as error:  # the types depend on which HTTP client the Hub's library uses
        raise UserError(
            f"Could not download {file} from {REPOSITORY} ({' '.join(str(error).split())[:200]}). "
            "Try again, set HF_ENDPOINT to use a mirror, or give the path of a copy."
        ) from None
