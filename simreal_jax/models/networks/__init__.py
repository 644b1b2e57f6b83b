"""The built-in networks. `docs/python.md` shows how to write another."""
