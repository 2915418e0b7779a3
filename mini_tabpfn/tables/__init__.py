"""Users' tables: reading files, and the column schema that is fixed at fit."""
