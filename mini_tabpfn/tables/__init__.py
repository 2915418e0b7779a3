"""Users' tables: reading and writing files, and the column schema that `fit` learns."""
