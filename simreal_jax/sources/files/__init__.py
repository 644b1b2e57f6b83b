"""A lab's own PIV and CFD files. To add a format, see `formats.py`.

1. `reading.py` finds the trajectories in a file or a folder, and `formats.py` picks the reader.
2. Some readers give frames. The others give xarray Variables, which `arrays.py` cuts into frames.
3. `times.py` puts the frames in order. They are then a `Series`, still under the file's own names.
4. `gridding.py` chooses the fields, marks invalid vectors, and puts the points on one grid. The
   result is a `Recording`, which is all that the rest of the package sees.
"""
