"""What hosts run: configuration, the governor, the launcher, the run loop and the command line."""
