"""The exception for invalid user input."""

from nrl_fast.runtime.redaction import redact_passwords
from nrl_fast.runtime.terminal import escape_control_characters


class InputError(ValueError):
    """A file, an option or an argument is invalid. The message names the cause and, where there is one, the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redact_passwords(message))

    def __str__(self) -> str:
        return escape_control_characters(super().__str__())


class RowError(InputError):
    """An error at the 1-based line or row (`unit`) `number` of the input `name`."""

    def __init__(self, name: str, unit: str, number: int, detail: str) -> None:
        super().__init__(f"{name}, {unit} {number}: {detail}")
        self.name, self.unit, self.number, self.detail = name, unit, number, detail

    def __reduce__(self) -> tuple[object, ...]:
        return RowError, (self.name, self.unit, self.number, self.detail)

    def add_offset(self, offset: int) -> RowError:
        return RowError(self.name, self.unit, self.number + offset, self.detail)
