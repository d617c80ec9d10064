"""What goes into a paper: tables, the methods paragraph and its references."""
