"""Numbers from shapes and bridges."""

from doobridge.inference.kunita_choice import KunitaChoice, choose_kunita

__all__ = ["KunitaChoice", "choose_kunita"]
