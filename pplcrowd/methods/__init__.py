"""The named methods, one file each. `table.py` lists them, and `shared/` holds what several are built from."""
