"""Planning and running a study, which is a set of runs to be compared."""
