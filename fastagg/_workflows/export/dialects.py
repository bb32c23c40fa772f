"""What differs between SQL engines. sqlglot quotes, and spells the types and most functions."""

import re

from fastagg._utils.errors import InputError, needs_extra, quoted

_STANDARD = {
    "real": "CAST(_0 AS DOUBLE)",
    "text": "CAST(_0 AS TEXT)",
    "trim": "TRIM(_0, ' ' || CHR(9) || CHR(10) || CHR(13))",
    "log": "LN(_0)",
    "seconds": "EPOCH(_0)",
    "length": "ARRAY_LENGTH(_0)",
    "digest": "SHA256(_0)",
    "without": "* EXCLUDE (_0)",
}
"""Phrases in DuckDB's SQL, for sqlglot to translate."""
_USUAL = {
    "number": "",  # The same as "real".
    "exact": "{0}",
    "among": "{0} IN ({1})",  # {1} is a list of texts, and {2} the same as a pattern.
    "item": "{0}[{1}]",  # {1} counts from 0, and {2} from 1.
    "clip": "CASE WHEN {0} < {1} THEN {1} WHEN {0} > {2} THEN {2} ELSE {0} END",
    "lateral": "",
}
"""LEAST and GREATEST would not do for "clip", since many engines make them pass over a NULL."""
_LATERAL = {"lateral": "CROSS JOIN LATERAL", "without": ""}
"""A query works a value out once: in a lateral join, or in a subquery that it then goes without."""
_SPARK = _LATERAL | {
    # Only a "timestamp" has a zone. Spark would read any other date in the session's.
    "seconds": "UNIX_MICROS(CASE WHEN TYPEOF({0}) = 'timestamp' THEN CAST({0} AS TIMESTAMP) ELSE "
    "CAST(CAST(CAST({0} AS TIMESTAMP_NTZ) AS STRING) || 'Z' AS TIMESTAMP) END) / 1e6",
    "length": "ARRAY_SIZE({0})",
}
_OWN = {
    "bigquery": {
        "seconds": "UNIX_MICROS(CAST({0} AS TIMESTAMP)) / 1e6",
        "digest": "TO_HEX(SHA256({0}))",
    },
    "databricks": _SPARK,
    "duckdb": {
        "among": "REGEXP_FULL_MATCH({0}, {2})",  # It is slow to plan many lists.
        # By way of text, so that it reads ISO dates too, and the session's zone plays no part.
        "seconds": "CASE WHEN REGEXP_MATCHES(CAST({0} AS TEXT), ':.*[+-][0-9]') "
        "THEN EPOCH(CAST(CAST({0} AS TEXT) AS TIMESTAMPTZ)) "
        "WHEN REGEXP_MATCHES(CAST({0} AS TEXT), '^ *[0-9]{{4}}[-/]') "
        "THEN EPOCH(CAST(CAST({0} AS TEXT) AS TIMESTAMP)) "
        "ELSE EPOCH(CAST(CAST({0} AS TEXT) AS INTERVAL)) END",
        "item": "{0}[{2}]",
    },
    "mysql": _LATERAL
    | {
        "trim": "TRIM({0})",  # Its TRIM takes one text to remove, not a set of characters.
        "exact": "CAST({0} AS BINARY)",
        "seconds": "CAST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', {0}) AS DOUBLE) / 1e6",
        "length": "JSON_LENGTH({0})",
        "item": "NULLIF(JSON_UNQUOTE(JSON_EXTRACT({0}, '$[{1}]')), 'null')",
    },
    "postgres": _LATERAL
    | {"item": "{0}[{2}]", "digest": "ENCODE(SHA256(CONVERT_TO({0}, 'UTF8')), 'hex')"},
    "redshift": {},
    "snowflake": {"seconds": "DATE_PART(epoch_microsecond, {0}) / 1e6"},
    "spark": _SPARK,
    "sqlite": {
        # Its CAST never fails: it would take "abc" for 0, and its dates a number for a Julian day.
        "number": "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS REAL) END",
        "seconds": "CASE WHEN {0} LIKE '____-%' THEN "
        "STRFTIME('%s', {0}) + (STRFTIME('%f', {0}) - STRFTIME('%S', {0})) END",
        "clip": "MIN(MAX({0}, {1}), {2})",
        "length": "JSON_ARRAY_LENGTH({0})",
        "item": "JSON_EXTRACT({0}, '$[{1}]')",
        "digest": "",
        "without": "",
    },
    "trino": _LATERAL
    | {
        "seconds": "DATE_DIFF('millisecond', TIMESTAMP '1970-01-01 00:00:00', "
        "CAST({0} AS TIMESTAMP)) / 1e3",
        "item": "ELEMENT_AT({0}, {2})",
    },
    "tsql": {
        "lateral": "CROSS APPLY",
        "without": "",
        "text": "CAST({0} AS NVARCHAR(MAX))",
        "exact": "{0} COLLATE Latin1_General_100_BIN2",
        "seconds": "DATEDIFF_BIG(MICROSECOND, '19700101', {0}) / 1e6",
        "length": "(SELECT COUNT(*) FROM OPENJSON({0}))",
        "item": "JSON_VALUE({0}, '$[{1}]')",
        "digest": "",
    },
}
"""Phrases that sqlglot lacks, or gives in a form that would change a prediction. "" is none."""


class Dialect:
    def __init__(self, name: str) -> None:
        with needs_extra("sql", "writing SQL"):
            import sqlglot
        self.name, self._exp = name, sqlglot.exp
        self._writer = sqlglot.Dialect.get_or_raise(name).generator()
        self._phrases = _USUAL | _OWN[name]
        for phrase in _STANDARD.keys() - self._phrases.keys():
            text = sqlglot.transpile(f"SELECT {_STANDARD[phrase]}", "duckdb", name)[0]
            self._phrases[phrase] = re.sub(r"\b_(\d)\b", r"{\1}", text.removeprefix("SELECT "))
        self._phrases["number"] = self._phrases["number"] or self._phrases["real"]

    def __call__(self, phrase: str, *parts: object) -> str:
        """The phrase, with `parts` that are SQL already."""
        return self._phrases[phrase].format(*parts)

    def has(self, phrase: str) -> bool:
        return bool(self._phrases.get(phrase))

    def identifier(self, name: str) -> str:
        if "${" in name and _OWN[self.name] is _SPARK:
            raise InputError(
                f"Spark would fill in a variable in the name {quoted(name)}. Use another name."
            )
        return self._writer.generate(self._exp.to_identifier(name, quoted=True))

    def literal(self, text: str) -> str:
        written = self._writer.generate(self._exp.Literal.string(text))
        if _OWN[self.name] is _SPARK:  # It fills in ${variables}, even inside quotes.
            return written.replace("${", "$\\{")
        return f"N{written}" if self.name == "tsql" else written
