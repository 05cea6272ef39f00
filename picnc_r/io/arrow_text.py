"""Put columns of Arrow text together into the lines of a file."""

import pyarrow as pa
import pyarrow.compute as pc


def constant(text: str) -> pa.Scalar:
    return pa.scalar(text, pa.large_string())


def joined(*parts: pa.Array | str, between: str = "") -> pa.Array:
    columns = (constant(part) if isinstance(part, str) else part for part in parts)
    return pc.binary_join_element_wise(*columns, constant(between))


def as_bytes(lines: pa.Array | pa.ChunkedArray) -> bytes:
    """The lines, each followed by a newline."""
    ended = joined(pa.chunked_array(lines).combine_chunks(), "\n")
    return ended.buffers()[2][: pc.sum(pc.binary_length(ended)).as_py()].to_pybytes()
