"""From examples to batches: prepared shards of token ids, filters, packing and the loader."""
