"""Unpacking gzip, bzip2, xz and zstd, and the recipes that make the same .gz files again."""
