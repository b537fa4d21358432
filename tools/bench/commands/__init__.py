"""One sub-command a file; each has `run(args, report)`."""
