"""The errors that users see. Every layer may import this file, and it imports none of them."""


class Error(Exception):
    """Base of every error that pdekern raises on purpose."""


class ModelError(Error):
    """Model text that cannot be read or compiled. `line` and `column` count from 1."""

    def __init__(
        self, cause: str, fix: str = "", line: int = 1, column: int = 1, width: int = 1, excerpt: str = ""
    ) -> None:
        super().__init__(cause, fix, line, column, width, excerpt)
        self.cause, self.fix = cause, fix
        self.line, self.column, self.width = line, column, width
        self.excerpt = excerpt  # the whole line of the model; empty if the fault has no one place
        self.origin = "model"  # the file's name, where the text came from one

    def __str__(self) -> str:
        if not self.excerpt:
            return f"{self.origin}: {self.cause}\n{self.fix}".rstrip()
        first = max(0, self.column - 81)
        shown = self.excerpt[first : first + 160].replace("\t", " ")
        mark = " " * (self.column - 1 - first) + "^" * min(max(self.width, 1), 80)
        place = f"{self.origin}:{self.line}:{self.column}"
        return f"{place}: {self.cause}\n    {shown}\n    {mark}\n{self.fix}".rstrip()


class DataError(Error):
    """A table, a set of points or an option that does not suit the model."""


class FitError(Error):
    """No trustworthy fit was reached."""
