"""Shopify's exports, which state what belongs to a whole order or product only on the first of its rows.

Left so, a filter on an order's status would keep just one item of each order.
"""

from dataclasses import replace

from asrep.data.tables.table import Form, Session, Table, reading, trimmed

ORDER = "Name"
_PRODUCT, _SKU = "Handle", "Variant SKU"


def is_orders(table: Table) -> bool:
    return {ORDER, "Lineitem sku"} <= table.columns.keys()


def completed(session: Session, table: Table, form: Form) -> Table:
    """The table with those cells repeated on every row. Any other table is returned as it is."""
    if is_orders(table):
        return _fill(session, table, ORDER, own=("Lineitem", "Vendor"))
    if not form.log and {_PRODUCT, _SKU} <= table.columns.keys():
        # Here, but not among the orders, an apostrophe may guard a SKU of digits from spreadsheets.
        sku = rf"regexp_replace({table.columns[_SKU]}, '^''(\d)', '\1')"
        table = replace(table, columns={**table.columns, _SKU: sku})
        return _fill(session, table, _PRODUCT, own=("Variant", "Option", "Image"))
    return table


def _fill(session: Session, table: Table, by: str, own: tuple[str, ...]) -> Table:
    """`own` is how the names begin of the columns that belong to a single row."""
    group = trimmed(table.columns[by])

    def filled(name: str) -> str:
        cell = table.columns[name]
        shared = f"max({cell}) FILTER ({group} IS NOT NULL) OVER (PARTITION BY {group})"
        return cell if name.startswith(own) else f"coalesce(nullif({cell}, ''), {shared})"

    stored = {name: f"f{place}" for place, name in enumerate(table.columns)}
    cells = ", ".join(f"{filled(name)} AS {alias}" for name, alias in stored.items())
    source = session.new_name()
    with reading(table.name):
        session.run(
            f"CREATE TABLE {source} AS SELECT {cells} "
            f"FROM (SELECT *, row_number() OVER () AS row_place FROM {table.source}) ORDER BY row_place"
        )
    return replace(table, source=source, columns=stored)
