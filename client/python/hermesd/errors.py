"""What a call to the daemon raises."""


class Error(Exception):
    """The daemon refused a call, or failed at it."""

    def __init__(self, reason: str, message: str, remedy: str = "") -> None:
        super().__init__(reason, message, remedy)
        self.reason = reason
        """A stable name to branch on, such as `NOT_FOUND`."""
        self.message = message
        self.remedy = remedy
        """What a person can do about it; may be empty."""

    def __str__(self) -> str:
        return f"{self.message} ({self.remedy})" if self.remedy else self.message


class Unavailable(Error):
    """The daemon cannot be reached, or the connection broke before it answered."""
