"""One program for each contestant. Each runs in its own environment and is driven through `driver`."""
