"""Users' text as a terminal may show it."""


def one_line(text: str) -> str:
    """Text without line breaks or a terminal's control characters."""
    return " ".join("".join(character if character.isprintable() else " " for character in text).split())
