"""The filter of --where: one SQL expression over a row.

A model folder stores it, and a folder may come from someone else. So it is parsed, checked against a list of
what is harmless, and written out again; the user's text itself never reaches a query.
"""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

import duckdb

from asrep.data.columns import lookup
from asrep.data.histories import NO_TIME, Bools, Ints
from asrep.data.tables.table import Session, gist, listed, literal, shown, trimmed
from asrep.errors import InputError

Node = dict[str, Any]

MAX_CONDITION = 10_000  # characters
_PARTS = {"BETWEEN", "CASE", "CAST", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT", "OPERATOR"}
_TYPES = re.compile(r"varchar|text|bool(ean)?|(big)?int(eger)?|double|float|decimal|numeric|date|timestamp")
_ARITHMETIC = {"+", "-", "*", "/", "//", "%", "abs", "round"}
_OF_DATES = {"year", "month", "day", "hour", "isodow"}
_OF_TEXT = {"lower", "upper", "length", "left", "right", "contains", "starts_with", "ends_with", "substr"}
_MATCHES = {"regexp_matches", "regexp_full_match", "~~", "!~~", "~~*", "!~~*"}  # ~~ is LIKE
_FUNCTIONS = _ARITHMETIC | _OF_DATES | _OF_TEXT | _MATCHES | {"trim", "substring", "nullif"}
_ORDERINGS = ("LESSTHAN", "GREATERTHAN", "BETWEEN")


class Condition:
    """Every column is text, so each mention of one is read as text, a number or a time, by its company."""

    def __init__(self, session: Session, text: str, names: Sequence[str]) -> None:
        self._session, self._text, self._names = session, text, names
        self._mentions: dict[tuple[str, str], str] = {}  # (column, read as): its name in the SQL
        if len(text) > MAX_CONDITION:
            raise self._fault(f"is over the limit of {MAX_CONDITION:,} characters.")
        try:
            tree = self._parse(text)
            self._visit(tree["statements"][0]["node"]["select_list"], "text")
        except RecursionError as error:
            raise self._fault("is nested too deeply.") from error
        [(select,)] = session.rows(f"SELECT json_deserialize_sql({literal(json.dumps(tree))})")
        self._sql = select.removeprefix("SELECT ")

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for column, _ in self._mentions))

    def evaluate(self, table: str, needed: Bools, times_of: Callable[[str, str], Ints]) -> Bools:
        """Which `needed` rows of a stored table meet it. There, `columns` are called w0, w1, ...

        `times_of(stored name, user's name)` reads one of them as times.
        """
        arrays: dict[str, Any] = {"needed": needed}
        values = ["needed"]
        for (column, kind), name in self._mentions.items():
            stored = f"w{self.columns.index(column)}"
            if kind == "time":
                arrays[f"{name}_ns"] = times_of(stored, column)
                values.append(f"make_timestamp_ns(nullif({name}_ns, {NO_TIME})) AS {name}")
            else:
                value = _number(stored, column) if kind == "number" else trimmed(stored)
                values.append(f"CASE WHEN needed THEN {value} END AS {name}")
        rows = f"SELECT {', '.join(values)} FROM {table} POSITIONAL JOIN {self._session.register(arrays)}"
        try:
            return self._session.arrays(
                f"SELECT needed AND coalesce(({self._sql})::BOOL, false) FROM ({rows})"
            )[0]
        except duckdb.Error as error:
            raise self._fault(f"cannot be applied: {gist(error)}") from error

    def _parse(self, text: str) -> Node:
        def parsed(expression: str) -> Node:
            [(tree,)] = self._session.rows(f"SELECT json_serialize_sql({literal('SELECT ' + expression)})")
            return dict(json.loads(tree))

        def around(tree: Node) -> list[object]:
            nodes = [statement["node"] for statement in tree["statements"]]
            return [{**node, "select_list": len(node.get("select_list", ()))} for node in nodes]

        tree = parsed(text)
        if tree["error"] or around(tree) != around(parsed("1")) or self._alias(tree):
            raise self._fault(
                "is not one condition. Put text in single quotes, and a column whose name has spaces in "
                "double quotes: \"Financial Status\" = 'paid' AND Quantity > 0."
            )
        return tree

    @staticmethod
    def _alias(tree: Node) -> str:
        return str(tree["statements"][0]["node"]["select_list"][0]["alias"])

    def _visit(self, node: object, kind: str) -> None:
        """Check each part, and rename each column for the `kind` of value that it is to give."""
        if isinstance(node, list):
            for part in node:
                self._visit(part, kind)
        elif isinstance(node, dict):
            if "class" in node:
                self._check(node)
                if node["class"] == "COLUMN_REF":
                    key = self._column(".".join(node["column_names"])), kind
                    node["column_names"] = [self._mentions.setdefault(key, f"v{len(self._mentions)}")]
                kind = _kind_within(node, kind)
            self._visit(list(node.values()), kind)

    def _check(self, node: Node) -> None:
        if node["class"] == "FUNCTION":
            name = ".".join(node["qualified_name"]["path"])
            if name.lower() not in _FUNCTIONS:
                allowed = ", ".join(sorted(_OF_TEXT | _OF_DATES))
                raise self._fault(
                    f"uses {shown(name)}, which is not allowed. Its functions include {allowed}."
                )
        elif node["class"] == "TYPE":
            if not _TYPES.fullmatch(node["type_name"].lower()):
                raise self._fault(f"casts to {shown(node['type_name'])}; use a number, a date or text.")
        elif node["class"] not in _PARTS:
            raise self._fault(f"may look only at one row, so it cannot hold a {node['class'].lower()}.")

    def _column(self, name: str) -> str:
        if len(found := lookup(self._names, name)) != 1:
            raise self._fault(
                f"names {shown(name)}, which is not one of the columns: {listed(self._names)}. "
                "Text goes in single quotes, as in Country = 'France'."
            )
        return found[0]

    def _fault(self, cause: str) -> InputError:
        return InputError(f"--where {shown(self._text)} {cause}")


