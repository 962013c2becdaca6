"""Files and tables to answers: formats, long and wide layouts, and platform exports."""
