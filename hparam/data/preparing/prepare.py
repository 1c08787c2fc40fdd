"""Takes what the user gave as sources, and writes or extends the data set."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hparam.core.errors import HparamError
from hparam.core.settings import Settings
from hparam.data.dataset import open_dataset
from hparam.data.manifest import MANIFEST, Manifest
from hparam.data.preparing.arrays import stored_blocks, write_arrays
from hparam.data.preparing.columns import TableLayout
from hparam.data.preparing.tables import encoded, write_tables
from hparam.data.preparing.writer import appending, creating
from hparam.data.sources import Source, expand, holds_arrays, open_parts, open_tables


@dataclass(frozen=True, slots=True)
class Sources:
    main: Sequence[Source]
    held_out: Mapping[str, Source] = field(default_factory=dict)
    """By split."""


def prepare(
    sources: Sources, out: Path, targets: Sequence[str], settings: Settings, *, force: bool
) -> None:
    main, targets = expand(sources.main), list(dict.fromkeys(targets))
    held_out = {split: expand([source]) for split, source in sources.held_out.items()}
    _require_apart(out, [*main, *(each for group in held_out.values() for each in group)])

    with creating(out, force=force) as writer:
        if holds_arrays(main[0]):
            others = {
                split: open_parts(each, settings.read, writer.folder)
                for split, each in held_out.items()
            }
            parts = open_parts(main, settings.read, writer.folder)
            writer.describe(write_arrays(writer, parts, others, targets, settings))
            return

        tables = open_tables(main, settings.read, targets)
        if not targets:
            raise HparamError(f"Name the column of {tables[0].source} to predict with --target.")
        given = {
            split: open_tables(each, settings.read, targets) for split, each in held_out.items()
        }
        manifest = write_tables(writer, tables, given, targets, settings.prepare)
        writer.describe(manifest.model_copy(update={"missing_words": settings.read.missing}))


def append(sources: Sources, out: Path, settings: Settings) -> None:
    """The main sources go to training whole, so that scores before and after stay comparable."""
    by_split = {"training": sources.main} | {s: [each] for s, each in sources.held_out.items()}
    with appending(out) as writer:
        manifest = Manifest.load(out / MANIFEST)
        schema = open_dataset(out).schema
        for split, given in by_split.items():
            found = expand(given)
            if schema.arrays[schema.inputs[0]].columns:
                layout = TableLayout.of_schema(schema)
                tables = open_tables(
                    found, settings.read.or_missing(schema.missing_words), layout.column_names
                )
                writer.fill(split, encoded(tables, layout, f"which {out} has"), tables[0].source)
            else:
                parts = open_parts(found, settings.read.with_sparse(schema.sparse_pairs), out)
                writer.fill(split, stored_blocks(parts, manifest), parts[0].source)


def _require_apart(out: Path, sources: Sequence[Source]) -> None:
    for source in sources:
        if isinstance(source, Path) and source.resolve().is_relative_to(out.resolve()):
            raise HparamError(
                f"{source} lies in {out}, which is to be written. Choose another --out."
            )
