"""What earlier ingests learned about each version of each file of a source, so that it is read once.

A catalog is a folder of Parquet parts. Each finished batch adds one, so an interrupted ingest keeps its work.
It is only a cache: without it an ingest is slower, and gives the same snapshot.
"""

import hashlib
import uuid
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from rayolo.datasets.shards import encode_table, read_part
from rayolo.ingest.tree import File, Tree
from rayolo.runtime.storage.location import Location

# Part of every cache's name. Raise it when a reader or a check would now give another result for the same file.
RULES_VERSION = 2
_MAX_PARTS = 16


def encode_paths(paths: Sequence[str]) -> pa.Array:
    """As bytes, since a local file's name need not be valid text."""
    return pa.array([path.encode(errors="surrogateescape") for path in paths], pa.binary())


class Catalog:
    def __init__(self, root: Location, tree: Tree, name: str, columns: pa.Schema) -> None:
        source = hashlib.sha256(str(tree.root).encode(errors="surrogateescape")).hexdigest()[:20]
        self.folder = root / f"catalogs/v{RULES_VERSION}-{source}/{name}"
        self.schema = pa.schema([("path", pa.binary()), ("version", pa.string()), *columns])

    def record(self, files: Sequence[File], rows: Sequence[tuple[object, ...]]) -> pa.Table:
        """Store a row for each file, and return them."""
        names = encode_paths([file.path for file in files]), [file.version for file in files]
        table = pa.table([*names, *map(list, zip(*rows, strict=True))], schema=self.schema)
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
        tables = [table.cast(self.schema) for table in map(read_part, parts) if table is not None]
        known = still_valid(pa.concat_tables([self.schema.empty_table(), *tables]))
        versions = pa.array([tree.files[path][1] for path in paths], pa.string())
        wanted = pa.table({"path": encode_paths(paths), "version": versions})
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
        (self.folder / f"{uuid.uuid4().hex}.parquet").write(encode_table(table))


def _keys(table: pa.Table) -> pa.Array:
    keys = pc.binary_join_element_wise(table["path"], table["version"].cast(pa.binary()), b"\0")
    return keys.combine_chunks()
