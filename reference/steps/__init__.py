"""Judging a chain of steps, such as the operations of a PyTorch function.

Importing this needs no torch. docs/tolerances-formulas.md has the method.
"""

from opconform.reference.steps.causes import StepCause, explain
from opconform.reference.steps.declaration import Outline, formula_op, outline
from opconform.reference.steps.portable import Portable
from opconform.reference.steps.problems import FormulaError, Line

__all__ = ["FormulaError", "Line", "Outline", "Portable", "StepCause", "explain", "formula_op", "outline"]
