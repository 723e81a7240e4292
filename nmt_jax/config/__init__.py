"""The config keys, the files that set them, and their resolution into one `Config`."""
