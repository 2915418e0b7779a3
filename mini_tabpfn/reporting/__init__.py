"""What the commands show and write.

Each command's page is the module of its name. `markdown`, `text` and `plots` serve them all, and
`score_tables` holds the tables that the pages about synthetic tasks share.
"""
