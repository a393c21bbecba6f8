"""Tables: their cells, the roles of their columns, and the files that they name."""
