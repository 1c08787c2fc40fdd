"""Writes values and names as C, such that no text of the user's can become code."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_TYPES = {"float32": "float", "float64": "double", "bool": "bool", "object": "text"}
_NOT_FINITE = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}

_RESERVED = re.compile(
    # The keywords of C and of C++ that are not Python's too.
    r"""alignas|alignof|and_eq|asm|auto|bitand|bitor|bool|case|catch|char|char(8|16|32)_t
    |co_(await|return|yield)|compl|concept|const|const(eval|expr|init)|decltype|default|delete|do
    |double|enum|explicit|export|extern|false|float|friend|goto|inline|int|long|mutable|namespace
    |new|noexcept|not_eq|nullptr|operator|or_eq|private|protected|public|register|requires|restrict
    |short|signed|sizeof|static|static_assert|struct|switch|template|this|thread_local|throw|true
    |typedef|typeid|typename|typeof|union|unsigned|using|virtual|void|volatile|wchar_t|xor|xor_eq
    |(const|dynamic|reinterpret|static)_cast
    # The macros of compilers and of their usual headers.
    |linux|unix|complex|errno|stdin|stdout|stderr|math_errhandling
    |BUFSIZ|EOF|INFINITY|NAN|NULL|HUGE_VAL|MAXFLOAT|BYTE_ORDER|(BIG|LITTLE)_ENDIAN|M_(E|PI)
    |(RAND|SIZE|TMP|FILENAME|INT|LONG|CHAR)_(MIN|MAX)|EXIT_(SUCCESS|FAILURE)""",
    re.VERBOSE,
)


def c_type(dtype: DTypeLike) -> str:
    name = np.dtype(dtype).name
    return _TYPES.get(name, f"{name}_t")


def literals(values: NDArray[Any]) -> list[str]:
    """Return each value, in order, as C that gives exactly that value."""
    if values.dtype == object:
        return [_string(text) for text in values.flat]
    words = [word.lower() for word in values.ravel().astype(str).tolist()]
    suffix = "f" if values.dtype == np.float32 else ""
    return [_NOT_FINITE.get(word) or word + suffix for word in words]


def _string(text: str) -> str:
    """Quote text as UTF-8. An octal escape, unlike a hexadecimal one, ends after three digits."""
    escaped = re.sub(rb"[^\w .,:+-]", lambda match: b"\\%03o" % ord(match[0]), text.encode())
    return f'"{escaped.decode()}"'


def field_names(tensors: Iterable[str]) -> dict[str, str]:
    """Return the field for each tensor: its own name, with an underscore if that is reserved."""
    fields = {name: name for name in tensors}
    for name in filter(_RESERVED.fullmatch, list(fields)):
        field = f"{name}_"
        while field in fields:
            field += "_"
        fields[name] = field
    return fields
