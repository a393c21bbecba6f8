"""From a directory, a table, arrays or a download to rows of item, label, part and group."""
