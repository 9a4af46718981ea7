"""What can be wrong with a capture's content. The reader adds which file it is."""

ZEROS = "damaged: it goes on with zeros, as after a crash or on a full disk"


class FormatError(Exception):
    """It is damaged, or is no capture."""


class UnsupportedLink(FormatError):
    """It is sound, but none of its frames can be decoded."""

    def __init__(self, link: int) -> None:
        remedy = "if tshark finds IP in it, take that out with `tshark -r FILE -U IP -w ip.pcapng`"
        super().__init__(f"link type {link} is not supported; {remedy}")


class CutShort(Exception):
    """It ends inside a packet, as a capture that is still being written does."""
