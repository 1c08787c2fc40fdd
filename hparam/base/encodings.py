"""Names the encoding of a user's text file."""

import codecs

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")


def encoding_of(content: bytes, legacy: str = "cp1252") -> str:
    """Return a Unicode encoding that fits `content`, or else `legacy`.

    A few accents among numbers are too little to tell one legacy code page from another.
    """
    import chardet  # Commands that read no such file need not wait for it.

    found = chardet.detect(
        content, max_bytes=len(content) + 1, include_encodings=[*_UNICODE, legacy]
    )
    return codecs.lookup(found["encoding"] or "utf-8").name
