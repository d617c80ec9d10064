"""`jfer spot`: from whole recordings to a table of events, and things to look at."""
