"""One module for each value of `model.architecture`. `docs/models.md` says what it must define."""
