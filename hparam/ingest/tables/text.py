"""Opens a file as bytes or as text, whatever its compression and its encoding."""

import codecs
import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import chardet
import pyarrow as pa

from hparam.base.errors import HparamError, listing, option, setting

MAX_ROW_BYTES = 2**22

_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
_COMPRESSIONS = {
    "zip": rb"PK\x03\x04",
    "bz2": rb"BZh\d1AY",
    "zstd": rb"\x28\xb5\x2f\xfd",
    # The short marks are narrowed to rule out text, and the length that starts a plain TFRecord.
    "gzip": rb"\x1f\x8b\x08(?!\0{5}[^\0\2\4])",
    "zlib": rb"(?s)x[\x01^\x9c\xda](?!..\0{4}).*[\0-\x08]",
}
_ARROW_CODECS = {None: None, "bz2": "bz2", "zstd": "zstd", "gzip": "gzip", "zlib": "gzip"}


@dataclass(frozen=True, slots=True)
class TextFile:
    path: Path
    encoding: str
    head: str
    """The first few megabytes."""

    @classmethod
    def open(cls, path: Path, encoding: str | None, trained: str | None = None) -> Self:
        """Open the text. `trained` is the `legacy_encoding` of the training files."""
        with opened(path) as stream:
            start = stream.read(MAX_ROW_BYTES)
            encoding = (encoding or _encoding_of(start, trained)).removesuffix("-sig")
            if _is_another_format(start.decode(encoding, "replace")):
                raise HparamError(
                    f"{path} is in a format that hparam does not read, or is damaged. Load it with "
                    "its own library or program. Then save arrays as .npy, .npz or HDF5, or a "
                    "table as CSV, Parquet, xlsx or JSON Lines. A file of bare numbers needs "
                    f"{option('shape')}."
                )
            head = codecs.getincrementaldecoder(encoding)().decode(start, final=not stream.read(1))
        return cls(path, encoding, head)

    @property
    def legacy_encoding(self) -> str | None:
        return None if self.encoding.startswith(("utf", "ascii")) else self.encoding

    @contextmanager
    def stream(self, skipped: str = "") -> Iterator[pa.NativeFile]:
        """Yield the text as UTF-8, without the prefix `skipped`."""
        with opened(self.path) as stream:
            recoded = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
            recoded.read(len(skipped.encode()))
            yield recoded

    def lines(self) -> Iterator[str]:
        """Yield each line. Refuse one that is too long, without loading it."""
        with self.stream() as stream, io.TextIOWrapper(stream, "utf-8-sig", "replace") as text:
            while line := text.readline(MAX_ROW_BYTES):
                if len(line) == MAX_ROW_BYTES:
                    raise row_too_long(self.path)
                yield line


@contextmanager
def explaining_errors(path: Path) -> Iterator[None]:
    """Turn a library's errors into ours. For a damaged file, they may be of any type."""
    try:
        yield
    except HparamError:
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200].rstrip(".") or type(error).__name__
        raise HparamError(f"Cannot read {path}: {cause}. Copy or save it again.") from error


def compression_of(path: Path) -> str | None:
    """Return the compression that a file's first bytes show."""
    with path.open("rb") as file:
        start = file.read(1024)
    return next((name for name, mark in _COMPRESSIONS.items() if re.match(mark, start)), None)


@contextmanager
def opened(path: Path) -> Iterator[pa.NativeFile]:
    """Yield a file's bytes, decompressed, and explain any error in reading them."""
    with explaining_errors(path), ExitStack() as stack:
        compression = compression_of(path)
        source = _unzipped(path, stack) if compression == "zip" else path
        try:
            yield stack.enter_context(pa.input_stream(source, _ARROW_CODECS.get(compression)))
        except (pa.ArrowException, UnicodeDecodeError) as error:
            if "straddl" in str(error):  # Arrow's word for a row that is longer than a block.
                raise row_too_long(path) from error
            if isinstance(error, UnicodeDecodeError) or "invalid UTF8" in str(error):
                raise HparamError(
                    f"{path} is not all {getattr(error, 'encoding', 'utf-8')} text. Save it as "
                    f"UTF-8, or name its encoding, like {setting('read.encoding', 'cp1252')} for "
                    "Western European Windows, or cp1251 for Cyrillic."
                ) from error
            raise


def row_too_long(path: Path) -> HparamError:
    return HparamError(
        f"{path} has a row of over {MAX_ROW_BYTES // 2**20} MiB, which is the limit. "
        "Check for a quote that is never closed, or save such rows as a numpy array."
    )


def _is_another_format(head: str) -> bool:
    """Return whether a file is binary, or has the `@data` line of ARFF and its relatives."""
    return "\0" in head or bool(re.search(r"(?im)^@data\s*$", head))


def _encoding_of(start: bytes, trained: str | None) -> str:
    """Choose among Unicode and `trained`. A few accents cannot tell other code pages apart."""
    known = [*_UNICODE, trained or "utf-8"]
    found = chardet.detect(
        start, max_bytes=MAX_ROW_BYTES, include_encodings=known, no_match_encoding=None
    )
    return codecs.lookup(found["encoding"] or "utf-8").name


def _unzipped(path: Path, stack: ExitStack) -> Path | IO[bytes]:
    """Open the only file in a zip archive. A workbook is a zip archive too, and stays whole."""
    archive = stack.enter_context(zipfile.ZipFile(path))
    if "[Content_Types].xml" in archive.namelist():
        return path
    names = [name for name in archive.namelist() if not re.search(r"/$|(^|/)(\.|__MACOSX)", name)]
    if len(names) != 1:
        raise HparamError(
            f"{path} is a zip archive of {len(names)} files ({listing(names, 4)}), not of one "
            "table. Unpack it, or save the table as xlsx or CSV."
        )
    return stack.enter_context(archive.open(names[0]))
