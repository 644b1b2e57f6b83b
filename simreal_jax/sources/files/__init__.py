"""A lab's own PIV and CFD files. Start at `reading.py`."""
