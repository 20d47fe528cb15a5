"""Tables in files. `reading` is the way in and `writing` the way out.

`opening` loads a file's cells into DuckDB (`raw`), by way of `delimited` and `workbooks`. `layout`
tells the data from titles and totals, and `parsing` turns cells into numbers, dates or levels.
"""
