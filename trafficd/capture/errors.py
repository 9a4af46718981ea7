"""What can be wrong with a capture's content. The reader adds which file it is."""


class FormatError(Exception):
    """It is damaged, or is no capture."""


class UnsupportedLink(FormatError):
    """It is sound, but none of its frames can be decoded."""

    def __init__(self, link: int) -> None:
        super().__init__(f"link type {link} is not supported; if it carries IP, rewrap it with `editcap -T`")


class CutShort(Exception):
    """It ends inside a packet, as a capture that is still being written does."""
