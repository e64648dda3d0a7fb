"""Forward translation of a corpus for knowledge distillation, in resumable shards."""
