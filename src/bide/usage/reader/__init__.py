"""Finding what is new in a source's files, and turning it into batches."""
