"""The only code that speaks Redis. Each operation is a flow (see flow.py) that either runner can execute."""
