"""One file for each kind of results. It defines `READER`, and is found by being here."""
