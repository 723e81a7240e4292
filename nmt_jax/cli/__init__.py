"""The command line: flags in, one call of the API, and printing. No other package names a flag."""
