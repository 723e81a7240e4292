"""What a run stores: model folders, workdirs and their Orbax checkpoints."""
