"""Many runs: planning and running a study, and the report on it."""
