"""What a model or baseline records of how it came about."""

from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any


def provenance(**details: Any) -> dict[str, Any]:
    """The release, today's date and these details."""
    return {"trafficd": version("trafficd"), "date": datetime.now(UTC).date().isoformat(), **details}
