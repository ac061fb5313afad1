"""The tables of the docs, a module for each page. A function's name is its table's."""
