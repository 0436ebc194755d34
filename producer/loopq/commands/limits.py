"""The caps on a command. Exactly at a cap is accepted."""

MAX_COMMAND_BYTES = 16 * 1024 * 1024
MAX_BLOCK_BYTES = 8 * 1024 * 1024
MAX_BLOCKS = 10_000  # in one array
MAX_DEPTH = 128  # nested arrays and objects, the outermost counted
