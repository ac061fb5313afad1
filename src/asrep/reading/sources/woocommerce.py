"""WooCommerce's export of products, in which a variation leaves its categories to its parent."""

from dataclasses import replace

from asrep.reading.sources.table import Table, trimmed

_INHERITED = "Categories", "Tags", "Brands"


def completed(table: Table) -> Table:
    """The table with those cells filled in from each row's parent. Any other table is returned as it is."""
    columns = table.columns
    inherited = [name for name in _INHERITED if name in columns]
    if not (inherited and {"Type", "Parent"} <= columns.keys()):
        return table
    # A parent is named by its SKU, or else as id:123.
    number, sku, parent = (trimmed(columns.get(name, "NULL::VARCHAR")) for name in ("ID", "SKU", "Parent"))
    cells = ", ".join(f"any_value({columns[name]}) AS parent_{name}" for name in inherited)
    keys = f"(SELECT *, unnest(['id:' || {number}, {sku}]) AS parent_key FROM {table.source})"
    source = (
        f"(FROM (SELECT *, row_number() OVER () AS row_place FROM {table.source}) LEFT JOIN "
        f"(SELECT parent_key, {cells} FROM {keys} GROUP BY ALL) ON parent_key = {parent} ORDER BY row_place)"
    )
    filled = {name: f"coalesce({trimmed(columns[name])}, parent_{name})" for name in inherited}
    return replace(table, source=source, columns=columns | filled)
