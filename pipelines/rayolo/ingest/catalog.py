"""What earlier ingests learned about each version of each file of a source, so that it is read once.

A catalog is a folder of Parquet parts. Each finished batch adds one, so an interrupted ingest keeps its work.
It is only a cache: without it an ingest is slower, and gives the same snapshot.
"""

import hashlib
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayolo.datasets.shards import read_part
from rayolo.ingest.tree import File, Tree
from rayolo.runtime.storage.location import Location

# Part of every cache's name. Raise it when a reader or a check would now give another result for the same file.
RULES_VERSION = 1
_MAX_PARTS = 16


def catalog_folder(root: Location, tree: Tree) -> Location:
    source = hashlib.sha256(str(tree.root).encode(errors="surrogateescape")).hexdigest()[:20]
    return root / f"catalogs/v{RULES_VERSION}-{source}"


def encode_paths(paths: Sequence[str]) -> pa.Array:
    """As bytes, since a local file's name need not be valid text."""
    return pa.array([path.encode(errors="surrogateescape") for path in paths], pa.binary())


@dataclass(frozen=True)
class Catalog:
    folder: Location
    schema: pa.Schema
    """The columns beside `path` and `version`."""

    def record(self, files: Sequence[File], rows: Sequence[tuple[object, ...]]) -> pa.Table:
        """Store a row for each file, and return them."""
        columns = [pa.array(c, field.type) for c, field in zip(zip(*rows, strict=True), self.schema, strict=True)]
        names = [encode_paths([file.path for file in files]), pa.array([file.version for file in files])]
        table = pa.table([*names, *columns], schema=self._full_schema)
        self._write(table)
        return table

    def rows_for(
        self,
        tree: Tree,
        paths: Sequence[str],
        learn: Callable[[list[File], pa.Table], list[pa.Table]],
        still_valid: Callable[[pa.Table], pa.Table] = lambda table: table,
    ) -> pa.Table:
        """A row for each of `paths`. `learn` gets the files that have none, and the rows there are."""
        parts = [entry.location for entry in self.folder.list()]
        tables = [self._full_schema.empty_table()]
        tables += [table.cast(self._full_schema) for table in map(read_part, parts) if table is not None]
        known = still_valid(pa.concat_tables(tables))
        wanted = pa.table(
            {"path": encode_paths(paths), "version": pa.array([tree.files[p][1] for p in paths], pa.string())}
        )
        found = pc.index_in(_keys(wanted), _keys(known))
        if found.null_count:
            new = dict.fromkeys(paths[index] for index in pc.indices_nonzero(found.is_null()).to_pylist())
            learned = learn([tree.file(path) for path in new], known)
            known = pa.concat_tables([known, *learned])
            found = pc.index_in(_keys(wanted), _keys(known))
            if len(parts) + len(learned) > _MAX_PARTS:
                self._merge(known, found, wanted["path"])
        return known.take(found).combine_chunks()

    def _merge(self, known: pa.Table, current: pa.ChunkedArray, paths: pa.ChunkedArray) -> None:
        """Replace the parts by one, without the old versions of the files just asked for."""
        parts = [entry.location for entry in self.folder.list()]
        others = known.filter(pc.invert(pc.is_in(known["path"], paths.combine_chunks())))
        self._write(pa.concat_tables([known.take(pc.unique(current)), others]))
        for part in parts:
            part.delete()

    def _write(self, table: pa.Table) -> None:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="lz4", use_dictionary=False, write_page_checksum=True)
        (self.folder / f"{uuid.uuid4().hex}.parquet").write(bytes(sink.getvalue()))

    @property
    def _full_schema(self) -> pa.Schema:
        return pa.schema([("path", pa.binary()), ("version", pa.string()), *self.schema])


def _keys(table: pa.Table) -> pa.Array:
    keys = pc.binary_join_element_wise(table["path"], table["version"].cast(pa.binary()), b"\0")
    return keys.combine_chunks()
