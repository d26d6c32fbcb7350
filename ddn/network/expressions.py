"""Numbers in a model: plain, or arithmetic on named parameters. The text is parsed, never run."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from numbers import Real

from ddn.errors import ModelError, unknown

LONGEST_EXPRESSION = 300

_BINARY: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}
_FUNCTIONS: dict[str, Callable[[float], float]] = {"exp": math.exp, "log": math.log, "sqrt": math.sqrt}


def evaluate(stated: object, parameters: Mapping[str, float]) -> float:
    """The finite number that `stated` stands for."""
    if isinstance(stated, bool) or not isinstance(stated, Real | str):
        raise ModelError(f"expected a number, not {str(stated)[:60]}")
    try:
        number = float(stated)
    except ValueError:
        number = _calculate(str(stated).strip(), parameters)
    except OverflowError:
        number = math.inf
    if not math.isfinite(number):
        raise ModelError(f"{str(stated)[:60]} is not a finite number")
    return number


def _calculate(text: str, parameters: Mapping[str, float]) -> float:
    if len(text) > LONGEST_EXPRESSION:
        raise ModelError(f"an expression may have at most {LONGEST_EXPRESSION} characters")
    not_arithmetic = f"{text!r} is not a number, or arithmetic (+ - * / ** exp log sqrt) on parameters"

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
                return float(number)
            case ast.Name(id=name) if name in parameters:
                return parameters[name]
            case ast.Name(id=name):
                raise ModelError(f"expected a number: {unknown('parameter', name, parameters)}")
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
                return -value(operand) if isinstance(sign, ast.USub) else value(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _BINARY:
                return _BINARY[type(op)](value(left), value(right))
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in _FUNCTIONS:
                return _FUNCTIONS[name](value(argument))
        raise ModelError(not_arithmetic)

    try:
        return value(ast.parse(text, mode="eval").body)
    except ModelError:
        raise
    except SyntaxError:
        raise ModelError(not_arithmetic) from None
    except (ArithmeticError, ValueError) as error:
        raise ModelError(f"cannot work out {text!r}: {error}") from None