def _kind_within(node: Node, outer: str) -> str:
    """How the columns directly inside `node` are to be read."""
    if node["class"] == "FUNCTION":
        name = node["function_name"].lower()
        if name in _ARITHMETIC:
            return "number"
        return "time" if name in _OF_DATES else outer if name == "nullif" else "text"
    if node["class"] == "CAST":
        return "time" if _kind_of(node) == "time" else "text"
    if node["type"] == "OPERATOR_COALESCE":
        return outer
    if not node["type"].startswith("COMPARE_"):
        return "text"
    operands = node.get("children") or [
        node[key] for key in ("left", "right", "input", "lower", "upper") if key in node
    ]
    kinds = {_kind_of(operand) for operand in operands}
    if kinds == {None} and any(word in node["type"] for word in _ORDERINGS):  # price > cost
        return "number"
    return "time" if "time" in kinds else "number" if "number" in kinds else "text"


def _kind_of(node: Node) -> str | None:
    if node["class"] == "CONSTANT":
        if node["literal"]["kind"] in ("INTEGER", "NUMERIC"):
            return "number"
        return "time" if re.match(r"\d{4}-\d\d-\d\d($|[ T])", node["literal"].get("text", "")) else "text"
    if node["class"] == "FUNCTION":
        return "number" if node["function_name"].lower() in _ARITHMETIC | _OF_DATES | {"length"} else "text"
    if node["class"] == "CAST":
        target = node["type_expr"]["type_name"].lower()
        return (
            "time"
            if target.startswith(("date", "timestamp"))
            else "text"
            if target in ("varchar", "text")
            else "number"
        )
    return None


def _number(stored: str, column: str) -> str:
    """SQL for text as a number. 2,5 can only be a decimal comma; 1,200 could be either, and is refused."""
    decimal_comma = literal(r"\s*-?(\d+,(\d\d?|\d{4,})|\d{1,3}(\.\d{3})+,\d+)\s*")
    thousands = literal(r"\s*-?\d{1,3}(,\d{3})+\.\d+\s*")
    before = literal(f"the column {shown(column)} holds '")
    after = literal("', which is not a plain number. Mend it, or compare with text in single quotes.")
    return (
        f"nullif(coalesce(try_cast({stored} AS DOUBLE), CASE "
        rf"WHEN regexp_matches({stored}, '(?i)^\s*(null|none|n/?a|#n/a|\\N|-)?\s*$') THEN NULL "
        f"WHEN regexp_full_match({stored}, {decimal_comma}) "
        f"THEN replace(replace({stored}, '.', ''), ',', '.')::DOUBLE "
        f"WHEN regexp_full_match({stored}, {thousands}) THEN replace({stored}, ',', '')::DOUBLE "
        f"ELSE error({before} || left({stored}, 40) || {after}) END), 'NaN'::DOUBLE)"
    )
