"""The command's exit statuses, from the best to the worst."""

DONE, FAILED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
