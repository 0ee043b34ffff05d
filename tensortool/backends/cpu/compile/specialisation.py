"""What identifies a piece of machine code."""

from typing import NamedTuple

Option = str | int | None


class Specialisation(NamedTuple):
    """A "module.function" in `kernels`, and the options from which that makes one kernel."""

    factory: str
    options: tuple[Option, ...]

    @property
    def name(self) -> str:
        return "_".join([*self.factory.split("."), *map(str, self.options)])
