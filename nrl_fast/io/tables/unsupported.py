"""Names the file formats that are not read, from their first bytes, so that they are never parsed as tables."""

import codecs
import re

from nrl_fast.runtime.errors import InputError

_EXPORT = "Export the table as CSV or Parquet."
_EXTRACT = "Extract it first."
_CONVERT_GRAPH = "Convert it to GraphML or to an edge list."
_CONVERT_RDF = "Convert it to N-Triples."
_COMMENTS = rb"(?:\s*+(?:#|//|%|--).*+|\s*+/\*(?s:.*?)\*/)*+\s*+"
_SIGNATURES = (  # (pattern at the start of the file, description, advice)
    (rb"SQLite format 3\0", "a SQLite database", "Pass it in place of EDGES, or export the table as CSV or Parquet."),
    (rb"(?s).{8}DUCK.\0", "a DuckDB database", _EXPORT),
    (rb"(?s).{4}Standard (Jet|ACE) DB", "an Access database", _EXPORT),
    (rb"PGDMP[\0-\x08]", "a PostgreSQL dump", _EXPORT),
    (rb"Obj\x01", "an Avro file", _EXPORT),
    (rb"FEA1(?s:.*)\0", "a Feather version 1 file", _EXPORT),
    (rb"\x89HDF", "an HDF5 file", _EXPORT),
    (rb"\x80[\x02-\x05]", "a Python pickle", _EXPORT),
    (rb"(RDX\d\n)?X\n\0\0", "an R data file", _EXPORT),
    (rb"<stata_dta>", "a Stata file", _EXPORT),
    (rb"\$FL[23]@", "an SPSS file", _EXPORT),
    (rb"%PDF-\d", "a PDF document", _EXPORT),
    (rb"\x93NUMPY", "a NumPy array", "Give it a name that ends in .npy."),
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file", "Give it a name that ends in .mat."),
    (rb"\s*%%?MatrixMarket", "in Matrix Market format", "Give it a name that ends in .mtx."),
    (rb"(?s).{257}ustar(\0|  \0)", "a tar archive", _EXTRACT),
    (rb"7z\xbc\xaf", "a 7z archive", _EXTRACT),
    (rb"Rar!\x1a", "a RAR archive", _EXTRACT),
    (rb"\x04\x22\x4d\x18", "an LZ4 file", _EXTRACT),
    (rb"\xff\x06\0\0sNaPpY", "a Snappy file", _EXTRACT),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch its content with `git lfs pull`."),
    (rb"(?i)\s*<(!doctype html|html[\s>])", "an HTML page", _EXPORT),
    (_COMMENTS + rb'(?i:(strict\s+)?(di)?graph)(\s+(\w+|"[^"]*"))?\s*\{', "a Graphviz DOT file", _CONVERT_GRAPH),
    (rb"(?i)nodedef>", "a GDF file", _CONVERT_GRAPH),
    (rb"(?i)dl[\s,]+n[rcm]?\s*=", "a UCINET DL file", _CONVERT_GRAPH),
    (_COMMENTS + rb"LEDA\.GRAPH", "a LEDA file", _CONVERT_GRAPH),
    (rb"(c( .*)?\r?\n)*+p (edge|col|sp|max|min) +\d+ +\d+", "a DIMACS file", _CONVERT_GRAPH),
    (_COMMENTS + rb"(?i:@?(prefix\s+\S*:\s*|base\s+)<\S*>)", "an RDF Turtle file", _CONVERT_RDF),
    (_COMMENTS + rb"<\S*>\s+(a|\w*:\w+)\s.*\s[;.]\r?\n", "an RDF Turtle file", _CONVERT_RDF),
    (rb'\s*(\[\s*)?\{\s*"@(context|graph)"', "a JSON-LD file", _CONVERT_RDF),
    (rb"format-version: \d", "an OBO ontology", _CONVERT_GRAPH),
    (_COMMENTS + rb"(?i:@relation\s(?s:.*)@attribute\s)", "an ARFF file", _EXPORT),
    (
        _COMMENTS + rb"(CREATE TABLE |DROP TABLE |INSERT INTO |BEGIN TRANSACTION;|PRAGMA \w+ ?=|SET \w+ = )",
        "a SQL script",
        _EXPORT,
    ),
    (_COMMENTS + rb"@[A-Za-z]+\s*\{[^\s,]*,\s*\w+\s*=", "a BibTeX file, not a table", _EXPORT),
    (
        rb"\s*(FN .*\s+VR \d|TY  - |PMID- )",
        "a tagged bibliography (Web of Science, RIS or MEDLINE), not a table",
        "Export the records as CSV or tab-delimited text.",
    ),
)


def reject_unsupported_format(data: bytes, name: str) -> None:
    """Raise `InputError` with the name of the format if `data` starts with one of `_SIGNATURES`."""
    prefix = data[:4000].removeprefix(codecs.BOM_UTF8)
    for pattern, description, advice in _SIGNATURES:
        if re.match(pattern, prefix):
            raise InputError(f"{name} is {description}. It cannot be read in this form. {advice}")
