"""What the server takes, and how it refuses the rest. docs/server.md states these limits."""

MAX_BODY_BYTES = 2 * 2**20
MAX_FILE_BYTES = 25 * 2**20  # Of the body of /translate_file.
MAX_HEAD_BYTES = 256 * 2**10  # Of the headers and the address, in which some clients put their text.
MAX_TEXTS = 1000  # Of one request.
MAX_CHARACTERS = 200_000  # Of all of its texts.
MAX_FILE_CHARACTERS = 2_000_000  # Of the segments of a file.
MAX_ALTERNATIVES = 3
BODY_SECONDS = 120  # In which a body must arrive.

MAX_REQUESTS = 256  # In flight at a time.
MAX_BUFFERED_BYTES = 256 * 2**20  # Of their bodies.
LARGE_CHARACTERS = 2000  # A file is a large request, and so is text above this.
MAX_LARGE_REQUESTS = 32  # In flight.
MAX_LARGE_RUNNING = 2  # Of those. Python's own work on more would hold up the short ones.

MAX_STORED_BYTES = 256 * 2**20  # Of translated files that wait to be fetched.
STORED_SECONDS = 30 * 60


class RefusedError(Exception):
    """A request gets this HTTP status. The message is for its sender alone, and is never logged."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def busy() -> RefusedError:
    return RefusedError(429, "The server has as many requests as it takes. Try again in a moment.")
