"""Read and write tables: files, frames and databases."""
