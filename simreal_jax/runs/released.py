"""The checkpoints that the networks' authors released on the Hugging Face Hub."""

from pathlib import Path

from simreal_jax.errors import UserError, require

_MORPH = "mahindrautela/MORPH/models/FM"
FILES = {
    "morph-Ti": f"{_MORPH}/morph-Ti-FM-max_ar1_ep225.pth",
    "morph-S": f"{_MORPH}/morph-S-FM-max_ar1_ep225.pth",
    "morph-M": f"{_MORPH}/morph-M-FM-max_ar1_ep290_latestbatch.pth",
    "morph-L": f"{_MORPH}/morph-L-FM-max_ar16_ep189_latestbatch.pth",
    **{f"dpot-{size}": f"hzk17/DPOT/model_{size}.pth" for size in ("Ti", "S", "M", "L", "H")},
    **{f"poseidon-{size}": f"camlab-ethz/Poseidon-{size}/pytorch_model.bin" for size in "TBL"},
    "walrus": "polymathic-ai/walrus/walrus.pt",
}
_BY_NAME = {
    name.lower(): file
    for short, file in FILES.items()
    for name in (short, Path(file).name if file.startswith(_MORPH) else file.rpartition("/")[0])
    if name != "hzk17/DPOT"  # which holds several
}


def is_name(source: str) -> bool:
    """Whether `source` is the name of a checkpoint, and not an existing path."""
    return source.lower() in _BY_NAME and not Path(source).exists()


def fetch(name: str) -> Path:
    """The file in the Hub's cache, downloaded if it is not there yet."""
    hub = require("huggingface_hub", "hub")
    owner, repository, file = _BY_NAME[name.lower()].split("/", 2)
    try:
        return Path(hub.hf_hub_download(f"{owner}/{repository}", file))
    except Exception as error:  # the types depend on which HTTP client the Hub's library uses
        raise UserError(
            f"Could not download {file} from {owner} ({' '.join(str(error).split())[:200]}). "
            "Try again, set HF_ENDPOINT to use a mirror, or give the path of a copy."
        ) from None
