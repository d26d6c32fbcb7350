"""The table view that results share."""

from abc import ABC, abstractmethod
from typing import Any


class Records(ABC):
    @abstractmethod
    def records(self) -> list[dict[str, Any]]:
        """The result's main table, as one dict of plain names and numbers for each row."""

    def to_frame(self) -> Any:
        """The same table as a pandas DataFrame."""
        import pandas

        return pandas.DataFrame(self.records())
