"""What the commands show and write.

Each command's page is the module of its name. `markdown`, `text` and `plots` serve them all.
The pages about training runs also share `score_tables`, `score_plots` and `curves`.
"""
