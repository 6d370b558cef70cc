"""What the pages and the API accept. A parameter that is misspelt is refused, not ignored."""

from typing import Annotated, Literal

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field, StringConstraints

from coordinator.overview import DeviceFilter, DeviceState

_NO_NUL = r"^[^\x00]*$"  # PostgreSQL can't take one.
_Text = Annotated[str, StringConstraints(strip_whitespace=True, max_length=200, pattern=_NO_NUL)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class _Span(_Strict):
    last: int | None = Field(None, ge=1, le=10**9, description="Only this many of the latest rounds.")


class _Paging(_Strict):
    page: int = Field(1, ge=1, le=10**9)
    per_page: int = Field(50, ge=1, le=1000)


class _DeviceSearch(_Paging):
    search: _Text = Field("", description="Part of an id, a label, a platform or an agent's version.")
    state: DeviceState | Literal[""] = ""
    label: list[_Text] = Field([], max_length=32, description="Repeat it for devices that have them all.")
    platform: _Text = Field("", description="Part of the platform's name.")
    model: _Text = Field("", description="The name of an installed model.")
    blocker: _Text = Field("", description="A condition that keeps an online device from working.")

    @property
    def filter(self) -> DeviceFilter:
        labels = [label for label in self.label if label]
        return DeviceFilter(self.search, self.state or None, labels, self.platform, self.model, self.blocker)


Name = Annotated[str, Path(pattern=_NO_NUL)]
Nothing = Annotated[_Strict, Query()]
Span = Annotated[_Span, Query()]
Paging = Annotated[_Paging, Query()]
DeviceSearch = Annotated[_DeviceSearch, Query()]
