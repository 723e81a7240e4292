"""gettext PO files: filling them, editing their text in place, and merging an earlier output."""
