"""Problems that the user can mend."""

from __future__ import annotations


class Problem(str):
    """A message whose two parts, what is wrong and how to mend it, can also be shown apart."""

    wrong: str
    fix: str

    def __new__(cls, wrong: str, fix: str = "") -> Problem:
        problem = super().__new__(cls, f"{wrong} {fix}" if fix else wrong)
        problem.wrong, problem.fix = wrong, fix
        return problem


class VitalsError(Exception):
    """A problem that the user can mend. The message names the cause and the fix."""

    @property
    def problem(self) -> Problem:
        return self.args[0] if self.args and isinstance(self.args[0], Problem) else Problem(str(self))
