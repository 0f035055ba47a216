"""The exceptions that cross module borders."""


class InputError(Exception):
    """Bad usage or input. The command prints the message, which names the cause, and exits 2."""


class Unavailable(Exception):
    """A probe has nothing to read, or a check nothing to judge. The message is the skip's reason."""


class NotRecorded(Unavailable):
    """A snapshot does not hold what was asked of it. The report names it as not verified."""
