"""Rows that wait in a ledger, under Parquet's own encryption (AES-GCM).

Each cell of the file is an Arrow stream of some rows, since Parquet would change some types.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastagg._io.spill import packed, unpacked
from fastagg._utils.storage import sync
from fastagg._utils.threads import chunks, in_background

_PIECE_BYTES = 2**23
_SCHEMA = pa.schema({"rows": pa.large_binary()})


def seal(tables: Iterable[pa.Table], path: Path, secret: bytes) -> None:
    from pyarrow.parquet.encryption import EncryptionConfiguration

    factory, connection = _keys(secret)
    wanted = EncryptionConfiguration(
        footer_key="ledger",
        column_keys={"ledger": ["rows"]},
        double_wrapping=False,
        data_key_length_bits=256,
    )
    plain = {"use_dictionary": False, "compression": "none", "write_statistics": False}
    properties = factory.file_encryption_properties(connection, wanted)
    with pq.ParquetWriter(path, _SCHEMA, encryption_properties=properties, **plain) as writer:

        def write(table: pa.Table) -> None:
            for some in chunks(len(table), 1 + len(table) * _PIECE_BYTES // (1 + table.nbytes)):
                writer.write_table(_as_cell(packed(table[some])))
            sync(path)  # Now, while the next table is made, and not all at the end.

        with in_background(write) as start_write:
            for table in tables:
                start_write(table)


def _as_cell(stream: pa.Buffer) -> pa.Table:
    """Without a copy."""
    edges = pa.array([0, stream.size], pa.int64()).buffers()[1]
    return pa.table([pa.Array.from_buffers(pa.large_binary(), 1, [None, edges, stream])], _SCHEMA)


def unsealed(path: Path, secret: bytes) -> Iterator[pa.Table]:
    factory, connection = _keys(secret)
    properties = factory.file_decryption_properties(connection)
    with pq.ParquetFile(path, pre_buffer=False, decryption_properties=properties) as file:
        for group in range(file.num_row_groups):
            yield unpacked(file.read_row_group(group, use_threads=False)[0][0].as_buffer())


def _keys(secret: bytes) -> tuple[Any, Any]:
    """Parquet draws a key for each file, and stores it as we wrap it: under a one-time pad."""
    from pyarrow.parquet.encryption import CryptoFactory, KmsClient, KmsConnectionConfig

    def padded(key: bytes, nonce: bytes) -> bytes:
        pad = hashlib.shake_256(secret + nonce).digest(len(key))
        return bytes(one ^ other for one, other in zip(key, pad, strict=True))

    class Wrapper(KmsClient):
        def wrap_key(self, key: bytes, _: str) -> str:
            nonce = os.urandom(16)
            return (nonce + padded(key, nonce)).hex()

        def unwrap_key(self, wrapped: str, _: str) -> bytes:
            stored = bytes.fromhex(wrapped)
            return padded(stored[16:], stored[:16])

    return CryptoFactory(lambda _: Wrapper()), KmsConnectionConfig()
