"""The error that poise raises for input it cannot use."""


class PoiseError(Exception):
    """A problem that the user can fix. Its message is one line and names the cause."""


def format_error(error: Exception) -> str:
    """Return why a library call failed, without the path or URL that it may have added."""
    text: str = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join((text[0].lower() + text[1:]).split())
