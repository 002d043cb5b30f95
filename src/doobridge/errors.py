"""The errors that doobridge raises on purpose."""


class DoobridgeError(Exception):
    """Base of every error that doobridge raises on purpose."""


class InputError(DoobridgeError, ValueError):
    """An argument or a file cannot be used. The message says what to change."""


class DivergenceError(DoobridgeError, ArithmeticError):
    """Training or a simulation diverged, so there is no result."""
