"""What a command does next. No I/O: the runtime stores the moves and starts the programs."""
